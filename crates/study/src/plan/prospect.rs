//! The most that a partition could give, from its tenants' times alone. That costs no run.

use std::collections::BTreeMap;

use cotenant_core::{PieceRun, Ratio};
use cotenant_scenario::Spec;

use super::judge::Judge;
use super::way::Way;
use crate::run::Run;

pub(super) struct Prospect {
    pub way: Way,
    /// The longest job alone on its SMs, as a share of its deadline.
    pub tightness: f64,
    /// The backgrounds' progress if nothing slowed them, in percent.
    pub progress: f64,
}

impl Prospect {
    /// Nothing if the card cannot run `way`.
    pub fn of(spec: &Spec, way: Way, judge: &Judge) -> Option<Self> {
        let applied = way.applied_to(spec);
        let (run, _) = Run::simulated_with(&applied, judge.memo).ok()?;
        let (mut tightness, mut lanes) = (0.0, BTreeMap::new());
        for (tenant, terms) in spec.tenants.iter().zip(run.terms()) {
            let job = PieceRun::joined(&terms.pieces);
            let time = job.estimate / tenant.estimate_factor;
            match tenant.deadline {
                Some(deadline) if tenant.llm.is_none() => {
                    tightness = Ratio::of(time, deadline).as_f64().max(tightness)
                }
                Some(_) => {}
                None => {
                    let best: &mut f64 = lanes.entry(terms.lane).or_default();
                    *best = best.max(100.0 * Ratio::of(job.worth, time).as_f64());
                }
            }
        }
        Some(Self { way, tightness, progress: lanes.values().sum() })
    }
}
