//! What is kept of one run of a case, on either side.

use cotenant_core::{Event, Gpu, GpuError, Nanos, Observer, PieceRun, Step};
use cotenant_report::Tally;
use serde::{Deserialize, Serialize};

use crate::run::Run;

/// One tenant's figures in one run. Published results have only some of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Reading {
    pub tenant: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sms: Option<u32>,
    /// One job alone on the whole card.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub solo_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mean_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub p99_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress_pct: Option<f64>,
}

/// Runs a prepared case once.
pub(super) fn take(run: Run, gpu: &mut dyn Gpu) -> Result<Vec<Reading>, GpuError> {
    let solos: Vec<_> = run.terms().iter().map(|terms| PieceRun::joined(&terms.pieces).worth).collect();
    let mut observers = (Tally::new(run.header()), Finishes(vec![Pace::default(); solos.len()]));
    let ending = run.drive(gpu, &mut observers)?;
    let (tally, Finishes(paces)) = observers;
    let tenants = tally.finish(&ending).tenants.into_iter().zip(solos).zip(paces);
    let readings = tenants.map(|((tenant, solo), pace)| Reading {
        tenant: tenant.name,
        sms: Some(tenant.granted_sms),
        solo_ms: Some(solo.as_millis()),
        mean_ms: tenant.latency_ms.mean,
        p99_ms: tenant.latency_ms.p99,
        progress_pct: tenant
            .progress_pct
            .map(|pct| (pct / pace.share_counted(ending.at) * 1e4).round() / 1e4),
    });
    Ok(readings.collect())
}

/// When a tenant's grants ended.
#[derive(Clone, Copy, Default)]
struct Pace {
    last: Nanos,
    longest_gap: Nanos,
}

impl Pace {
    /// Work counts when its grant ends, so the grant in flight at the end of a short run would be a
    /// rounding error of several percent. Its time is left out.
    fn share_counted(self, end: Nanos) -> f64 {
        let in_flight = (end - self.last).min(self.longest_gap);
        (end - in_flight).0.max(1) as f64 / end.0.max(1) as f64
    }
}

struct Finishes(Vec<Pace>);

impl Observer for Finishes {
    fn step(&mut self, step: &Step) {
        for event in &step.events {
            if let Event::Finished { tenant, .. } = event {
                let pace = &mut self.0[tenant.index()];
                *pace = Pace { last: step.at, longest_gap: pace.longest_gap.max(step.at - pace.last) };
            }
        }
    }
}
