//! What the sliced policy remembers of a lane: its tenants in the order of each rule, and the plan for its floors.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::account::Account;
use super::long_pieces::LongPieces;
use crate::analysis::choices::{DROUGHT, HANDOVERS_PER_TURN, LEAVES_ROOM, REPLAN_PAUSE, TRICKLE, TURN};
use crate::analysis::{FloorPlan, LanePlan, Load};
use crate::governor::Access;
use crate::lane::{Flight, Footprint, Lane, Tenant};
use crate::ranking::Ranking;
use crate::{GrantId, Ground, Nanos, Ratio, Rhythm, TenantId};

/// What is remembered of one tenant.
#[derive(Debug, Default)]
pub(super) struct Record {
    id: Option<TenantId>,
    pub account: Option<Account>,
    floor: Option<FloorPlan>,
    /// Until when its floor counts in the plan: for a window after it last had work.
    counts_until: Nanos,
    /// The job and the longest piece that the plan was made with.
    planned: [Nanos; 2],
    /// Card time received; backgrounds take turns by it.
    pub served: Nanos,
    /// Its progress, and when that last grew.
    progress: Nanos,
    pub ran_until: Nanos,
    /// Its first grant in flight, and what the lane had run in all when that began.
    first_flight: Option<(GrantId, Nanos)>,
    /// The priority under which it is counted as background with work.
    working_as: Option<i32>,
    is_sudden: bool,
    /// Whether it has a grant in flight that its floor took by force.
    pub is_forced: bool,
    /// The end of the first gap that its next piece did not fit.
    pub passed_over: Option<Nanos>,
    /// The end of the last gap from which that piece could not run on without a miss, and how many jobs were pending.
    pub refused: Option<(Nanos, usize)>,
    /// It is not worth looking ahead for it again before then.
    pub next_try: Nanos,
    /// How much of its floor's long pieces the foreground has been made to bear.
    pub borne: Nanos,
    /// Whether it has ever waited so long that gaps cannot be counted on to serve it.
    pub has_starved: bool,
    /// Because of a miss of its, no background runs on into the foreground's time before then.
    pub cautious_until: Nanos,
}

/// The tenant that last got the card for a promise of its own, and how much it has had in a row.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stint {
    pub slot: usize,
    pub ground: Ground,
    pub had: Nanos,
}

#[derive(Debug, Default)]
pub(super) struct Queues {
    pub plan: LanePlan,
    pub records: Vec<Record>,
    /// Whether any tenant has a deadline or a floor.
    pub has_promises: bool,
    /// Tenants that may have been held until the last promise went.
    pub newly_free: Vec<usize>,
    /// Every tenant with a deadline.
    pub foreground: Vec<usize>,
    pub longest_period: Nanos,
    /// No gap between their jobs is longer.
    pub widest_gap: Nanos,
    /// The foreground's process, if it has only one, and then whether its kernels can run side by side.
    pub process: Option<u32>,
    pub is_narrow: bool,
    /// Whether any kernels can run beside others: there are several processes, or some leave SMs free.
    pub can_overlap: bool,
    /// Whether some foreground always has work, so that any time for background is time that it loses.
    pub wants_it_all: bool,
    /// How many foregrounds may need the card with no warning.
    pub sudden: usize,

    /// Foregrounds with a job that they may run, by priority and deadline.
    pub pending: Ranking<(Reverse<i32>, Nanos)>,
    /// Foregrounds by when their next job is expected.
    pub expected: Ranking<Nanos>,
    /// Backgrounds with a job, those whose memory is waited for first, and then by their turns.
    pub background: Ranking<(bool, u64)>,
    /// Tenants whose next piece uses no SM, foregrounds first.
    pub off_sms: Ranking<(bool, Reverse<i32>)>,
    /// Floors, by each time of their accounts.
    pub behind_pace: Ranking<Nanos>,
    pub needs_slack: Ranking<Nanos>,
    pub latest_starts: Ranking<Nanos>,

    pub stint: Option<Stint>,
    /// When a floor last got work done by force.
    pub last_forced: Nanos,
    pub long_pieces: LongPieces,
    /// From when background without a floor has had too little.
    pub hungry_from: Nanos,
    /// For how long the tenants' kernels have run in all.
    ran: Nanos,
    /// How many backgrounds of each priority have work.
    working: BTreeMap<i32, usize>,
    /// The most that any background had been served when it got a grant.
    turn_clock: Nanos,
    turn: Nanos,
    roster: u64,
    replan_at: Nanos,
    planned_at: Nanos,
}

