//! The floor, in every sliding window.
//!
//! Work counts when the host sees it finish, so the worst windows start at a finish or at the start of
//! a stretch of waiting. A window is excused as much as its lane lost meanwhile, and that is known only
//! once the grants in flight at its end have ended.

use std::collections::VecDeque;

use cotenant_core::{Grant, GrantId, Nanos, Ratio, Rhythm};

use super::books::Books;
use super::lane::Lane;
use super::tenant::Tenant;
use super::{Charges, require};

/// Windows followed at once for one tenant; past that, only some are judged.
const MOST_WINDOWS: usize = 1 << 16;
/// The share of a lane that floors together may need and still be said to fit.
const FULL: Ratio = Ratio::percent(97);
/// How much longer than its plain time a scheduler may allow for a floor's work, for changes of tenant.
const CAUTION: Ratio = Ratio::percent(125);

/// The start of a window that is still open.
#[derive(Clone, Copy, Debug)]
struct Start {
    at: Nanos,
    done: Nanos,
    lost: Nanos,
}

/// A window that fell short, and may yet be excused.
#[derive(Clone, Copy, Debug)]
struct Shortfall {
    from: Nanos,
    got: Nanos,
    /// The lane's lost time that would excuse it.
    excuse: Nanos,
    /// It is judged when every grant before this one has ended.
    after: GrantId,
}

/// What a floor needs of its lane.
#[derive(Clone, Copy, Debug)]
struct Claim {
    stretch: Ratio,
    piece: Nanos,
    /// The card time that its floor takes, as a share of its window.
    share: Ratio,
}

/// One tenant's windows.
#[derive(Debug, Default)]
pub(super) struct Watch {
    /// All its work before this step.
    done: Nanos,
    /// Its work in this step.
    fresh: Nanos,
    /// While it has work: the first grant made since. Earlier ones could not allow for its floor.
    since_grant: Option<GrantId>,
    /// The first grant made since it rested after a failed launch, until the earlier ones have ended.
    rested_before: Option<GrantId>,
    starts: VecDeque<Start>,
    shortfall: Option<Shortfall>,
    claim: Option<Claim>,
    /// Until when its windows overlap a time at which the lane's floors could not all fit.
    unfit_until: Nanos,
    /// The work at which it has made up for the last window that fell short.
    caught_up_at: Nanos,
}

impl Watch {
    pub(super) fn credit(&mut self, work: Nanos) {
        self.fresh += work;
    }

    /// A tenant whose launch failed cannot use the card, so nothing is owed for windows up to `until`.
    pub(super) fn forfeit(&mut self, until: Nanos) {
        (self.unfit_until, self.shortfall) = (self.unfit_until.max(until), None);
    }

    /// Closes the windows that end before `instant`.
    fn close(&mut self, instant: Nanos, window: Nanos, due: Nanos, lane: &Lane, after: GrantId) {
        while let Some(start) = self.starts.front().copied().filter(|start| start.at + window < instant) {
            self.starts.pop_front();
            let (got, piece) = (self.done - start.done, self.claim.map_or(Nanos::ZERO, |claim| claim.piece));
            if got < due {
                self.caught_up_at = self.done + due;
            }
            // A delay past any margin that is kept can push a whole piece out of the window.
            let excuse = start.lost + (due - got - piece).max(window / 200).min(due - got);
            let worse = self.shortfall.is_none_or(|it| excuse > it.excuse);
            if got < due && excuse > lane.lost && start.at >= self.unfit_until && worse {
                let after = self.shortfall.map_or(after, |it| it.after.max(after));
                self.shortfall = Some(Shortfall { from: start.at, got, excuse, after });
            }
        }
    }
}

fn due(tenant: &Tenant) -> Option<Nanos> {
    tenant.terms.floor.map(|floor| tenant.terms.window * floor)
}

/// The card time that `work` of the tenant's takes, as it has run lately.
fn time_for(tenant: &Tenant, work: Nanos) -> Nanos {
    let job = tenant.table.whole_job();
    work * Ratio::of(job.estimate, job.worth.max(Nanos(1))) * tenant.stretch.get()
}

fn longest_piece(tenant: &Tenant) -> Nanos {
    let size = tenant.jobs.iter().take(2).map(|job| job.size).max().unwrap_or(Ratio::ONE);
    tenant.longest_piece * tenant.stretch.get() * size
}

fn claims(tenant: &Tenant) -> bool {
    tenant.terms.floor.is_some()
        && tenant.runnable().or(tenant.jobs.front().filter(|_| tenant.in_flight > 0)).is_some()
}

