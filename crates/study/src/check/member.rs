//! One tenant, as `check` sees it.

use std::rc::Rc;

use cotenant_core::analysis::{Load, Shape};
use cotenant_core::{Action, Config, Nanos, Op, PieceRun, Ratio, Rhythm, Terms, Uses};
use cotenant_report::wording::list;
use cotenant_scenario::TenantSpec;

use crate::run::rhythm;

/// Work is taken to last this much longer than it is timed, to cover what the scheduler adds to its own estimates.
const MARGIN: Ratio = Ratio(1_015_000);

/// One tenant, with what its surroundings can do to it.
#[derive(Clone, Debug)]
pub(super) struct Member {
    pub index: usize,
    pub terms: Terms,
    /// As the scenario has it, and the scenario's duration.
    pub written: Rc<TenantSpec>,
    pub duration: Nanos,
    /// The most that other tenants, or being cut, can slow it, and which of those in words.
    pub slowdown: Ratio,
    pub hindrance: &'static str,
    /// The part of the card that it keeps from kernels of its own process, while its own run.
    pub width: Ratio,
    /// When it joins, when it leaves, and when it has certainly finished its last work and gone.
    pub joins: Nanos,
    pub leaves: Nanos,
    pub gone: Nanos,
    /// How long its first job may wait for its memory, and whether that is for another tenant to leave.
    pub late: Nanos,
    pub waits_for_room: bool,
}

impl Member {
    pub fn load(&self, config: &Config) -> Load {
        Load::new(&self.terms, &Shape::of(&self.terms.pieces), self.slowdown * MARGIN, config)
    }

    pub fn name(&self) -> &str {
        &self.terms.name
    }

    /// The size of its largest job.
    pub fn size(&self) -> Ratio {
        if let Rhythm::Bounded { largest, .. } = self.terms.rhythm { largest } else { Ratio::ONE }
    }

    /// The estimate for its largest job.
    pub fn job(&self) -> Nanos {
        Shape::of(&self.terms.pieces).job * self.size()
    }

    /// The estimate for that job's longest piece.
    pub fn longest(&self) -> Nanos {
        Shape::of(&self.terms.pieces).longest * self.size()
    }

    /// The pieces that hold that part of the card.
    pub fn pieces(&self, uses: impl Fn(Uses) -> bool) -> impl Iterator<Item = &PieceRun> {
        self.terms.pieces.iter().filter(move |run| uses(run.uses))
    }

    /// How often a job can leave the SMs to others, and have to get them back.
    pub fn entries(&self) -> u64 {
        let leaves = |op: &&Op| {
            !op.host_gap.is_zero() || op.sync.is_some() || matches!(op.action, Action::Copy { .. })
        };
        self.written.work.ops.iter().filter(leaves).map(|op| u64::from(op.repeat)).sum::<u64>() + 1
    }

    /// Whether nothing limits how closely its jobs follow each other.
    pub fn is_unbounded(&self) -> bool {
        matches!(self.terms.rhythm, Rhythm::Random { .. })
    }

    /// The bound on its arrivals, and how long it stays after it leaves, follow from its deadline.
    pub fn postpone_deadline(&mut self, deadline: Nanos) {
        let later = deadline - self.terms.deadline.replace(deadline).unwrap_or_default();
        self.terms.rhythm = rhythm(&self.written, deadline, self.duration);
        if self.gone > self.leaves {
            self.gone += later;
        }
    }

    pub fn set_window(&mut self, window: Nanos) {
        (self.terms.window, self.terms.rhythm) = (window, rhythm(&self.written, window, self.duration));
    }
}

pub(super) fn is_kernel(uses: Uses) -> bool {
    matches!(uses, Uses::AllSms | Uses::SomeSms { .. })
}

/// Names in quotes, as in `"a", "b" and "c"`; a long list is cut short.
pub(super) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    list(&names.into_iter().map(|name| format!("{name:?}")).collect::<Vec<_>>(), 6)
}

/// A share as a percentage with at most one decimal.
pub(super) fn percent(share: Ratio) -> String {
    format!("{}%", (share.as_f64() * 1e3).round() / 10.0)
}