impl Queues {
    /// Takes in what has happened to the `changed` slots.
    #[inline]
    pub fn follow(&mut self, lane: &Lane, changed: &[usize], now: Nanos) {
        if self.roster != lane.roster {
            self.take_roster(lane, now);
        }
        for &slot in changed {
            self.rank(lane, slot, now);
        }

        if self.replan_at <= now {
            self.replan(lane, now);
        }
    }

    pub fn stop_waiting_for_no_shows(&mut self, lane: &mut Lane, now: Nanos) {
        for (_, slot) in self.expected.iter().take_while(|&(at, _)| at <= now) {
            while lane.get(slot).and_then(Tenant::expected).is_some_and(|(_, until)| until <= now) {
                lane.update(slot, |tenant| tenant.give_up(now));
            }
        }
    }

    /// The next moment at which a rule could decide otherwise though nothing has happened.
    pub fn next_change(&self, lane: &Lane, now: Nanos) -> Nanos {
        let handover = lane.config.handover;
        // While the end of a grant is near, that is soon enough, except for a floor: the grant may overrun.
        let near = now + self.plan.long * 2 + handover;
        if lane.busy.iter().any(|(_, slot)| lane.tenant(slot).busy_until <= near) {
            return Some(self.latest_starts.time()).filter(|&at| now < at).unwrap_or(Nanos::MAX);
        }
        let claims = [&self.behind_pace, &self.needs_slack, &self.latest_starts].map(Ranking::time);
        let claims = claims.into_iter().chain([self.starving_from()]);
        let claims = claims.filter(|&at| now + handover < at && at < Nanos::MAX).map(|at| at - handover);
        let awaited = self.expected.first().and_then(|(_, slot)| lane.tenant(slot).expected());
        claims.chain(awaited.map(|(_, until)| until)).min().unwrap_or(Nanos::MAX)
    }

    /// From when background without a floor may ask for the foreground's slack.
    pub fn starving_from(&self) -> Nanos {
        if self.background.len() > self.latest_starts.len() { self.hungry_from } else { Nanos::MAX }
    }

    /// Whether the foreground is launched beside a floor's long piece, rather than held until its end.
    pub fn is_overtaken(&self, piece: &Footprint) -> bool {
        piece.is_narrow() && self.process == Some(piece.process) || self.plan.interrupts && piece.uses_sms()
    }

    /// Whether a grant is a background's long piece that runs in the foreground's time. Nobody knows when those end.
    pub fn is_overrun(&self, flight: &Flight) -> bool {
        flight.span > self.plan.near
            && (flight.ground == Ground::Slack
                || flight.ground == Ground::Floor && self.is_overtaken(&flight.footprint))
    }

    /// What others have run since the first of a tenant's grants in flight began.
    pub fn overtaken_by(&self, slot: usize) -> Nanos {
        self.records[slot].first_flight.map_or(Nanos::ZERO, |(_, before)| self.ran - before)
    }

    /// Counts a grant of `span`, which takes `fill` of the SMs.
    pub fn granted(
        &mut self,
        tenant: &Tenant,
        slot: usize,
        ground: Ground,
        span: Nanos,
        fill: Ratio,
        now: Nanos,
    ) {
        let had = span + self.stint.filter(|it| it.slot == slot).map_or(Nanos::ZERO, |it| it.had);
        self.stint = matches!(ground, Ground::Pace | Ground::Slack | Ground::Floor).then_some(Stint {
            slot,
            ground,
            had,
        });

        if tenant.is_foreground() {
            return;
        }
        let is_overtaken = span > self.plan.near && self.is_overtaken(&tenant.work.phases.whole);
        let record = &mut self.records[slot];
        (record.passed_over, record.refused) = (None, None);
        // A piece that was not forced may have been lucky, unless it met the jobs at every phase.
        if is_overtaken && (ground == Ground::Floor || ground == Ground::Slack && span > self.longest_period)
        {
            record.borne += span;
        }
        if ground == Ground::Spare || record.account.is_none() {
            // A program gives a grant back when it turns to copies or the host.
            let used = if tenant.work.is_listed() { span } else { span * tenant.work.phases.on_sms };
            self.hungry_from =
                (self.hungry_from.max(now - DROUGHT / TRICKLE) + used * TRICKLE).min(now + DROUGHT);
        }
        let is_outranked = self.working.last_key_value().is_some_and(|(&top, _)| top > tenant.terms.priority);
        // When it is first in turn, all that outrank it are ahead, and the clock must go on to reach them.
        let is_first = self.background.first().is_some_and(|(_, first)| first == slot);
        if (!is_outranked || is_first) && (ground == Ground::Spare || record.account.is_none()) {
            self.turn_clock = self.turn_clock.max(record.served);
        }
        // Time spent with no work, or with no gap to fit in, is not saved up; nor is a floor's time held against it.
        let served = record.served.clamp(self.turn_clock - self.turn, self.turn_clock + self.turn * 2);
        record.served = served + span * fill * if is_outranked { TRICKLE - 1 } else { 1 };
    }

