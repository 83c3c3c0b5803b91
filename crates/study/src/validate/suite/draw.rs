//! Random work, partitions and tenants, sized to a card.

use std::ops::Range;
use std::sync::Arc;

use cotenant_core::{
    Action, Bytes, Demand, Kernel, Math, Nanos, Op, Policy, Ratio, Sms, SplitMode, TileSharing, Workload,
};
use cotenant_scenario::{Arrivals, Profile, Spec, TenantSpec};
use rand::Rng;
use rand_chacha::ChaCha8Rng;

/// What limits a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Load {
    Fp32,
    Tensor,
    /// Traffic to DRAM.
    Dram,
    /// Traffic that stays in L2.
    Cached,
    /// Arithmetic and traffic in one kernel.
    Mixed,
    /// Many short kernels of all those kinds, as in a neural network.
    Network,
}

/// The source of one case's parameters. Times are in microseconds.
pub(super) struct Draw {
    pub profile: Arc<Profile>,
    pub rng: ChaCha8Rng,
}

impl Draw {
    pub fn within(&mut self, range: Range<f64>) -> f64 {
        self.rng.random_range(range)
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len() as u32) as usize]
    }

    /// A legal partition of about such a share of the card, and that share.
    pub fn partition(&mut self, mode: SplitMode, share: Range<f64>) -> (Sms, f64) {
        let (rule, all) = (self.profile.split_rule(mode), self.sms());
        let steps = (self.within(share) * all / f64::from(rule.step)).round() as u32;
        let count = (steps * rule.step).max(rule.min);
        (Sms::Count(count), f64::from(count) / all)
    }

    /// A job of about `solo` on the whole card.
    pub fn job(&mut self, load: Load, solo: f64) -> Vec<Op> {
        if load == Load::Network {
            return self.network(solo);
        }
        let waves = self.within(1.0..6.0);
        vec![launch(self.kernel(load, solo, waves), 1)]
    }

    fn network(&mut self, solo: f64) -> Vec<Op> {
        let layers = [Load::Tensor, Load::Dram, Load::Fp32, Load::Cached, Load::Tensor, Load::Mixed];
        let layer = |load| {
            let time = solo / layers.len() as f64;
            let repeat = (time / self.within(20.0..90.0)).ceil();
            let waves = self.within(0.4..3.0);
            launch(self.kernel(load, time / repeat, waves), repeat as u32)
        };
        layers.map(layer).into()
    }

    /// A kernel of about `solo` on the whole card, which it fills so many times.
    pub fn kernel(&mut self, load: Load, solo: f64, waves: f64) -> Kernel {
        let shape = Kernel::plain(1, self.one_of(&[128, 256, 256, 512]), self.demand(load, solo));
        let blocks = waves * self.sms() * f64::from(self.profile.occupancy(&shape));
        Kernel { blocks: (blocks.round() as u32).max(1), ..shape }
    }

    fn demand(&mut self, load: Load, solo: f64) -> Demand {
        let (lesser, cached) = (self.within(0.3..0.9), self.within(0.1..0.6));
        let (arithmetic, traffic) = self.one_of(&[(1.0, lesser), (lesser, 1.0)]);
        let card = &*self.profile;
        // A rate in giga-units a second gives a thousand units a microsecond.
        let total = |rate: f64| rate * solo * 1e3;
        let fp32 = total(*card.compute.fp32_gflops_per_sm * self.sms());
        let tensor = total(*card.compute.tensor_gflops_per_sm * self.sms());
        let dram = total(card.peak_gb_s());
        let (flops, math, bytes) = match load {
            Load::Fp32 => (fp32, Math::Fp32, 0.0),
            Load::Tensor => (tensor, Math::Tensor, 0.0),
            Load::Dram => (0.0, Math::Fp32, dram),
            Load::Cached => (0.0, Math::Fp32, total(*card.l2.gb_s)),
            Load::Mixed | Load::Network => (fp32 * arithmetic, Math::Fp32, dram * traffic),
        };
        let whole_kib = |bytes: f64| Bytes::kib((bytes / 1024.0) as u64);
        let working_set =
            (load == Load::Cached).then(|| whole_kib((card.l2.fits.0 as f64 * cached).min(bytes)));
        Demand::Counted { flops: (flops / 1e6).round() * 1e6, math, bytes: whole_kib(bytes), working_set }
    }

    /// One of these sizes, halved until the card can launch it. A card without clusters keeps the size,
    /// and so refuses the case.
    pub fn cluster(&mut self, sizes: &[u32]) -> u32 {
        let (size, largest) = (self.one_of(sizes), *self.profile.clusters.largest);
        if largest == 1 { size } else { size.min(1 << largest.ilog2()) }
    }

    /// A kernel whose clusters share tiles, with a block or two for each of such a `share` of the SMs.
    pub fn tiles(&mut self, sharing: TileSharing, cluster: u32, share: f64) -> Kernel {
        // Blocks that each load their own tiles need no cluster.
        let is_loose = sharing == TileSharing::Global && *self.profile.clusters.largest == 1;
        let (cluster, kib) = (if is_loose { 1 } else { cluster }, self.one_of(&[8, 16, 32]));
        let tiles = (self.within(1500.0..4000.0) / kib as f64) as u32;
        let demand =
            Demand::Tiles { sharing, tile: Bytes::kib(kib), tiles, reuse: self.one_of(&[1, 2, 4, 8]) };
        let clusters = (self.within(0.8..2.0) * share * self.sms() / f64::from(cluster)).ceil() as u32;
        Kernel {
            cluster,
            non_portable_cluster: cluster > 8,
            ..Kernel::plain(clusters * cluster, 256, demand)
        }
    }

    /// A transfer of about `time` over the host link.
    pub fn transfer(&self, time: f64, to_host: bool) -> Op {
        let bytes = Bytes::kib((*self.profile.host_link.to_card_gb_s * time) as u64);
        Op {
            action: Action::Copy { bytes, to_host, traced_gb_s: None },
            repeat: 1,
            host_gap: Nanos::ZERO,
            sync: None,
        }
    }

    /// A foreground tenant with a job about every `period`. The jitter keeps it from falling into step
    /// with a neighbour, which would make the whole run depend on one phase.
    pub fn requests(&mut self, name: &str, ops: Vec<Op>, period: f64) -> TenantSpec {
        let period = period * self.within(1.0..1.3);
        let arrivals = Arrivals::Every { period: micros(period), jitter: micros(period * 0.3) };
        TenantSpec { arrivals, deadline: Some(micros(period)), ..backlogged(name, ops) }
    }

    pub fn scenario(&mut self, policy: Policy, millis: u64, tenants: Vec<TenantSpec>) -> Spec {
        let spec = Spec::new("", Arc::clone(&self.profile), Nanos::millis(millis), tenants);
        Spec { policy, seed: self.rng.random_range(0..1000), ..spec }
    }

    fn sms(&self) -> f64 {
        f64::from(self.profile.sms().0)
    }
}

pub(super) fn micros(time: f64) -> Nanos {
    Nanos::micros(time as u64)
}

pub(super) fn launch(kernel: Kernel, repeat: u32) -> Op {
    Op { action: Action::Kernel(kernel), repeat, host_gap: Nanos::ZERO, sync: None }
}

/// As `Timed` in a scenario.
pub(super) fn timed(solo: f64, pieces: u32, memory_pct: f64) -> Vec<Op> {
    let action =
        Action::Wave { solo: micros(solo / f64::from(pieces)), memory: Ratio::percent(memory_pct as u64) };
    vec![Op { action, repeat: pieces, host_gap: Nanos::ZERO, sync: None }]
}

pub(super) fn backlogged(name: &str, ops: Vec<Op>) -> TenantSpec {
    TenantSpec::new(name, Arrivals::Backlogged, Arc::new(Workload { ops, traced_on: None }))
}