/// Works out what a tenant that the step has touched needs of its lane.
pub(super) fn weigh(tenant: &mut Tenant) {
    let Some(due) = due(tenant) else { return };
    let (stretch, piece) = (tenant.stretch.get(), longest_piece(tenant));
    if tenant.watch.claim.is_none_or(|it| (it.stretch, it.piece) != (stretch, piece)) {
        let (time, window) = (time_for(tenant, due), tenant.terms.window);
        tenant.watch.claim = Some(Claim { stretch, piece, share: Ratio::of(time, window) });
    }
}

/// Whether the floors of `lane` can all be kept at once: each needs its share, and the shortest window
/// must also hold two pieces of each, with the changes of tenant around them.
fn floors_fit(books: &Books, lane: &Lane) -> bool {
    let Some(window) = books.of(&lane.floors).map(|it| it.terms.window).min() else { return true };
    let claims = || books.of(&lane.floors).filter_map(|it| it.watch.claim);
    let shares = Ratio(claims().fold(0, |sum, claim| claim.share.0.saturating_add(sum)));
    let pieces: Nanos = claims().map(|claim| (claim.piece + books.config.handover * 2) * 2).sum();
    let slice = books.config.slice.min(window / 64 / lane.floors.len() as u64).max(Nanos::micros(50));
    let changes = if lane.background.len() > 1 { books.config.handover * 4 } else { Nanos::ZERO };
    window * shares * Ratio::of(slice + changes, slice) + pieces <= window * FULL
}

/// Whether the tenant's floor could need the card before `instant`. A scheduler may keep in hand
/// what every other floor of the lane could want meanwhile, and a piece of each.
pub(super) fn may_be_due(books: &Books, tenant: &Tenant, instant: Nanos) -> bool {
    let Some(due) = due(tenant).filter(|_| claims(tenant)) else { return false };
    let window = tenant.terms.window;
    let could_want = |other: &Tenant| {
        let time = time_for(other, self::due(other).unwrap_or_default()) + longest_piece(other) * 2;
        time * Ratio::of(window, other.terms.window).max(Ratio::ONE) * CAUTION
    };
    let others = books.of(&books.lane_of(tenant).floors).filter(|it| it.id != tenant.id);
    let horizon = instant + others.map(could_want).sum() + longest_piece(tenant) * 2 + window / 10;
    let (watch, due) = (&tenant.watch, due * Ratio::percent(110) + tenant.longest_piece);
    let pressed =
        |at: Nanos, got: Nanos| got < due && at + window < horizon + time_for(tenant, due - got) * CAUTION;
    // One that has never run may be tried at any time, since its estimates could be wrong.
    watch.done.is_zero()
        || watch.starts.is_empty()
        || (!watch.caught_up_at.is_zero()
            && watch.done < watch.caught_up_at + due / 10 + tenant.longest_piece)
        || watch.starts.iter().rev().any(|start| pressed(start.at, watch.done - start.done))
}

/// Whether a scheduler could fairly think that the floor needs the foreground's time for `grant`: it is
/// soon due, or over the window or a good part of it the tenant has had less than twice its share, or
/// the gaps that it shares with the other floors cannot be counted on.
pub(super) fn may_need(books: &Books, tenant: &Tenant, grant: &Grant) -> bool {
    let (watch, window, lane) = (&tenant.watch, tenant.terms.window, books.lane_of(tenant));
    let longest_wait = books.of(&lane.foreground).filter_map(|it| it.terms.deadline).max();
    let (Some(floor), Some(longest_wait)) = (tenant.terms.floor, longest_wait) else { return true };
    let lean = |(position, start): (usize, &Start)| {
        let span = if position == 0 { window / 2 } else { Nanos::ZERO }.max(books.now - start.at);
        span >= window / 8 && watch.done - start.done <= (span * floor + longest_piece(tenant)) * 2
    };
    watch.starts.iter().enumerate().any(lean)
        || books.of(&lane.floors).any(|it| !gaps_are_ample(books, lane, it.terms.window))
        || may_be_due(books, tenant, books.now + grant.span + longest_wait)
}

/// Whether a scheduler could fairly think that a floor on `lane` needs the time of a job that is due at `due`.
pub(super) fn may_need_a_job(books: &Books, lane: &Lane, due: Nanos) -> bool {
    books
        .of(&lane.floors)
        .any(|it| may_be_due(books, it, due) || !gaps_are_ample(books, lane, it.terms.window))
}

