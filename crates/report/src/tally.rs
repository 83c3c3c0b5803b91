//! The fold from a run's steps to its [`Results`], in bounded memory.

mod blame;
mod case;
mod events;
mod latency;
mod memory;
mod remarks;
mod requests;
mod tenant;
#[cfg(test)]
mod tests;
mod tokens;
mod waits;
mod window;

use std::collections::{BTreeMap, VecDeque};

use cotenant_core::{
    Bytes, Command, DropCause, Ending, Event, Grant, GrantId, Ground, Header, JobId, Losses, Nanos, Note,
    Observer, PieceRun, Ratio, ReleaseCause, RequestNews, Step, TenantId, Terms,
};

use crate::{Cause, Results, TenantResults};
use blame::{Case, LaneHistory};
use events::{EventSink, Lateness};
pub(crate) use events::{JobEnd, Outcome, RunEvent, Stretch, TenantInfo};
pub(crate) use latency::Latencies;
use memory::Ledger;
use requests::Requests;
use tenant::{Account, Flight};
use tokens::Books;

/// Tenants that have left and are still listed; a daemon sees any number of them.
const MOST_DEPARTED: usize = 4096;

/// Works out [`Results`] as a run's steps go by.
#[derive(Clone, Debug)]
pub struct Tally {
    header: Header,
    pub(crate) now: Nanos,
    /// The tenants present, by identifier.
    accounts: Vec<Option<Box<Account>>>,
    /// Tenants that have left, with dropped jobs whose deadlines the run may not reach.
    lingering: VecDeque<Box<Account>>,
    departed: VecDeque<Departed>,
    declared: u64,
    lanes: Vec<LaneHistory>,
    lane_numbers: BTreeMap<u32, usize>,
    ledger: Ledger,
    blocks: u64,
    sample_allowance: usize,
    sink: EventSink,
    explains: bool,
}

#[derive(Clone, Debug)]
struct Departed {
    serial: u64,
    id: TenantId,
    work: Nanos,
    results: TenantResults,
    remark: Option<String>,
}

impl Tally {
    /// A tally of the run that `header` describes.
    pub fn new(header: &Header) -> Self {
        Self {
            header: header.clone(),
            now: Nanos::ZERO,
            accounts: Vec::new(),
            lingering: VecDeque::new(),
            departed: VecDeque::new(),
            declared: 0,
            lanes: Vec::new(),
            lane_numbers: BTreeMap::new(),
            ledger: Ledger::new(&header.config.vram),
            blocks: 0,
            sample_allowance: latency::SAMPLE_ALLOWANCE,
            sink: EventSink::default(),
            explains: true,
        }
    }

    /// The same, but it gives no late job an explanation. Finding one costs time for every tenant.
    pub fn without_explanations(self) -> Self {
        Self { explains: false, ..self }
    }

    /// One that keeps what pictures show instead of latencies.
    pub(crate) fn with_events(header: &Header) -> Self {
        let mut tally = Self { sink: EventSink(Some(Vec::new())), sample_allowance: 0, ..Self::new(header) };
        tally.ledger.sink = tally.sink.clone();
        tally
    }

    pub(crate) fn take_events(&mut self) -> impl Iterator<Item = RunEvent> {
        [&mut self.sink.0, &mut self.ledger.sink.0].into_iter().flatten().flat_map(|events| events.drain(..))
    }

    /// What is on the card at `now`.
    pub(crate) fn running(&self, now: Nanos) -> impl Iterator<Item = Stretch> {
        self.accounts
            .iter()
            .flatten()
            .filter_map(move |account| Some(account.stretch(account.flights.front()?, now)))
    }

    /// The jobs that have not ended, if the run does `at` that time.
    pub(crate) fn unfinished(&self, at: Nanos) -> impl Iterator<Item = JobEnd> {
        self.accounts.iter().flatten().flat_map(move |account| {
            let jobs =
                account.jobs.iter().filter(|_| account.requests.is_none()).map(|it| (it.id, it.arrived));
            let (tenant, waits) = (account.id, account.requests.iter().flat_map(|it| it.waits()));
            jobs.chain(waits).map(move |(job, arrived)| JobEnd {
                tenant,
                job,
                arrived,
                at,
                outcome: Outcome::Unfinished,
            })
        })
    }

