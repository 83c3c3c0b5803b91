//! The sliced policy: who gets a lane next, and for how long.
//!
//! One tenant holds a lane at a time, with its next slice queued behind the running one. Choices are
//! made for the moment at which the work in flight will have ended.

mod shedding;

use super::GrantIds;
use super::lane::{Lane, Stint};
use super::tenant::Tenant;
use super::tournament::Tournament;
use crate::governor::Access;
use crate::{Command, DropCause, Ground, Nanos, Ratio, Rhythm};

/// The running slice and the next.
const IN_FLIGHT: u32 = 2;

#[derive(Clone, Copy, Debug)]
struct Choice {
    slot: usize,
    ground: Ground,
    budget: Nanos,
}

/// Makes every grant that is due, and returns when to look again if nothing happens.
pub(super) fn dispatch(lane: &mut Lane, now: Nanos, ids: &mut GrantIds, out: &mut Vec<Command>) -> Nanos {
    lane.replan(now);
    stop_waiting_for_no_shows(lane, now);
    loop {
        let outlook = Outlook { lane, now, start: lane.start(now), expected: lane.expected.time() };
        let Some(choice) = outlook.choose() else { return outlook.next_change() };
        let tenant = lane.tenant(choice.slot);
        if tenant.due().is_some_and(|due| (tenant.ranked_at..now).contains(&due)) {
            // It has become late since it was ranked.
            lane.update(choice.slot, now, |_| ());
            continue;
        }
        if outlook.must_shed(choice) || outlook.is_over_ration(choice) {
            lane.update(choice.slot, now, |tenant| tenant.end_job(Some(DropCause::Shed), now, out));
            if Some(lane.tenant(choice.slot).terms.priority) == lane.plan.overloaded_top {
                lane.top_shed = Some(now);
            }
            continue;
        }
        let opens = outlook.opens_for(choice);
        if opens > now {
            return opens;
        }
        match lane.grant(choice.slot, choice.budget, choice.ground, ids.next(), now) {
            Some(grant) => out.push(Command::Run(grant)),
            None => return Nanos::MAX,
        }
    }
}

fn stop_waiting_for_no_shows(lane: &mut Lane, now: Nanos) {
    while let Some(slot) = lane.expected.due(now) {
        if lane.tenant(slot).needs_card().is_none_or(|(_, until)| until > now) {
            return;
        }
        lane.update(slot, now, |tenant| tenant.give_up(now));
    }
}

/// A lane as it will be when the next grant would start.
struct Outlook<'a> {
    lane: &'a Lane,
    now: Nanos,
    start: Nanos,
    /// When the next anticipated foreground job needs the card.
    expected: Nanos,
}

