//! What a block asks of its SM and of memory, and how long that takes.

use cotenant_core::{Bytes, Kernel, Math, Nanos, Ratio};
use cotenant_scenario::Profile;
use cotenant_scenario::profile::Footprint;

use crate::physics::{Physics, Reach};

/// Below this, a wave is too short for the order in which its blocks end to matter.
const SHORTEST_STAGGERED_WAVE: f64 = 20_000.0;

/// The demands of one block. Times are nanoseconds at the full clock.
///
/// `n` such blocks alone on an SM take `serial + max(c, m) + exposed * min(c, m)`, where
/// `c = n * pipe / reach` and `m = stretch * max(n * port / reach, wait)`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct BlockCost {
    /// Its time on the SM's execution units, if it had them to itself at their full rate.
    pub pipe: f64,
    /// How many warps it takes to reach that rate.
    pub pipe_reach: Reach,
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
    /// Nanojoules in the SM; watts per SM times the SM's time for each block.
    pub energy: f64,
}

/// The terms of the time that some blocks on one SM take. See [`BlockCost`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Pace {
    pub serial: f64,
    pub compute: f64,
    pub memory: f64,
    pub exposed: f64,
    /// What their share of the execution units allows, where other kernels are on the SM.
    pub least: f64,
}

impl Pace {
    /// The time at the full clock, when memory takes `stretch` times as long as on an idle card.
    #[inline]
    pub fn time(&self, stretch: f64) -> f64 {
        let memory = self.memory * stretch;
        let (long, short) =
            if memory > self.compute { (memory, self.compute) } else { (self.compute, memory) };
        larger(self.least, self.serial + long + self.exposed * short)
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

impl BlockCost {
    /// The pace of `blocks` of `warps` each, alone on an SM.
    #[inline]
    pub fn pace(&self, physics: &Physics, blocks: u32, warps: u32) -> Pace {
        let (count, warps) = (f64::from(blocks), blocks * warps);
        Pace {
            serial: self.serial,
            compute: count * self.pipe * physics.slowness(self.pipe_reach, warps),
            memory: larger(count * self.port * physics.slowness(self.port_reach, warps), self.wait),
            exposed: self.exposed,
            least: 0.0,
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
        let (rate, watts) = match math {
            Math::Fp32 => (*profile.compute.fp32_gflops_per_sm, *profile.power.fp32_watts),
            Math::Tensor => (*profile.compute.tensor_gflops_per_sm, *profile.power.tensor_watts),
        };
        let (from_dram, from_l2) = (bytes * (1.0 - hits), bytes * hits);
        Self {
            pipe: flops / rate + *profile.compute.block_ns,
            pipe_reach: math.into(),
            port: from_dram / physics.sm_rate + from_l2 / *profile.l2.gb_s_per_sm,
            port_reach: Reach::Copy,
            exposed: 1.0 - *profile.compute.overlap,
            load: (from_dram + from_l2 * profile.peak_gb_s() / *profile.l2.gb_s) / physics.sm_rate,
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
        let load = cost.load * f64::from(kernel.blocks.min(resident * sms));
        let stretch = if load > 0.0 {
            crate::engine::stretch_under(physics, [(load, full)].into_iter(), 1.0, 0.0)
        } else {
            1.0
        };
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
        Self { blocks: kernel.blocks, footprint, cluster, cooperative, cost, sequel: None, batch, stretch }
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
        let arithmetic = BlockCost { pipe, energy, ..BlockCost::default() };
        let load = time * memory * physics.bandwidth(physics.sms) / physics.sm_rate / blocks;
        let at_full = physics.slowness(Reach::Copy, *profile.limits.threads / 32);
        let traffic =
            BlockCost { port: load / at_full, port_reach: Reach::Copy, load, ..BlockCost::default() };
        if memory == 0.0 {
            return Self::new(profile, physics, kernel, arithmetic, sms);
        }
        Self {
            sequel: (memory < 1.0).then_some(arithmetic),
            ..Self::new(profile, physics, kernel, traffic, sms)
        }
    }

    /// So many of its blocks, each with `factor` times the work.
    #[inline]
    pub fn part(&self, blocks: u32, factor: f64) -> Self {
        if factor == 1.0 {
            return Self { blocks, ..*self };
        }
        Self {
            blocks,
            cost: self.cost.scaled(factor),
            sequel: self.sequel.map(|cost| cost.scaled(factor)),
            ..*self
        }
    }

    /// One block's energy, sequel included.
    pub fn energy(&self) -> f64 {
        self.cost.energy + self.sequel.map_or(0.0, |cost| cost.energy)
    }
}