    /// The results of the whole run.
    pub fn finish(self, ending: &Ending) -> Results {
        self.results(ending)
    }

    /// The results as they would be if the run ended at `now`.
    pub fn snapshot(&self, now: Nanos) -> Results {
        self.results(&Ending { at: now, ..Ending::default() })
    }

    fn results(&self, ending: &Ending) -> Results {
        let now = ending.at.max(self.now);
        let open =
            self.accounts.iter().flatten().chain(&self.lingering).map(|account| self.close(account, now));
        let mut all: Vec<Departed> = open.chain(self.departed.iter().cloned()).collect();
        all.sort_by_key(|tenant| tenant.serial);
        for Departed { id, work, results, .. } in &mut all {
            results.progress_pct = tenant::progress(*work, now);
            results.sm_ids = ending.findings.sm_ids.get(id.index()).cloned().unwrap_or_default();
        }
        let floor_won = remarks::floor_won(all.iter().map(|tenant| &tenant.results));
        Results {
            version: Results::VERSION,
            backend: self.header.backend.clone(),
            device: self.header.device.clone(),
            sms: self.header.sms.0,
            policy: self.header.config.policy.name().to_owned(),
            seed: self.header.seed,
            duration_s: now.as_seconds(),
            blocks: self.blocks,
            vram: self.ledger.results(),
            tenants_omitted: self.declared - all.len() as u64,
            notes: floor_won
                .into_iter()
                .chain(all.iter_mut().filter_map(|tenant| tenant.remark.take()))
                .collect(),
            tenants: all.into_iter().map(|tenant| tenant.results).collect(),
            warnings: self.header.warnings.clone(),
            ..Results::default()
        }
    }

    fn close(&self, account: &Account, now: Nanos) -> Departed {
        let lane = &self.lanes[account.lane];
        let mut results = account.results(lane, now);
        let overdue = match &account.requests {
            Some(requests) => (requests.overdue(account.terms.deadline, now).next())
                .map(|(id, since)| tokens::as_seen_by(account, id, since, now))
                .map(|own| case::with_rivals(&self.header, &self.accounts, lane, account, own, false)),
            None => account.overdue(now).map(|job| self.case(account, job, false, now)),
        };
        if !self.explains {
            results.explanation = None;
        } else if let Some(case) = overdue {
            let mut blame = account.blame.clone();
            blame.add(&case);
            results.explanation = blame.explanation();
        }
        let remark = remarks::about(account, &results, lane, self.header.config.policy, now);
        Departed { serial: account.serial, id: account.id, work: account.work_done(), results, remark }
    }

    fn account(&self, tenant: TenantId) -> Option<&Account> {
        self.accounts.get(tenant.index())?.as_deref()
    }

    fn declare(&mut self, tenant: TenantId, terms: &Terms) {
        if tenant.0 >= TenantId::LIMIT || self.account(tenant).is_some() {
            return;
        }
        let lane = *self.lane_numbers.entry(terms.lane).or_insert(self.lanes.len());
        self.lanes.resize_with(self.lane_numbers.len(), LaneHistory::default);
        let top = &mut self.lanes[lane].top_foreground;
        *top = terms.deadline.map(|_| terms.priority).max(*top);
        self.accounts.resize_with(self.accounts.len().max(tenant.index() + 1), || None);
        self.accounts[tenant.index()] =
            Some(Box::new(Account::new(tenant, self.declared, terms, lane, self.now)));
        self.declared += 1;
        let Terms { lane, sms, deadline, .. } = *terms;
        self.sink.emit(|| {
            RunEvent::Declared(TenantInfo { tenant, name: terms.name.as_str().into(), lane, sms, deadline })
        });
    }

    fn hear(&mut self, tenant: TenantId, request: JobId, news: RequestNews) -> Option<()> {
        let Self { header, accounts, lanes, sink, sample_allowance: allowance, now, .. } = self;
        Books { header, accounts, lanes, sink, allowance, now: *now }.hear(tenant, request, news)
    }

