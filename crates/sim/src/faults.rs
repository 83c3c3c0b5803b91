//! Which grants, loads and releases the scenario's faults strike.

use std::ops::Range;

use cotenant_core::{Nanos, Ratio};
use cotenant_scenario::{Fault, FaultKind, stream};
use rand::Rng;
use rand_chacha::ChaCha8Rng;

/// Spans in which a host does nothing, in order and apart.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stalls(Vec<Range<Nanos>>);

impl Stalls {
    pub fn new(mut spans: Vec<Range<Nanos>>) -> Self {
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|later, earlier| {
            let joins = later.start <= earlier.end;
            if joins {
                earlier.end = earlier.end.max(later.end);
            }
            joins
        });
        Self(spans)
    }

    /// The first instant from `at` on that is in no stall.
    #[inline(always)]
    pub fn clear_at(&self, at: Nanos) -> Nanos {
        if self.0.is_empty() {
            return at;
        }
        self.ending_after(at).filter(|span| span.start <= at).map_or(at, |span| span.end)
    }

    /// The start of the first stall that ends after `at`.
    #[inline]
    pub fn next_start(&self, at: Nanos) -> Nanos {
        self.ending_after(at).map_or(Nanos::MAX, |span| span.start)
    }

    #[inline]
    fn ending_after(&self, at: Nanos) -> Option<&Range<Nanos>> {
        self.0.get(self.0.partition_point(|span| span.end <= at))
    }
}

/// Those of `faults` that happen once for their whole span and whose draw comes up.
pub(crate) fn happening(faults: &[Fault], seed: u64) -> Vec<Fault> {
    let mut dice = stream(seed, "", "faults of a span");
    let once = |fault: &&Fault| {
        matches!(fault.kind, FaultKind::HostStall | FaultKind::Crash | FaultKind::Outsider(_))
    };
    faults.iter().filter(once).filter(|fault| comes_up(&mut dice, fault.chance)).cloned().collect()
}

fn comes_up(dice: &mut ChaCha8Rng, chance: Ratio) -> bool {
    dice.random_range(0..Ratio::ONE.0) < chance.0
}

/// The faults that may strike each grant, load and release of one tenant.
#[derive(Clone, Debug)]
pub(crate) struct Hazards {
    faults: Vec<Fault>,
    /// Loads and releases draw apart from grants, so that the policy does not change which of them fail.
    for_grants: ChaCha8Rng,
    for_memory: ChaCha8Rng,
}

impl Hazards {
    /// Nothing, if no fault names this tenant.
    pub fn of(faults: &[Fault], seed: u64, tenant: usize, name: &str) -> Option<Box<Self>> {
        let faults: Vec<_> =
            faults.iter().filter(|fault| fault.tenant.is_none_or(|only| only == tenant)).cloned().collect();
        (!faults.is_empty()).then(|| {
            let (for_grants, for_memory) =
                (stream(seed, name, "grant faults"), stream(seed, name, "memory faults"));
            Box::new(Self { faults, for_grants, for_memory })
        })
    }

    /// How many times as long a grant's kernels take, or nothing if it fails to launch.
    pub fn grant(&mut self, now: Nanos) -> Option<f64> {
        let (mut factor, mut fails) = (1.0, false);
        for fault in under_way(&self.faults, now) {
            match fault.kind {
                FaultKind::SlowKernels(by) if comes_up(&mut self.for_grants, fault.chance) => {
                    factor *= by.as_f64()
                }
                FaultKind::FailedLaunches => fails |= comes_up(&mut self.for_grants, fault.chance),
                _ => {}
            }
        }
        (!fails).then_some(factor)
    }

    pub fn load_fails(&mut self, now: Nanos) -> bool {
        let failures =
            under_way(&self.faults, now).filter(|fault| fault.kind == FaultKind::FailedAllocations);
        failures.map(|fault| fault.chance).any(|chance| comes_up(&mut self.for_memory, chance))
    }

    /// How late a release is, and whether it fails.
    pub fn release(&mut self, now: Nanos) -> (Nanos, bool) {
        let (mut delay, mut fails) = (Nanos::ZERO, false);
        for fault in under_way(&self.faults, now) {
            match fault.kind {
                FaultKind::LateReleases(by) if comes_up(&mut self.for_memory, fault.chance) => delay += by,
                FaultKind::FailedReleases => fails |= comes_up(&mut self.for_memory, fault.chance),
                _ => {}
            }
        }
        (delay, fails)
    }
}

fn under_way(faults: &[Fault], now: Nanos) -> impl Iterator<Item = &Fault> {
    faults.iter().filter(move |fault| (fault.from..fault.until).contains(&now))
}
