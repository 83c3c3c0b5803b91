//! Times and judges the waits of a language model's requests, as news of them comes.

use cotenant_core::{DropCause, Header, JobId, Losses, Nanos, RequestNews, TenantId, Wait};

use super::blame::{Case, LaneHistory, Service, Split};
use super::case;
use super::events::{EventSink, JobEnd, Lateness, Outcome, RunEvent};
use super::requests::Request;
use super::tenant::Account;
use crate::Cause;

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

/// A wait as one job, which holds all the steps that ran during it.
pub(super) fn as_seen_by(
    account: &Account,
    job: JobId,
    (since, before): (Nanos, Service),
    now: Nanos,
) -> Case {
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