    fn depart(&mut self, tenant: TenantId) {
        self.void_grants(tenant);
        for request in
            self.account(tenant).and_then(|it| Some(it.requests.as_ref()?.open())).unwrap_or_default()
        {
            self.hear(tenant, request, RequestNews::Dropped(DropCause::TenantGone));
        }
        let Some(mut account) = self.accounts.get_mut(tenant.index()).and_then(Option::take) else { return };
        self.ledger.freed(&mut account);
        self.ledger.observed(&mut account, Bytes::ZERO);
        account.forget_unheard_jobs();
        account.set_resident(false, self.now);
        self.lingering.push_back(account);
        while let Some(account) = self.lingering.front()
            && (self.lingering.len() > MOST_DEPARTED || !account.awaits_deadlines(self.now))
        {
            self.sample_allowance += account.latencies.drawn();
            self.departed.push_back(self.close(account, self.now));
            self.lingering.pop_front();
        }
        self.departed.drain(..self.departed.len().saturating_sub(MOST_DEPARTED));
    }

    #[inline]
    fn event(&mut self, event: &Event) -> Option<()> {
        let (now, accounts) = (self.now, &mut self.accounts);
        match *event {
            Event::Finished { tenant, grant, worth, ref losses } => {
                self.end_grant(tenant, grant, worth, Some(losses))?
            }
            Event::GrantFailed { tenant, grant } => self.end_grant(tenant, grant, None, None)?,
            Event::Arrived { tenant, at, size } => find(accounts, tenant)?.arrive(at.min(now), size, now),
            Event::JobEnded { tenant, at, .. } => self.end_unlisted_job(tenant, at)?,
            Event::Declared { tenant, ref terms } => self.declare(tenant, terms),
            Event::Serves { tenant, deadline_for } => {
                find(accounts, tenant)?.requests = Some(Box::new(Requests::new(deadline_for)))
            }
            Event::Request { tenant, request, news } => self.hear(tenant, request, news)?,
            Event::StepDeadline { .. } => {}
            Event::Crashed { tenant } => {
                find(accounts, tenant)?.counts.crashed = true;
                self.void_grants(tenant);
            }
            Event::Loaded { tenant } => {
                let account = find(accounts, tenant)?;
                self.ledger.loaded(account, now);
            }
            Event::Revised { tenant, ref vram } => {
                let account = find(accounts, tenant)?;
                self.ledger.revised(account, vram);
            }
            Event::Adopted { tenant, resident } => {
                let account = find(accounts, tenant)?;
                self.ledger.adopted(account, resident);
                account.set_resident(resident, now);
            }
            Event::ReleaseFailed { tenant } => {
                let account = find(accounts, tenant)?;
                let stays = self.ledger.release_failed(account, now);
                account.set_resident(stays, now);
            }
            Event::Released { tenant } => {
                let account = find(accounts, tenant)?;
                self.ledger.released(account, now);
                account.set_resident(false, now);
            }
            Event::LoadFailed { tenant, out_of_memory } => {
                self.ledger.load_failed(find(accounts, tenant)?, out_of_memory, now);
            }
            Event::Observed { tenant, bytes } => self.ledger.observed(find(accounts, tenant)?, bytes),
            Event::Outsiders { bytes } => {
                self.ledger.outsiders = bytes;
                self.sink.emit(|| RunEvent::Outsiders(bytes));
            }
            Event::Needs { tenant, span, sms: None, .. } => find(accounts, tenant)?.next_launch = span,
            // A real program's job may go on for ever, and is measured as far as it has come.
            Event::Retimed { tenant, ref pieces, .. } if self.header.backend != "live" => {
                find(accounts, tenant)?.job_length = Some(PieceRun::joined(pieces).estimate)
            }
            Event::Reprioritised { tenant, priority } => find(accounts, tenant)?.terms.priority = priority,
            Event::Activity { tenant, busy } => find(accounts, tenant)?.set_busy(busy, now),
            Event::Asked { tenant, bytes } => {
                let Account { holding, terms, .. } = find(accounts, tenant)?;
                holding.asked_at = (bytes > terms.vram.bytes).then(|| holding.asked_at.unwrap_or(now));
            }
            Event::Evict { .. } | Event::KeptOut { .. } | Event::Wake { .. } => {}
            Event::Joined { .. } | Event::Left { .. } | Event::Needs { .. } | Event::Retimed { .. } => {}
        }
        Some(())
    }

