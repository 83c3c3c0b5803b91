//! What a block asks of its SM and of memory, and how long that takes.

use cotenant_core::{Bytes, Kernel, Math, Nanos, Ratio};
use cotenant_scenario::Profile;
use cotenant_scenario::profile::Footprint;

use crate::engine::{Offer, stretch_under};
use crate::physics::{Physics, Reach};

/// Below this, a wave is too short for the order in which its blocks end to matter.
const SHORTEST_STAGGERED_WAVE: f64 = 20_000.0;

/// A warp's loads are in flight during its arithmetic, so nearly all of the shorter of the two is hidden.
const EXPOSED: f64 = 0.02;

/// Whose warps a scheduler issues first, before age decides: those that stall least keep it longest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Rank {
    /// Single precision that never waits for memory.
    Arithmetic,
    /// Loads and stores, with or without single precision.
    Traffic,
    #[default]
    Other,
}

/// The demands of one block. Times are nanoseconds at the full clock.
///
/// `n` such blocks alone on an SM take `serial + max(c, m) + exposed * min(c, m)`, where
/// `c = n * pipe / reach`, rounded off toward `chain`, and `m = stretch * max(n * port / reach, wait)`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct BlockCost {
    /// Its time on the SM's execution units, if it had them to itself at their full rate.
    pub pipe: f64,
    /// How many warps it takes to reach that rate.
    pub pipe_reach: Reach,
    pub rank: Rank,
    /// The time of its instructions that each wait for the one before, however empty the SM is.
    pub chain: f64,
    /// Its time on the SM's port to memory, likewise.
    pub port: f64,
    /// How many warps it takes to fill the port.
    pub port_reach: Reach,
    /// The least time that its traffic takes on an idle card, however few blocks share the SM.
    pub wait: f64,
    /// Time that overlaps with nothing of its own and takes nothing from other blocks.
    pub serial: f64,
    /// The part of the shorter of its arithmetic and its traffic that the longer does not hide.
    pub exposed: f64,
    /// Its load on the memory that all SMs share: DRAM bytes over [`Physics::sm_rate`].
    pub load: f64,
    /// Its time in L2 and on the way there, if it had the whole card's rate to itself.
    pub l2_time: f64,
    /// Nanojoules in the SM; watts per SM times the SM's time for each block.
    pub energy: f64,
    /// The share of the full clock that its launch's own draw takes at once, before the power cap acts.
    pub droop: f64,
}

/// The terms of the time that some blocks on one SM take. See [`BlockCost`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Pace {
    pub serial: f64,
    pub compute: f64,
    pub memory: f64,
    pub exposed: f64,

    pub droop: f64,
}

impl Pace {
    /// The time at the full clock, when memory takes `stretch` times as long as on an idle card.
    #[inline]
    pub fn time(&self, stretch: f64) -> f64 {
        let memory = self.memory * stretch;
        let (long, short) =
            if memory > self.compute { (memory, self.compute) } else { (self.compute, memory) };
        self.serial + long + self.exposed * short
    }
}

