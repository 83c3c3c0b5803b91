//! How briskly each floor is served ahead of other background.

use super::demand::Line;
use super::planner::{Admitted, Planner};
use super::supply::Supply;
use super::{Keeping, LanePlan};
use crate::{Nanos, Ratio};

/// The part of a window in which a floor aims to have its quota when gaps and slack may fall short.
pub(super) const UNSURE_PACE: Ratio = Ratio::percent(70);
/// The same while the foreground's jobs are rationed.
const RATIONED_PACE: Ratio = Ratio::percent(90);
/// The same where slack comes steadily or no deadline is at stake, so that nothing is gained by being early.
const STEADY_PACE: Ratio = Ratio::percent(97);

/// A lane's floors, and what they can count on.
pub(super) struct Pacing<'a> {
    pub planner: &'a Planner<'a>,
    pub plan: &'a LanePlan,
    pub keeping: Keeping,
    pub supply: &'a Supply,
    pub floors: &'a [Admitted],
}

impl Pacing<'_> {
    /// The span over which the floor's pace is to deliver its quota, and how much of that it may be ahead.
    pub fn of(&self, floor: &Admitted) -> (Nanos, Nanos) {
        let (horizon, room, shared) = (floor.horizon, self.supply.room(floor), self.planner.is_shared());
        // A turn puts a floor ahead of its pace. If that were forgotten, other background would pay for it.
        let lead = |turn: Nanos| (turn * Ratio::of(horizon, floor.asked)).min(horizon / 4);
        let slice_lead = if shared { lead(self.plan.long) } else { Nanos::ZERO };
        let stint_lead = lead(self.plan.stint).min(horizon / 20);
        let steady = self.planner.foreground.iter().all(|load| load.backlogged);
        match self.keeping {
            // What a shed job leaves must go to the floors.
            _ if self.plan.rations => (horizon * RATIONED_PACE, stint_lead),
            keeping if steady && (shared || keeping == Keeping::Force) => (horizon * STEADY_PACE, slice_lead),
            // Any brisker, and one floor would take time that another needs.
            Keeping::Force if shared && self.need() > UNSURE_PACE => {
                (horizon * self.need().min(RATIONED_PACE), stint_lead)
            }
            // No pace is sure to be enough, so a brisk one is kept and force does the rest.
            Keeping::Force => (room.max(horizon * UNSURE_PACE), horizon / 20),
            _ => (room, self.supply.drought.max(slice_lead).min(room * self.supply.spare(self.floors) / 2)),
        }
    }

    /// The part of all that the foreground leaves which the floors need.
    fn need(&self) -> Ratio {
        let left =
            self.planner.foreground.iter().map(|load| &load.stream).fold(Line::FLAT, Line::with).left();
        Ratio::of(Nanos(self.supply.floors_total.0), Nanos(left.0.max(1)))
    }
}