/// Whether the foreground leaves well over what the floors need in a `window`, even if every tenant's
/// worst comes at once and the longest piece of a floor is lost before each anticipated arrival.
fn gaps_are_ample(books: &Books, lane: &Lane, window: Nanos) -> bool {
    let handovers = books.config.handover * 4;
    let lost_piece = books.of(&lane.floors).map(longest_piece).max().unwrap_or_default() + handovers;
    let taken_by = |it: &Tenant| {
        let job = it.table.whole_job().estimate * it.worst_stretch + handovers;
        match it.terms.rhythm {
            _ if it.pieces == 0 => Nanos::MAX,
            Rhythm::Periodic { period, jitter, .. } => {
                (job + lost_piece + jitter) * ((window / period.0).0 + 2)
            }
            Rhythm::Bounded { burst, gap, largest } => {
                job * largest * ((window / gap.0).0 + 1 + u64::from(burst))
            }
            Rhythm::Random { gap } => job * ((window / gap.0).0 + 2),
            Rhythm::Backlogged => Nanos::MAX,
        }
    };
    let taken: Nanos = books.of(&lane.foreground).map(taken_by).sum();
    let owed: Nanos =
        books.of(&lane.floors).filter_map(|it| it.watch.claim).map(|it| window * it.share).sum();
    let pieces: Nanos = books.of(&lane.background).map(longest_piece).sum();
    taken + owed * CAUTION + pieces * 2 <= window * Ratio::percent(80)
}

pub(super) fn after_step(books: &mut Books, charges: &mut Charges) {
    for index in 0..books.lanes.len() {
        let lane = &books.lanes[index];
        if !lane.touched {
            continue;
        }
        let unfit = !floors_fit(books, lane);
        for id in &lane.floors {
            if let Some(tenant) = books.tenants.get_mut(id) {
                follow(tenant, lane, unfit, (books.now, books.next_grant), charges);
            }
        }
    }
}

/// Moves one tenant's windows on to `now`.
fn follow(
    tenant: &mut Tenant,
    lane: &Lane,
    unfit: bool,
    (now, next_grant): (Nanos, GrantId),
    charges: &mut Charges,
) {
    let Some(due) = due(tenant) else { return };
    let window = tenant.terms.window;
    let waiting = tenant.is_settled() && !tenant.jobs.is_empty();
    let watch = &mut tenant.watch;
    if unfit {
        watch.forfeit(now + Nanos(1));
    }
    if tenant.rests_until.is_some() {
        watch.rested_before = Some(next_grant);
    }
    if watch.rested_before.is_some() {
        watch.forfeit(now);
        watch.rested_before.take_if(|&mut grant| lane.is_past(grant));
    }
    watch.close(now, window, due, lane, next_grant);
    let fresh = std::mem::take(&mut watch.fresh);
    watch.done += fresh;
    if !waiting {
        watch.close(now + Nanos(1), window, due, lane, next_grant);
        watch.starts.clear();
        watch.since_grant = None;
    } else {
        let made_now =
            lane.flights.iter().find(|flight| flight.granted == now).map_or(next_grant, |it| it.id);
        let begins = watch.starts.is_empty() && lane.is_past(*watch.since_grant.get_or_insert(made_now));
        if begins || (!fresh.is_zero() && (1..MOST_WINDOWS).contains(&watch.starts.len())) {
            watch.starts.push_back(Start { at: now, done: watch.done, lost: lane.lost });
        }
    }
    if let Some(shortfall) = watch.shortfall.take_if(|it| lane.is_past(it.after)) {
        judge(tenant, shortfall, lane.lost, charges);
    }
}

/// Grants still in flight are excused what they have outrun their spans by so far.
pub(super) fn at_the_end(books: &mut Books, charges: &mut Charges) {
    for tenant in books.tenants.values_mut() {
        let Some(due) = due(tenant).filter(|_| tenant.watch.rested_before.is_none()) else { continue };
        let lane = &books.lanes[tenant.lane];
        let overrun = lane.flights.front().map(|it| books.now - (lane.free_at.max(it.granted) + it.span));
        tenant.watch.close(books.now + Nanos(1), tenant.terms.window, due, lane, books.next_grant);
        if let Some(shortfall) = tenant.watch.shortfall.take() {
            judge(tenant, shortfall, lane.lost + overrun.unwrap_or_default(), charges);
        }
    }
}

fn judge(tenant: &Tenant, shortfall: Shortfall, lost: Nanos, charges: &mut Charges) {
    let (Shortfall { from, got, excuse, .. }, window) = (shortfall, tenant.terms.window);
    let (due, from) = (due(tenant).unwrap_or_default(), from.as_seconds());
    require!(
        charges,
        Floor,
        tenant,
        lost >= excuse,
        "did {got} of the {due} that it was due in the {window} from {from:.6} s"
    );
}
