//! The requests of a language model. Its jobs are steps, so its results count these instead.

use std::collections::BTreeMap;

use cotenant_core::{DropCause, Header, JobId, Losses, Nanos, RequestNews, TenantId, Wait};

use super::blame::{Case, LaneHistory, Service, Split};
use super::case;
use super::events::{EventSink, JobEnd, Lateness, Outcome, RunEvent};
use super::latency::Latencies;
use super::tenant::Account;
use crate::{Cause, TenantResults};

#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    arrived: Nanos,
    last_token: Option<Nanos>,
    /// The wait under way that the deadline limits: when it began, and the tenant's service until then.
    waiting: Option<(Nanos, Service)>,
    has_missed: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Requests {
    wait: Wait,
    open: BTreeMap<JobId, Request>,
    /// When one last ended with others open.
    crowded_until: Nanos,
    counts: TenantResults,
    first_token: Latencies,
    between_tokens: Latencies,
}

/// What news of a request needs of the tally.
pub(super) struct Books<'a> {
    pub header: &'a Header,
    pub accounts: &'a mut [Option<Box<Account>>],
    pub lanes: &'a [LaneHistory],
    pub sink: &'a mut EventSink,
    pub allowance: &'a mut usize,
    pub now: Nanos,
}

impl Books<'_> {
    pub fn hear(&mut self, tenant: TenantId, id: JobId, news: RequestNews) -> Option<()> {
        let now = self.now;
        let account = self.accounts.get_mut(tenant.index())?.as_deref_mut()?;
        let (requests, service) = (account.requests.as_deref_mut()?, account.service);
        if let RequestNews::Came(at) = news {
            let arrived = at.min(now);
            let waiting = (requests.wait != Wait::BetweenTokens).then_some((arrived, service));
            requests.open.insert(id, Request { arrived, last_token: None, waiting, has_missed: false });
            requests.counts.arrived += 1;
            return Some(());
        }
        let mut request = *requests.open.get(&id)?;
        let wait = requests.wait;
        if let RequestNews::Dropped(cause) = news {
            self.end_wait(tenant, id, &mut request, Some(cause));
        } else {
            match request.last_token.replace(now) {
                Some(before) => requests.between_tokens.record(now - before, self.allowance),
                None => requests.first_token.record(now - request.arrived, self.allowance),
            }
            if news == RequestNews::LastToken {
                account.latencies.record(now - request.arrived, self.allowance);
            }
            if news == RequestNews::LastToken || wait != Wait::Whole {
                self.end_wait(tenant, id, &mut request, None);
                request.waiting = (wait == Wait::BetweenTokens).then_some((now, service));
            }
        }
        let requests = self.accounts[tenant.index()].as_mut()?.requests.as_mut()?;
        match news {
            RequestNews::LastToken => requests.counts.completed += 1,
            RequestNews::Dropped(cause) => requests.counts.count_drop(cause),
            _ => return requests.open.insert(id, request).map(drop),
        }
        if requests.open.len() > 1 {
            requests.crowded_until = now;
        }
        requests.open.remove(&id).map(drop)
    }

    /// Judges a wait that has ended. A request misses its deadline once at most, and always if it is `dropped`.
    fn end_wait(
        &mut self,
        tenant: TenantId,
        job: JobId,
        request: &mut Request,
        dropped: Option<DropCause>,
    ) -> Option<()> {
        let (now, account) = (self.now, self.accounts[tenant.index()].as_deref()?);
        let (lane, since) = (&self.lanes[account.lane], request.waiting.unwrap_or((now, account.service)));
        let is_missed = account.terms.deadline.is_some_and(|it| dropped.is_some() || now > since.0 + it);
        let case = is_missed.then(|| {
            case::with_rivals(
                self.header,
                self.accounts,
                lane,
                account,
                as_seen_by(account, job, since, now),
                true,
            )
        });
        let account = self.accounts[tenant.index()].as_deref_mut()?;
        let (counts, is_first_miss) =
            (&mut account.requests.as_mut()?.counts, is_missed && !request.has_missed);
        request.has_missed |= is_missed;
        counts.deadline_misses += u64::from(is_first_miss);
        counts.misses_for_floors += u64::from(is_first_miss && lane.floor_ran_after(since.0));
        let outcome = match (dropped, case) {
            (Some(cause), case) => {
                case.iter().filter(|_| is_first_miss).for_each(|case| account.blame.add_dropped(case, None));
                Outcome::Dropped(cause)
            }
            (None, Some(case)) if is_first_miss => Outcome::Late(Lateness(account.blame.add(&case))),
            (None, Some(case)) => Outcome::Late(Lateness(account.blame.add_again(&case))),
            (None, None) => request.waiting.map(|_| Outcome::Done)?,
        };
        self.sink.emit(|| RunEvent::JobEnded(JobEnd { tenant, job, arrived: since.0, at: now, outcome }));
        Some(())
    }
}