/// `f64::max` without its care for NaN, which costs several instructions in the engine's inner loops.
#[inline]
pub(crate) fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// `f64::min`, likewise.
#[inline]
pub(crate) fn smaller(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

/// The larger of two times, and up to a fifth more where they are close: queues form before a unit is saturated.
fn soft_max(a: f64, b: f64) -> f64 {
    (a * a * a * a + b * b * b * b).sqrt().sqrt()
}

impl BlockCost {
    /// Whether it moves anything.
    #[inline]
    pub fn uses_memory(&self) -> bool {
        self.load > 0.0 || self.l2_time > 0.0
    }

    /// The pace of `blocks` of `warps` each, alone on an SM.
    #[inline]
    pub fn pace(&self, physics: &Physics, blocks: u32, warps: u32) -> Pace {
        let (count, warps) = (f64::from(blocks), blocks * warps);
        let busy = count * self.pipe * physics.slowness(self.pipe_reach, warps);
        Pace {
            serial: self.serial,
            compute: if self.chain > 0.0 { soft_max(busy, self.chain) } else { busy },
            memory: larger(count * self.port * physics.slowness(self.port_reach, warps), self.wait),
            exposed: self.exposed,

            droop: self.droop,
        }
    }

    /// The same block with `factor` times the work.
    pub fn scaled(self, factor: f64) -> Self {
        Self {
            pipe: self.pipe * factor,
            port: self.port * factor,
            wait: self.wait * factor,
            serial: self.serial * factor,
            load: self.load * factor,
            l2_time: self.l2_time * factor,
            chain: self.chain * factor,
            energy: self.energy * factor,
            ..self
        }
    }

    /// A block that does `flops` and moves `bytes`, of which the share `hits` stays in L2.
    pub fn counted(
        profile: &Profile,
        physics: &Physics,
        flops: f64,
        math: Math,
        bytes: f64,
        hits: f64,
    ) -> Self {
        let (compute, power, math) =
            (&profile.compute, &profile.power, if flops > 0.0 { math } else { Math::Fp32 });
        // The tensor cores' figures are measured at the clock that they allow.
        let (rate, watts, per_kib, clock) = match math {
            Math::Fp32 => (*compute.fp32_gflops_per_sm, *power.fp32_watts, compute.traffic_ns_per_kib.0, 1.0),
            Math::Tensor => (
                *compute.tensor_gflops_per_sm,
                *power.tensor_watts,
                compute.traffic_ns_per_kib.1,
                *compute.tensor_clock,
            ),
        };
        let (from_dram, from_l2) = (bytes * (1.0 - hits), bytes * hits);
        Self {
            pipe: (flops / rate + bytes / 1024.0 * per_kib) * clock + *compute.block_ns,
            pipe_reach: math.into(),
            rank: match math {
                Math::Fp32 if bytes == 0.0 => Rank::Arithmetic,
                Math::Fp32 => Rank::Traffic,
                Math::Tensor => Rank::Other,
            },
            port: from_dram / physics.sm_rate + from_l2 / *profile.l2.gb_s_per_sm,
            port_reach: Reach::Copy,
            exposed: EXPOSED,
            load: from_dram / physics.sm_rate,
            l2_time: bytes / profile.l2.gb_s.max(profile.peak_gb_s()),
            energy: flops / rate * watts / f64::from(physics.sms),
            ..Self::default()
        }
    }
}

/// The share of the traffic over a working set that L2 serves.
pub(crate) fn l2_hits(profile: &Profile, working_set: Bytes, traffic: Bytes) -> f64 {
    if working_set >= traffic || working_set >= *profile.l2.spills {
        return 0.0;
    }
    let beyond = (working_set - *profile.l2.fits).0 as f64;
    1.0 - beyond / ((*profile.l2.spills - *profile.l2.fits).0 as f64).max(1.0)
}

/// A launch, as the engine sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Grid {
    pub blocks: u32,
    pub footprint: Footprint,
    pub cluster: u32,
    pub cooperative: bool,
    pub cost: BlockCost,
    /// What each block goes on to do once `cost` is done.
    pub sequel: Option<BlockCost>,
    /// How many blocks, the last to get through `cost`, end without the sequel.
    pub early: u32,
    /// How many of the blocks on an SM end together. Schedulers favour the oldest warps, so blocks that
    /// are bound by arithmetic end a few at a time; those that wait on memory all move together.
    pub batch: u32,
    /// The stretch that it causes when alone on its SMs.
    pub stretch: f64,
}