    fn take_roster(&mut self, lane: &Lane, now: Nanos) {
        let all = || lane.tenants().filter(|(_, it)| it.access != Access::Closed);
        let has_promises = all().any(|(_, it)| it.is_foreground() || it.terms.floor.is_some());
        if std::mem::replace(&mut self.has_promises, has_promises) && !has_promises {
            self.newly_free = all().map(|(slot, _)| slot).collect();
        }
        self.foreground = all().filter(|(_, it)| it.is_foreground()).map(|(slot, _)| slot).collect();
        let foreground = || self.foreground.iter().map(|&slot| lane.tenant(slot));
        let periods = foreground().filter_map(|it| Some(it.forecast.as_ref()?.period));
        self.longest_period = periods.clone().max().unwrap_or_default();
        self.widest_gap = periods.min().unwrap_or(Nanos::MAX);
        let process = foreground().next().map(|it| it.terms.process);
        self.process = process.filter(|&first| foreground().all(|it| it.terms.process == first));
        self.is_narrow =
            self.process.is_some() && foreground().all(|it| it.work.phases.whole.width < LEAVES_ROOM);
        let mut footprints = all().flat_map(|(_, it)| it.work.phases.list.iter().map(|it| &it.footprint));
        self.can_overlap = footprints.any(|it| it.is_narrow() || Some(it.process) != self.process);
        self.wants_it_all = foreground().any(|it| it.terms.rhythm == Rhythm::Backlogged);
        self.turn = TURN.max(lane.config.handover * HANDOVERS_PER_TURN);
        self.long_pieces.forget_up_to(Nanos::MAX);
        (self.roster, self.replan_at) = (lane.roster, now);
    }

    fn replan(&mut self, lane: &Lane, now: Nanos) {
        (self.replan_at, self.planned_at) = (Nanos::MAX, now);
        let (mut slots, mut loads) = (Vec::new(), Vec::new());
        for (slot, tenant) in lane.tenants().filter(|(_, it)| it.is_present()) {
            let (record, factor) = (&mut self.records[slot], tenant.scale(Ratio::ONE));
            let load = Load::new(&tenant.terms, &tenant.work.shape, factor, &lane.config);
            record.planned = [tenant.work.shape.job, tenant.work.shape.longest].map(|time| time * factor);
            if now < record.counts_until && record.counts_until < Nanos::MAX {
                self.replan_at = self.replan_at.min(record.counts_until);
            }
            slots.push(slot);
            loads.push(if now < record.counts_until { load } else { load.without_floor() });
        }
        self.plan = LanePlan::new(&loads, &lane.config);
        self.long_pieces.forget_up_to(self.plan.fits_gaps);
        for (index, slot) in slots.into_iter().enumerate() {
            let record = &mut self.records[slot];
            record.floor = self.plan.floors[index];
            if record.floor.is_some() || record.account.is_some() {
                self.keep_account(lane.tenant(slot), slot, now);
            }
        }
    }