impl Requests {
    pub fn new(wait: Wait) -> Self {
        Self { wait, ..Self::default() }
    }

    pub fn open(&self) -> Vec<JobId> {
        self.open.keys().copied().collect()
    }

    /// The waits under way, each with the time that it began.
    pub fn waits(&self) -> impl Iterator<Item = (JobId, Nanos)> {
        self.open.iter().filter_map(|(&id, it)| Some((id, it.waiting?.0)))
    }

    /// The requests that would miss their first deadline if the run ended at `now`.
    fn overdue(
        &self,
        deadline: Option<Nanos>,
        now: Nanos,
    ) -> impl Iterator<Item = (JobId, (Nanos, Service))> {
        let on_time = self.open.iter().filter(|it| !it.1.has_missed);
        on_time.filter_map(move |(&id, it)| {
            Some((id, it.waiting.filter(|since| since.0 + deadline.unwrap_or(Nanos::MAX) <= now)?))
        })
    }

    /// What the tenant knows of the first of those.
    pub fn overdue_case(&self, account: &Account, now: Nanos) -> Option<Case> {
        self.overdue(account.terms.deadline, now)
            .next()
            .map(|(id, since)| as_seen_by(account, id, since, now))
    }

    /// Puts its counts in place of those of the steps.
    pub fn report(&self, results: &mut TenantResults, deadline: Option<Nanos>, now: Nanos) {
        let TenantResults { arrived, completed, dropped, drops, deadline_misses, misses_for_floors, .. } =
            self.counts;
        (results.arrived, results.completed, results.dropped, results.drops) =
            (arrived, completed, dropped, drops);
        results.deadline_misses = deadline_misses + self.overdue(deadline, now).count() as u64;
        (results.misses_for_floors, results.deadline_for) = (misses_for_floors, self.wait);
        results.first_token_ms = Some(self.first_token.summary());
        results.between_tokens_ms = Some(self.between_tokens.summary());
    }
}

/// A wait as one job, which holds all the steps that ran during it.
fn as_seen_by(account: &Account, job: JobId, (since, before): (Nanos, Service), now: Nanos) -> Case {
    let (after, lost) = (account.service, account.service.losses);
    let losses = Losses {
        blocks: lost.blocks - before.losses.blocks,
        bandwidth: lost.bandwidth - before.losses.bandwidth,
        power: lost.power - before.losses.power,
        processes: lost.processes - before.losses.processes,
    };
    let (took, worth, estimate) =
        (after.took - before.took, after.worth - before.worth, after.estimate - before.estimate);
    let is_crowded =
        account.requests.as_ref().is_some_and(|it| it.open.len() > 1 || it.crowded_until > since);
    Case {
        job,
        arrived: since,
        first: since,
        ended: now,
        deadline: account.terms.deadline.unwrap_or(Nanos::MAX),
        gap: Nanos::MAX,
        service: Service { took, worth, estimate, losses, ..after },
        own_work: if is_crowded { Cause::OwnBacklog } else { Cause::OwnLength },
        under_way: Nanos::ZERO,
        waited: (now - since - took, Cause::Held),
        absent: account.absence.1.min(now) - account.absence.0.max(since),
        rivals: Split::default(),
        processes: Split::default(),
        beside: Split::default(),
    }
}