    #[inline]
    fn command(&mut self, command: &Command) -> Option<()> {
        let now = self.now;
        match *command {
            Command::Run(ref grant) => self.start_grant(grant)?,
            Command::Note { tenant, ref note } => self.note(tenant, note)?,
            Command::Load { tenant, bytes } => {
                self.ledger.load(find(&mut self.accounts, tenant)?, bytes, now)
            }
            Command::Release { tenant, cause, bytes } => {
                let other =
                    self.describe(if let ReleaseCause::EvictedFor(by) = cause { Some(by) } else { None });
                let account = find(&mut self.accounts, tenant)?;
                self.ledger.release(account, (cause, bytes), &other, now);
                account.set_resident(false, now);
            }
        }
        Some(())
    }

    fn note(&mut self, tenant: TenantId, note: &Note) -> Option<()> {
        let now = self.now;
        match *note {
            Note::Renewed { .. } => find(&mut self.accounts, tenant)?.arrive(now, Ratio::ONE, now),
            Note::Completed { job, arrived } => self.complete(tenant, job, arrived)?,
            Note::Dropped { job, arrived, cause } => self.drop_job(tenant, job, arrived, cause)?,
            Note::Departed => self.depart(tenant),
            Note::Unheld { .. } => {}
            _ => {
                let other = self.describe(memory::named_in(note));
                self.ledger.note(find(&mut self.accounts, tenant)?, note, &other, now);
            }
        }
        Some(())
    }

    fn describe(&self, tenant: Option<TenantId>) -> String {
        let described = |account: &Account| format!("{} (priority {})", account.name, account.terms.priority);
        tenant.and_then(|tenant| self.account(tenant)).map_or_else(|| "another tenant".to_owned(), described)
    }

    #[inline]
    fn start_grant(&mut self, grant: &Grant) -> Option<()> {
        let account = find(&mut self.accounts, grant.tenant)?;
        let (sum, piece) = account.contents(grant);
        let cause = match grant.ground {
            Ground::Floor | Ground::Slack if account.terms.floor.is_some() => Cause::Floor,
            _ if piece > self.header.config.slice * 2 => Cause::UncutBlock,
            _ => Cause::Queued,
        };
        let Grant { id, job, ground, .. } = *grant;
        if ground == Ground::Floor {
            self.lanes[account.lane].floors_in_flight += 1;
        }
        if account.terms.floor.is_some()
            && self.lanes[account.lane].last_floor.as_ref() != Some(&account.name)
        {
            self.lanes[account.lane].last_floor = Some(account.name.clone());
        }
        account.set_resident(true, self.now);
        account.flights.push_back(Flight {
            id,
            job,
            granted: self.now,
            sum,
            cause,
            ground,
            on_sms: sum.idle < sum.estimate,
        });
        Some(())
    }

    /// A grant has finished with `losses`, and with a `worth` if that was measured; or else it has failed.
    #[inline]
    fn end_grant(
        &mut self,
        tenant: TenantId,
        grant: GrantId,
        worth: Option<Nanos>,
        losses: Option<&Losses>,
    ) -> Option<()> {
        let account = find(&mut self.accounts, tenant)?;
        let mut flight = match account.flights.iter().position(|flight| flight.id == grant)? {
            0 => account.flights.pop_front()?,
            position => account.flights.remove(position)?,
        };
        if let Some(worth) = worth {
            (flight.sum.worth, flight.sum.estimate) = (worth, worth);
        }
        account.land(&flight, losses, &mut self.lanes[account.lane], &mut self.sink, self.now);
        self.blocks = self.blocks.saturating_add(losses.map_or(0, |_| flight.sum.blocks));
        Some(())
    }

    /// A job that lists no pieces may end within a grant, which then counts for as much of it as has passed.
    fn end_unlisted_job(&mut self, tenant: TenantId, at: Option<Nanos>) -> Option<()> {
        let jobs = &mut find(&mut self.accounts, tenant)?.jobs;
        if let Some(job) = jobs.get_mut(jobs.partition_point(|job| job.ended.is_some())) {
            job.ended = Some(at.map_or(self.now, |at| at.max(job.arrived).min(self.now)));
        }
        loop {
            let account = self.account(tenant)?;
            let flight = account.flights.front()?;
            let passed = flight.sum.estimate.min(self.now - account.turn(flight, self.now).from);
            self.end_grant(tenant, flight.id, Some(passed), Some(&Losses::default()));
        }
    }

