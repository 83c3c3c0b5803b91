//! What the foreground leaves to the floors.

use super::demand::Line;
use super::planner::{Admitted, Planner};
use super::{LanePlan, MARKS_PER_HORIZON, Service, Stream};
use crate::{Nanos, Ratio};

/// The time that floors can count on: in any span, `share * (span - drought)`.
pub(super) struct Supply {
    pub share: Ratio,
    pub drought: Nanos,
    /// How long other background can keep a floor waiting.
    blocking: Nanos,
    /// The longest slice. An account that is coarser than that can be so much behind.
    slice: Nanos,
    pub floors_total: Ratio,
    pub taken: Vec<Stream>,
}

impl Supply {
    /// The supply if `waste` is lost before each anticipated arrival, and its jitter too if the card `holds`.
    pub fn new(planner: &Planner, plan: &LanePlan, floors: &[Admitted], waste: Nanos, holds: bool) -> Self {
        let wasted = planner.pulses().map(|load| Stream {
            cost: waste + if holds { load.stream.jitter } else { Nanos::ZERO },
            ..load.stream
        });
        let taken: Vec<_> = planner.foreground.iter().map(|load| load.stream).chain(wasted).collect();
        let line = taken.iter().fold(Line::FLAT, Line::with);
        let floorless = planner.background().filter(|load| !load.has_floor());
        let floorless =
            floorless.map(|load| load.longest.max(plan.long) + plan.long).max().unwrap_or_default();
        let rivals: Nanos = floors.iter().map(|floor| plan.longest_turn(floor.longest) + plan.long).sum();
        Self {
            share: line.left(),
            drought: line.burst / line.left(),
            blocking: floorless + if floors.len() > 1 { rivals } else { Nanos::ZERO },
            slice: plan.long,
            floors_total: Ratio(floors.iter().map(|floor| floor.share.0).sum()),
            taken,
        }
    }

    /// See [`FloorPlan::dilation`](super::FloorPlan::dilation).
    pub fn dilation(&self, floor: &Admitted) -> Ratio {
        Ratio::of(Nanos(self.floors_total.0), Nanos(floor.share.0))
    }

    /// The span over which the floor's pace must deliver its quota.
    pub fn room(&self, floor: &Admitted) -> Nanos {
        // Among several floors, a latest start comes early by the others' turns within one piece.
        let early = floor.longest * self.dilation(floor) - floor.longest;
        let unseen = floor.horizon / MARKS_PER_HORIZON - self.slice;
        floor.horizon - self.drought - self.blocking / self.share - early - unseen
    }

    fn needed(&self, floors: &[Admitted]) -> Ratio {
        let shares = floors.iter().map(|it| Ratio::of(it.floor.quota * it.stretch, self.room(it)).0);
        Ratio(shares.fold(0, u64::saturating_add))
    }

    /// The floor's part of the supply, if all of it goes to the floors.
    pub fn service(&self, floor: &Admitted, floors: &[Admitted]) -> Service {
        let room = self.room(floor);
        Service { rate: Ratio::of(room - room * self.spare(floors), floor.floor.quota), within: room }
    }

    pub fn suffices(&self, floors: &[Admitted]) -> bool {
        self.needed(floors) <= self.share
    }

    /// The part of the supply that the floors do not need.
    pub fn spare(&self, floors: &[Admitted]) -> Ratio {
        let unneeded = Nanos(self.share.0) - Nanos(self.needed(floors).0);
        Ratio::of(unneeded, Nanos(self.share.0.max(1)))
    }
}