    /// Puts a tenant in its place in every queue.
    fn rank(&mut self, lane: &Lane, slot: usize, now: Nanos) {
        let tenant = lane.get(slot);
        if self.records.get(slot).is_none_or(|record| record.id != tenant.map(|it| it.id)) {
            self.forget(slot);
            self.records[slot].id = tenant.map(|it| it.id);
        }
        let Some(tenant) = tenant else { return };
        self.count_progress(tenant, slot, now);
        let (priority, factor) = (tenant.terms.priority, tenant.scale(Ratio::ONE));
        let is_off_sms = tenant.next_piece().is_some_and(|piece| !piece.footprint.uses_sms());
        self.off_sms.set(slot, is_off_sms.then_some((!tenant.is_foreground(), Reverse(priority))));
        let times = [tenant.work.shape.job, tenant.work.shape.longest].map(|time| time * factor);
        let record = &mut self.records[slot];
        if record
            .planned
            .iter()
            .zip(times)
            .any(|(planned, time)| planned.0.abs_diff(time.0) > planned.0 / 200)
        {
            self.replan_at = self.replan_at.min(self.planned_at + REPLAN_PAUSE);
        }
        if tenant.is_foreground() {
            // A late job is ranked by when its tenant could catch up, or one backlog would make all its equals late.
            let caught_up = || now + tenant.remaining() + times[0] * (tenant.jobs.len() as u64 - 1);
            self.pending.set(
                slot,
                tenant.due().map(|due| (Reverse(priority), if due < now { caught_up() } else { due })),
            );
            self.expected.set_time(slot, tenant.expected().map_or(Nanos::MAX, |(at, _)| at));

            self.sudden -= usize::from(record.is_sudden);
            record.is_sudden = tenant.is_sudden();
            self.sudden += usize::from(record.is_sudden);
            return;
        }
        let turn =
            tenant.current().map(|_| (tenant.access == Access::Resident, record.served.0 / self.turn.0));
        if self.background.len() == 0 {
            self.hungry_from = self.hungry_from.max(now + DROUGHT);
        }
        if self.background.set(slot, turn).is_some() != turn.is_some() {
            self.count_as_working(slot, turn.map(|_| priority));
        }
        if tenant.terms.floor.is_some() {
            self.keep_account(tenant, slot, now);
        }
    }

    fn count_progress(&mut self, tenant: &Tenant, slot: usize, now: Nanos) {
        let (record, work) = (&mut self.records[slot], &tenant.work);
        let gained = tenant.progress - std::mem::replace(&mut record.progress, tenant.progress);
        if !gained.is_zero() {
            record.ran_until = now;
            // Most of a background's long piece ran before those that are beside it now.
            if tenant.is_foreground() || gained <= self.plan.long * 2 {
                self.ran += gained * work.phases.on_sms / work.shape.efficiency().min(Ratio::ONE);
            }
            if record.is_forced {
                self.last_forced = now;
            }
        }
        record.is_forced = tenant.flights.iter().any(|it| it.ground == Ground::Floor);
        let first = tenant.flights.front().map(|it| it.id);
        if record.first_flight.map(|it| it.0) != first {
            record.first_flight = first.map(|id| (id, self.ran));
        }
    }

    /// Opens a floor's account when work starts to wait, and closes it when none does.
    fn keep_account(&mut self, tenant: &Tenant, slot: usize, now: Nanos) {
        let record = &mut self.records[slot];
        let is_owed = matches!(tenant.access, Access::Resident | Access::Draining | Access::Leaving)
            && !tenant.jobs.is_empty();
        if is_owed && record.counts_until <= self.planned_at {
            self.replan_at = now;
        }
        if is_owed || tenant.terms.rhythm == Rhythm::Backlogged {
            record.counts_until = Nanos::MAX;
        } else if record.counts_until == Nanos::MAX {
            record.counts_until = now + tenant.terms.window;
            self.replan_at = self.replan_at.min(record.counts_until);
        }
        record.account = record.floor.filter(|_| is_owed).map(|plan| {
            let mut account =
                record.account.take().unwrap_or_else(|| Account::open(plan, tenant.progress, now));
            account.set_plan(plan);
            account.follow(tenant.progress, tenant.flights.iter().map(|it| it.worth).sum(), now);
            account
        });
        let account = record.account.as_ref().filter(|_| tenant.current().is_some());
        self.behind_pace.set(slot, account.map(Account::behind_pace));
        self.needs_slack.set(slot, account.map(Account::needs_slack));
        self.latest_starts.set(slot, account.map(Account::latest_start));
    }

    fn count_as_working(&mut self, slot: usize, priority: Option<i32>) {
        if let Some(old) = std::mem::replace(&mut self.records[slot].working_as, priority) {
            self.working.entry(old).and_modify(|count| *count -= 1);
            self.working.retain(|_, count| *count > 0);
        }
        priority.into_iter().for_each(|new| *self.working.entry(new).or_default() += 1);
    }

    fn forget(&mut self, slot: usize) {
        self.records.resize_with(self.records.len().max(slot + 1), Record::default);
        self.count_as_working(slot, None);
        self.sudden -= usize::from(std::mem::take(&mut self.records[slot]).is_sudden);
        self.stint.take_if(|stint| stint.slot == slot);
        self.long_pieces.blamed.remove(&slot);
        self.pending.set(slot, None);
        self.background.set(slot, None);
        self.off_sms.set(slot, None);
        for times in
            [&mut self.expected, &mut self.behind_pace, &mut self.needs_slack, &mut self.latest_starts]
        {
            times.set(slot, None);
        }
    }
}