impl Grid {
    /// `kernel`'s shape with blocks of that cost, for a tenant on `sms`.
    pub fn new(profile: &Profile, physics: &Physics, kernel: &Kernel, cost: BlockCost, sms: u32) -> Self {
        let occupancy = profile.occupancy(kernel).max(1);
        let mut footprint = Footprint::of(kernel);
        // Registers come from four parts of the SM, so fewer blocks may fit than their sum suggests.
        if footprint.registers.saturating_mul(occupancy + 1) <= *profile.limits.registers
            && profile.occupancy(&Kernel { registers: 1, ..kernel.clone() }) > occupancy
        {
            footprint.registers = *profile.limits.registers / (occupancy + 1) + 1;
        }
        let resident = occupancy.min(kernel.blocks.div_ceil(sms));
        let full = cost.pace(physics, resident, footprint.warps);
        let at_once = f64::from(kernel.blocks.min(resident * sms));
        let offer =
            Offer { load: cost.load * at_once, l2_time: cost.l2_time * at_once, pace: full, least: 0.0 };
        let stretch = if cost.uses_memory() { stretch_under(physics, &[offer], 1.0, 0.0) } else { 1.0 };
        let wave = full.time(stretch);
        let saturates = |&blocks: &u32| {
            let time = cost.pace(physics, blocks, footprint.warps).time(stretch);
            time * f64::from(resident) <= 1.05 * wave * f64::from(blocks)
        };
        let staggered = physics.seniority > 0.5
            && full.compute > full.memory * stretch
            && wave >= SHORTEST_STAGGERED_WAVE;
        let batch = (1..resident).find(saturates).filter(|_| staggered).unwrap_or(occupancy);
        let (cluster, cooperative) = (kernel.cluster.max(1), kernel.cooperative);
        let batch = if cluster > 1 { occupancy } else { batch };
        Self {
            blocks: kernel.blocks,
            footprint,
            cluster,
            cooperative,
            cost,
            sequel: None,
            early: 0,
            batch,
            stretch,
        }
    }

    /// One wave that takes `time` on the whole card: traffic for the share `memory` of it, then arithmetic.
    pub fn wave(
        profile: &Profile,
        physics: &Physics,
        kernel: &Kernel,
        time: Nanos,
        memory: Ratio,
        sms: u32,
    ) -> Self {
        let (blocks, time, memory) = (f64::from(kernel.blocks), time.0 as f64, memory.as_f64().min(1.0));
        let pipe = time * (1.0 - memory) * f64::from(physics.sms) / blocks;
        let energy = pipe * *profile.power.fp32_watts / f64::from(physics.sms);
        let arithmetic = BlockCost { pipe, energy, rank: Rank::Arithmetic, ..BlockCost::default() };
        let bytes = time * memory * physics.bandwidth(physics.sms) / blocks;
        let traffic =
            BlockCost { exposed: 0.0, ..BlockCost::counted(profile, physics, 0.0, Math::Fp32, bytes, 0.0) };
        let at_full = physics.slowness(Reach::Copy, *profile.limits.threads / 32);
        let traffic =
            BlockCost { port: traffic.port / at_full, pipe: traffic.pipe.min(0.9 * traffic.port), ..traffic };
        if memory == 0.0 {
            return Self::new(profile, physics, kernel, arithmetic, sms);
        }
        Self {
            sequel: (memory < 1.0).then_some(arithmetic),
            ..Self::new(profile, physics, kernel, traffic, sms)
        }
    }

    /// Makes it so many of its blocks, each with `factor` times the work.
    #[inline]
    pub fn resize(&mut self, blocks: u32, factor: f64) {
        self.blocks = blocks;
        if factor != 1.0 {
            self.cost = self.cost.scaled(factor);
            if let Some(sequel) = &mut self.sequel {
                *sequel = sequel.scaled(factor);
            }
        }
    }

    pub fn costs(&self) -> impl Iterator<Item = &BlockCost> {
        std::iter::once(&self.cost).chain(&self.sequel)
    }

    /// The mean block's energy, sequel included.
    pub fn energy(&self) -> f64 {
        self.cost.energy + self.sequel.map_or(0.0, |cost| cost.energy * self.sequel_share())
    }

    /// Its load on memory, likewise.
    pub fn load(&self) -> f64 {
        self.cost.load + self.sequel.map_or(0.0, |cost| cost.load * self.sequel_share())
    }

    fn sequel_share(&self) -> f64 {
        1.0 - f64::from(self.early) / f64::from(self.blocks.max(1))
    }
}