    fn void_grants(&mut self, tenant: TenantId) {
        let Some(account) = find(&mut self.accounts, tenant) else { return };
        while let Some(flight) = account.flights.pop_front() {
            account.land(&flight, None, &mut self.lanes[account.lane], &mut self.sink, self.now);
        }
    }

    fn drop_job(&mut self, tenant: TenantId, job: JobId, arrived: Nanos, cause: DropCause) -> Option<()> {
        let (now, account) = (self.now, self.account(tenant)?);
        let front = account.jobs.front().map(|front| (front.id, front.arrived));
        let blamed = match cause {
            DropCause::Replaced | DropCause::Shed | DropCause::Evicted => Some((job, arrived)),
            // It never waited, so what holds up the queue is to blame.
            DropCause::QueueFull => front,
            DropCause::Failed | DropCause::TenantGone => None,
        };
        let case = blamed
            .filter(|_| account.terms.deadline.is_some() && account.requests.is_none())
            .map(|job| self.case(account, job, false, now));
        let account = find(&mut self.accounts, tenant)?;
        match (case, cause) {
            (None, _) => {}
            (Some(case), DropCause::QueueFull) => account.blame.add_turned_away(&case),
            (Some(case), _) => {
                account.blame.add_dropped(&case, front.filter(|front| front.0 != job).map(|front| front.1));
                if cause == DropCause::Shed {
                    account.blame.add_forgone(&case, &self.lanes[account.lane]);
                }
            }
        }
        account.drop_job(job, arrived, cause, &self.lanes[account.lane], now);
        if account.requests.is_none() {
            let outcome = Outcome::Dropped(cause);
            self.sink.emit(|| RunEvent::JobEnded(JobEnd { tenant, job, arrived, at: now, outcome }));
        }
        Some(())
    }

    fn complete(&mut self, tenant: TenantId, job: JobId, arrived: Nanos) -> Option<()> {
        let (now, account) = (self.now, self.account(tenant)?);
        if account.requests.is_some() {
            return find(&mut self.accounts, tenant).map(|account| account.complete(job, now));
        }
        let at = account.jobs.front().and_then(|it| it.ended).unwrap_or(now);
        let late = account.terms.deadline.is_some_and(|deadline| at > arrived + deadline);
        let mut case = late.then(|| self.case(account, (job, arrived), true, at));
        // Its grants ran on until the end was found out.
        if let Some(Case { service, .. }) = &mut case {
            (service.worth, service.estimate) = (service.worth - (now - at), service.estimate - (now - at));
        }
        let account = find(&mut self.accounts, tenant)?;
        let outcome = case.map_or(Outcome::Done, |case| {
            account.counts.deadline_misses += 1;
            account.counts.misses_for_floors += u64::from(self.lanes[account.lane].floor_ran_after(arrived));
            Outcome::Late(Lateness(account.blame.add(&case)))
        });
        self.sink.emit(|| RunEvent::JobEnded(JobEnd { tenant, job, arrived, at, outcome }));
        account.latencies.record(at - arrived, &mut self.sample_allowance);
        account.complete(job, now);
        Some(())
    }

    fn case(&self, account: &Account, job: (JobId, Nanos), finished: bool, now: Nanos) -> Case {
        let (own, lane) = (case::as_seen_by(account, job.0, job.1, now), &self.lanes[account.lane]);
        if self.explains {
            case::with_rivals(&self.header, &self.accounts, lane, account, own, finished)
        } else {
            own
        }
    }
}

#[inline]
fn find(accounts: &mut [Option<Box<Account>>], tenant: TenantId) -> Option<&mut Account> {
    accounts.get_mut(tenant.index())?.as_deref_mut()
}

impl Observer for Tally {
    /// What names no present tenant or grant is ignored, as the scheduler ignores it.
    fn step(&mut self, step: &Step) {
        self.now = step.at.max(self.now);
        for event in &step.events {
            self.event(event);
        }
        for command in &step.commands {
            self.command(command);
        }
    }
}