impl Outlook<'_> {
    fn choose(&self) -> Option<Choice> {
        if self.lane.latest_starts.due(self.start).is_some() {
            return self.forced();
        }
        if let Some(slot) =
            self.lane.foreground.first(Nanos::MAX, Nanos::MAX, |slot| self.spares_more_urgent(slot))
        {
            if let Some(choice) = self.floor_ahead_of(slot) {
                return Some(choice);
            }
            let fits = self.piece(slot) <= self.before_floors();
            let budget = self.slice(slot).min(self.before_floors());
            return if fits {
                Some(Choice { slot, ground: Ground::Deadline, budget })
            } else {
                self.forced()
            };
        }
        self.rest_of_stint().or_else(|| self.behind_pace()).or_else(|| self.spare())
    }

    fn forced(&self) -> Option<Choice> {
        let ready = || self.lane.forced_turns.first(Nanos::MAX, self.start, |_| true);
        let next = || Some((ready().or_else(|| self.lane.latest_starts.due(Nanos::MAX))?, Nanos::MAX));
        let (slot, left) = self.stint(true).or_else(next)?;
        Some(Choice { slot, ground: Ground::Floor, budget: self.lane.plan.short.min(left) })
    }

    /// The floor that has just had the lane, if its stint is not over, and what is left of that.
    /// Only a stint that had the card by force goes on `by_force`.
    fn stint(&self, by_force: bool) -> Option<(usize, Nanos)> {
        let goes_on = |stint: &Stint| stint.had < self.lane.plan.stint && (stint.forced || !by_force);
        let Stint { slot, had, .. } = self.lane.stint.filter(goes_on)?;
        let tenant = self.lane.tenant(slot);
        (tenant.ledger.is_some() && tenant.current().is_some()).then(|| (slot, self.lane.plan.stint - had))
    }

    fn rest_of_stint(&self) -> Option<Choice> {
        let (slot, left) = self.stint(false).filter(|&(slot, _)| self.piece(slot) <= self.gap())?;
        Some(Choice { slot, ground: Ground::Pace, budget: self.background_slice(slot).min(left) })
    }

    /// Where the foreground leaves no gaps, a floor's whole debt would fall due at once and hit every
    /// priority. It is paid as it grows instead: by a priority that cannot be served anyway, or out of
    /// the slack of a job that has no successor until it ends.
    fn floor_ahead_of(&self, waiting: usize) -> Option<Choice> {
        let (tenant, plan) = (self.lane.tenant(waiting), &self.lane.plan);
        let room = if Some(tenant.terms.priority) <= plan.crowded_out {
            self.gap().max(self.reach())
        } else if tenant.terms.rhythm == Rhythm::Backlogged {
            (tenant.due()? - self.start - tenant.remaining() - plan.short).min(self.gap())
        } else {
            return self.floor_before_lower(waiting);
        };
        let slot = self.lane.slack_claims.first(self.start, room, |_| true)?;
        Some(Choice { slot, ground: Ground::Floor, budget: plan.short.min(room) })
    }

    /// The longest piece that ends within the foreground's slack.
    fn reach(&self) -> Nanos {
        self.expected.max(self.now) + self.lane.plan.slack - self.start
    }

    /// A floor that is behind its pace goes before other background, and may spend slack if gaps are too few.
    fn behind_pace(&self) -> Option<Choice> {
        let (lane, plan) = (self.lane, &self.lane.plan);
        let furthest_behind = lane.paces.due(self.start)?;
        let reach = self.reach();
        if self.piece(furthest_behind) > reach.max(self.gap())
            && self.is_least_harmful_moment(furthest_behind)
        {
            return Some(Choice { slot: furthest_behind, ground: Ground::Floor, budget: Nanos::ZERO });
        }
        let most_in_need = lane.slack_claims.first(self.start, reach, |_| true);
        let slot = most_in_need.or_else(|| lane.paces.first(self.start, self.gap(), |_| true))?;
        Some(if self.piece(slot) <= self.gap() {
            Choice { slot, ground: Ground::Pace, budget: self.paced_slice(slot) }
        } else {
            Choice { slot, ground: Ground::Slack, budget: plan.short.min(reach) }
        })
    }

    /// A piece that must cost a miss costs the fewest when the foreground has just finished.
    fn is_least_harmful_moment(&self, slot: usize) -> bool {
        self.lane.tenant(slot).floor.is_some_and(|floor| floor.disruptive) && self.follows_foreground()
    }

    fn follows_foreground(&self) -> bool {
        self.lane.flights.is_empty() && self.lane.last_end == (self.now, Ground::Deadline)
    }

    fn spare(&self) -> Option<Choice> {
        // Floors' latest starts already allow for each other's pieces.
        let fits = |slot| self.lane.tenant(slot).ledger.is_some() || self.piece(slot) <= self.before_floors();
        let mut slot = self.lane.background.first(Nanos::MAX, self.gap(), |_| true)?;
        let mut ground = Ground::Spare;
        if !fits(slot) {
            if let Some(choice) = self.making_room_for(slot) {
                return Some(choice);
            }
            slot = self.lane.background.first(Nanos::MAX, self.gap(), fits)?;
            ground = if self.lane.tenant(slot).ledger.is_some() { Ground::Pace } else { ground };
        }
        Some(Choice { slot, ground, budget: self.background_slice(slot).min(self.before_floors()) })
    }

    /// The floor that stands in the way of a tenant's piece runs early, if that can clear the way.
    fn making_room_for(&self, blocked: usize) -> Option<Choice> {
        let slot = self.lane.latest_starts.due(Nanos::MAX)?;
        let floor = self.lane.tenant(slot).floor?;
        let can_clear = self.piece(blocked) < floor.leeway();
        (can_clear && self.piece(slot) <= self.gap()).then(|| Choice {
            slot,
            ground: Ground::Pace,
            budget: self.background_slice(slot),
        })
    }

    /// Whether a foreground tenant's next piece leaves every more urgent periodic tenant its deadline.
    fn spares_more_urgent(&self, slot: usize) -> bool {
        let (tenant, end) = (self.lane.tenant(slot), self.start + self.piece(slot));
        let hurts = |other: &Tenant| {
            (other.terms.priority > tenant.terms.priority || self.can_wait_for(slot, other))
                && !matches!(other.access, Access::Future)
                && other.needs_card().is_some_and(|(at, _)| end > at.max(self.now) + other.tolerance)
        };
        end <= self.expected.max(self.now) + tenant.harmless || !self.lane.tenants().any(hurts)
    }

    /// Whether a piece would fit after the next job of a tenant of its own priority, with time left for its deadline.
    /// Other tenants may be in that gap, so after a period it goes at the start of the next gap.
    fn can_wait_for(&self, slot: usize, other: &Tenant) -> bool {
        let tenant = self.lane.tenant(slot);
        let Rhythm::Periodic { period, jitter, .. } = other.terms.rhythm else { return false };
        let gap =
            period - jitter - other.expected(other.shape.job, Ratio::ONE) - self.lane.config.handover * 2;
        other.terms.priority == tenant.terms.priority
            && other.terms.deadline < tenant.terms.deadline
            && self.piece(slot) <= gap + other.tolerance
            && tenant.due().is_some_and(|due| self.start + (period + tenant.remaining()) * 2 <= due)
            && (self.start < tenant.waiting_since() + period || !self.follows_foreground())
    }

    /// When the choice may be granted: now, at a time, or (`Nanos::MAX`) after something in flight ends.
    fn opens_for(&self, choice: Choice) -> Nanos {
        let (lane, tenant) = (self.lane, self.lane.tenant(choice.slot));
        if tenant.in_flight >= IN_FLIGHT || tenant.next_piece().is_none() {
            return Nanos::MAX;
        }
        let lookahead = lane.plan.short + lane.config.handover;
        let mut others = lane.flights.iter().filter(|flight| flight.slot != choice.slot).peekable();
        if others.peek().is_some() {
            // Rather than wait out long work that promises nothing, foreground goes in between its kernels.
            let overtakes = choice.ground == Ground::Deadline
                && (tenant.in_flight > 0 || self.start > self.now + lookahead * 4)
                && others
                    .all(|flight| flight.ground == Ground::Spare && lane.tenant(flight.slot).floor.is_none());
            return if overtakes { self.now } else { Nanos::MAX };
        }
        // What is queued cannot be taken back, so with an arrival possible it is queued as late as is safe.
        let quiet =
            lane.sudden == 0 && self.start < self.expected && self.start <= self.now + lane.plan.long * 2;
        if quiet || lane.flights.is_empty() { self.now } else { self.start - lookahead }
    }

    /// The next moment at which a lane with nothing to grant could have something.
    fn next_change(&self) -> Nanos {
        if !self.lane.flights.is_empty() {
            return Nanos::MAX;
        }
        let floors = [&self.lane.paces, &self.lane.slack_claims, &self.lane.latest_starts]
            .map(Tournament::time)
            .into_iter();
        let floors =
            floors.filter(|&at| self.start < at && at < Nanos::MAX).map(|at| at - self.lane.config.handover);
        let awaited = self.lane.expected.due(Nanos::MAX).and_then(|slot| self.lane.tenant(slot).needs_card());
        floors.chain(awaited.map(|(_, until)| until)).min().unwrap_or(Nanos::MAX)
    }

    fn piece(&self, slot: usize) -> Nanos {
        self.lane.tenant(slot).next_piece().unwrap_or_default()
    }

    fn gap(&self) -> Nanos {
        self.expected - self.start
    }

    fn before_floors(&self) -> Nanos {
        self.lane.latest_starts.time() - self.start - self.lane.config.handover
    }

    /// Slices run up to the next anticipated arrival, and are short whenever a surprise is possible.
    fn slice(&self, slot: usize) -> Nanos {
        let plan = &self.lane.plan;
        let tenant = self.lane.tenant(slot);
        let wary = self.lane.sudden > 0 || !(tenant.estimator.is_tried() || tenant.terms.pieces.is_empty());
        if wary { plan.short } else { self.gap().clamp(plan.short, plan.long) }
    }

    /// Among other background, a floor's pace earns it no more than its account will be charged for.
    fn paced_slice(&self, slot: usize) -> Nanos {
        let ledger = self.lane.tenant(slot).ledger.as_ref().filter(|_| !self.lane.plan.stint.is_zero());
        let earned = ledger.map_or(Nanos::MAX, |it| it.headroom(self.start).max(self.lane.plan.stint));
        self.background_slice(slot).min(earned)
    }

    /// Background slices halve towards the end of a gap, so that one that runs slow does little harm.
    fn background_slice(&self, slot: usize) -> Nanos {
        self.slice(slot).min((self.gap() / 2).max(self.lane.plan.short)).min(self.gap())
    }
}
