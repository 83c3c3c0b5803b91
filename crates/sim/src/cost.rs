//! What a block asks of its SM and of memory, and how long that takes.

use cotenant_core::Math;
use cotenant_scenario::Profile;
use cotenant_scenario::profile::Source;

use crate::physics::{Physics, Reach};

/// Whose warps a scheduler issues first, before age decides: those that stall least keep it longest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Rank {
    /// Single precision that all but never waits for memory.
    Arithmetic,
    /// Loads and stores, with or without single precision.
    Traffic,
    #[default]
    Other,
}

/// The demands of one block. Times are nanoseconds at the full clock.
///
/// `n` such blocks alone on an SM take `serial + max(c, m) + exposed * min(c, m)`, where
/// `c = n * pipe / reach`, rounded off toward `chain`, and `m = max(n * port / reach, wait)`. Memory's stretch adds to `m` and `serial`.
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
    /// The share of its traffic that L2 serves. That comes back sooner, so fewer warps fill the port.
    pub hits: f64,
    /// The least time that its traffic takes on an idle card, however few blocks share the SM.
    pub wait: f64,
    /// The least that each unit of stretch beyond one adds to that.
    pub jam: f64,
    /// Time that overlaps with nothing of its own and takes nothing from other blocks.
    pub serial: f64,
    /// What each unit of stretch beyond one adds to that.
    pub stall: f64,
    /// Whether its port leads to other SMs, so that the stretch adds only `jam` to its traffic.
    pub stays_on_chip: bool,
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
    pub stall: f64,
    pub compute: f64,
    pub memory: f64,
    /// What each unit of stretch beyond one adds to `memory`.
    pub queueing: f64,
    pub exposed: f64,
    pub droop: f64,
}

impl Pace {
    /// The same where cohorts together want `factor` times what the SM's port can carry.
    #[inline]
    pub fn on_shared_port(self, factor: f64) -> Self {
        if factor == 1.0 {
            self
        } else {
            Self {
                memory: self.memory * factor,
                queueing: larger(self.queueing, self.memory * factor),
                ..self
            }
        }
    }

    /// The traffic's time under that stretch.
    #[inline]
    pub fn waiting(&self, stretch: f64) -> f64 {
        self.memory + self.queueing * (stretch - 1.0)
    }

    /// The time at the full clock, when memory takes `stretch` times as long as on an idle card.
    #[inline(always)]
    pub fn time(&self, stretch: f64) -> f64 {
        let memory = self.waiting(stretch);
        let (long, short) =
            if memory > self.compute { (memory, self.compute) } else { (self.compute, memory) };
        self.serial + self.stall * (stretch - 1.0) + long + self.exposed * short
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
    #[inline(always)]
    pub fn pace(&self, physics: &Physics, blocks: u32, warps: u32) -> Pace {
        let (count, warps) = (f64::from(blocks), blocks * warps);
        let busy = count * self.pipe * physics.slowness(self.pipe_reach, warps);
        let compute = if self.chain > 0.0 { soft_max(busy, self.chain) } else { busy };
        let portless = Pace {
            serial: self.serial,
            stall: self.stall,
            compute,
            memory: self.wait,
            queueing: larger(self.wait, self.jam),
            exposed: self.exposed,
            droop: self.droop,
        };
        if self.port == 0.0 {
            return portless;
        }
        let reaching = (f64::from(warps) * (1.0 + self.hits)) as u32;
        let memory = larger(count * self.port * physics.slowness(self.port_reach, reaching), self.wait);
        if self.stays_on_chip {
            return Pace { memory, queueing: self.jam, ..portless };
        }
        // A full SM hides part of the idle latency behind its port, but a queue delays every request alike.
        let sparseness =
            if self.port_reach == Reach::Copy { f64::from(physics.warps) / f64::from(warps) } else { 0.0 };
        Pace {
            memory,
            queueing: larger(larger(memory, self.jam), count * self.port * sparseness),
            ..portless
        }
    }

    /// The same block with `factor` times the work.
    #[inline(always)]
    pub fn scaled(self, factor: f64) -> Self {
        Self {
            pipe: self.pipe * factor,
            port: self.port * factor,
            wait: self.wait * factor,
            jam: self.jam * factor,
            serial: self.serial * factor,
            stall: self.stall * factor,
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
        let start =
            *compute.block_ns * if math == Math::Tensor { *profile.constants.tensor_start } else { 1.0 };
        // Calibration leaves the ramp out of the curve. Anyone else's curve has its own kernel's in it.
        let is_apart = profile.bandwidth.gb_s_by_sms.source() == Source::Measured;
        let ramp = if bytes > 0.0 && is_apart { *profile.constants.block_ramp_ns } else { 0.0 };
        let (from_dram, from_l2) = (bytes * (1.0 - hits), bytes * hits);
        Self {
            pipe: (flops / rate + bytes / 1024.0 * per_kib) * clock + start,
            pipe_reach: math.into(),
            rank: match math {
                Math::Fp32 if bytes * *profile.constants.never_waits_flops_per_byte <= flops => {
                    Rank::Arithmetic
                }
                Math::Fp32 => Rank::Traffic,
                Math::Tensor => Rank::Other,
            },
            port: from_dram / physics.sm_rate + from_l2 / *profile.l2.gb_s_per_sm,
            port_reach: Reach::Copy,
            hits,
            serial: ramp,
            stall: ramp,
            load: from_dram / physics.sm_rate,
            l2_time: bytes / physics.l2_rate,
            energy: flops / rate * watts / f64::from(physics.sms),
            ..Self::default()
        }
    }
}
