//! The floor holds in every sliding window, and takes little more than it asks from a foreground that wants the time.
//!
//! Work counts when the host sees it finish, so the worst windows start at a finish. A window is excused as much as
//! its lane lost meanwhile, and that is known only once the grants in flight at its end have ended.

use std::collections::VecDeque;

use cotenant_core::{Nanos, Ratio};

use super::scene::{LONG_SLICE, Scene};
use crate::invariants::tenant::{Activity, Tenant};
use crate::invariants::violation::{Violations, require};

/// Of the windows that start within this part of a window, only the first is judged.
const FINENESS: u64 = 4096;
/// The share of a lane that floors together may need and still be said to fit, with the changes of tenant.
const FULL: Ratio = Ratio::percent(85);
/// What a floor may take from a foreground, as a share of what it needs.
const LITTLE_MORE: Ratio = Ratio::percent(120);

/// A moment, with the tenant's work and its lane's lost time until then.
#[derive(Clone, Copy, Debug, Default)]
struct Mark {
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
    /// It is judged when every grant made by then has ended.
    after: Nanos,
}

#[derive(Debug, Default)]
pub(super) struct Account {
    /// Windows that start earlier are not judged, since the floor could not be owed or kept throughout them.
    owed_from: Option<Nanos>,
    starts: VecDeque<Mark>,
    shortfall: Option<Shortfall>,
    /// Another floor makes up for lost time throughout its window, at this one's cost. These two marks are a window of
    /// the others' apart, and the first is at least that old.
    earlier: [Mark; 2],
    /// How long it has run since that mark on grants that were made while a foreground waited.
    taken: (Mark, Nanos),
}

impl Account {
    pub(super) fn enter(
        &mut self,
        tenant: &Tenant,
        activity: Activity,
        scene: &Scene,
        violations: &mut Violations,
    ) {
        let mark = Mark { at: scene.time.start, done: tenant.done, lost: scene.lost - scene.stall };
        if self.shortfall.is_some_and(|it| it.after < scene.oldest_grant) {
            self.judge_shortfall(tenant, scene.lost, violations);
        }
        match scene.windows.besides(tenant.id) {
            Nanos::ZERO => self.earlier = [mark; 2],
            window if self.earlier[1].at + window <= mark.at => self.earlier = [self.earlier[1], mark],
            _ => {}
        }
        let fits = scene.window * scene.floors + scene.floor_pieces * 2 <= scene.window * FULL;
        if !fits || tenant.rests_until > mark.at {
            self.shortfall = None;
        }
        if fits && tenant.is_settled() && activity != Activity::None && tenant.rests_until <= mark.at {
            self.follow_windows(tenant, mark, scene);
        } else {
            self.starts.clear();
            self.owed_from = None;
        }

        let is_contested = tenant.flights.front().is_some_and(|flight| flight.granted >= scene.held_since);
        if !fits {
            self.taken = (mark, Nanos::ZERO);
        } else if activity == Activity::Kernels && is_contested {
            self.taken.1 += scene.length();
        }
        if mark.at - self.taken.0.at >= (tenant.terms.window * 2).max(Nanos::seconds(1)) {
            self.judge_taken(tenant, mark, scene, violations);
        }
    }

    fn follow_windows(&mut self, tenant: &Tenant, mark: Mark, scene: &Scene) {
        let window = tenant.terms.window;
        // Grants that were made before it had work could not allow for its floor.
        let owed_from = *self.owed_from.get_or_insert(mark.at);
        let is_next = |last: &Mark| last.done < mark.done && last.at + window / FINENESS <= mark.at;
        if self.starts.back().map_or(scene.oldest_grant >= owed_from, is_next) {
            self.starts.push_back(Mark { lost: self.earlier[0].lost, ..mark });
        }
        while let Some(start) =
            self.starts.front().copied().filter(|start| start.at + window < scene.time.end)
        {
            self.starts.pop_front();
            let got = mark.done - start.done;
            let short = window * tenant.terms.floor.unwrap_or(Ratio::ZERO) - got;
            // A delay past any margin that is kept can push a whole piece out of the window.
            let excuse =
                start.lost + (short - tenant.lengths.piece.max(LONG_SLICE)).max(window / 200).min(short);
            if !short.is_zero() && self.shortfall.is_none_or(|it| excuse > it.excuse) {
                self.shortfall = Some(Shortfall { from: start.at, got, excuse, after: mark.at });
            }
        }
    }

    pub(super) fn judge_shortfall(&mut self, tenant: &Tenant, lost: Nanos, violations: &mut Violations) {
        let Some(Shortfall { from, got, excuse, .. }) = self.shortfall.take() else { return };
        let (window, from) = (tenant.terms.window, from.as_seconds());
        let due = window * tenant.terms.floor.unwrap_or(Ratio::ZERO);
        require!(
            violations,
            Floor,
            tenant,
            lost >= excuse,
            "did {got} of the {due} that it was due in the {window} from {from:.6} s"
        );
    }

    fn judge_taken(&mut self, tenant: &Tenant, mark: Mark, scene: &Scene, violations: &mut Violations) {
        let ((since, taken), window) =
            (std::mem::replace(&mut self.taken, (mark, Nanos::ZERO)), tenant.terms.window);
        let (passed, pieces) =
            (mark.at - since.at, scene.floor_pieces + scene.foreground_piece.max(scene.background_piece));
        let each = window * tenant.lengths.share * LITTLE_MORE
            + window / 50
            + scene.blocking(pieces)
            + scene.handover * 40;
        // One window's work may come at each end of the time.
        let allowed = each * Ratio::of(passed + window, window) + (mark.lost - since.lost) * 2;
        require!(
            violations,
            Floor,
            tenant,
            taken <= allowed,
            "took {taken} of {passed} from a waiting foreground, far more than its floor needs"
        );
    }
}
