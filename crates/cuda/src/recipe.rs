//! A kernel as this backend runs it: a shape, and what each block does.

use cotenant_core::{Bytes, Demand, Kernel, Math, Nanos, SmCount, TileSharing};
use serde::{Deserialize, Serialize};

use crate::driver::{Geometry, Limits};
use crate::kernels::abi::{Arguments, ROUND_BURSTS, WORD};
use crate::kernels::{Entry, LEAST_REGISTERS};

const WARP: u32 = 32;

/// One launch. Amounts are fractional so that they can be scaled, and are rounded at launch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    pub geometry: Geometry,
    pub registers: u32,
    pub effort: Effort,
}

/// What each block does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effort {
    Work(Work),
    Tiles(Tiles),
}

/// Arithmetic and traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Work {
    /// Single-precision steps, of four multiply-adds a thread, after everything else.
    pub tail: f64,
    pub math: Math,
    /// Steps that overlap the traffic. A tensor step is one 16 x 8 x 16 product by each warp.
    pub steps: f64,
    /// Words read and then written.
    pub words: f64,
    /// The distinct words that the whole launch reads, if it goes over them repeatedly.
    pub working_set: Option<u64>,
}

/// Tiles that the blocks of a cluster share.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tiles {
    pub sharing: TileSharing,
    /// Words in one; a multiple of the cluster's size.
    pub words: u32,
    pub count: f64,
    pub reuse: u32,
}

/// How a launch lies in memory.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// The words in the source, and in the target.
    pub words: u32,
    /// Blocks that run at once. Each needs a region to itself, or it would find the others' words in L2.
    pub resident: u32,
}

impl Recipe {
    /// The launch that does what `kernel` demands.
    pub fn of(kernel: &Kernel) -> Self {
        let Kernel { blocks, threads, registers, shared_memory, cluster, cooperative, .. } = *kernel;
        let mut geometry = Geometry { blocks, threads, shared_memory, cluster: cluster.max(1), cooperative };
        let effort = match kernel.demand {
            Demand::Counted { flops, math, bytes, working_set } => {
                Effort::Work(Work::of(&mut geometry, flops, math, bytes, working_set))
            }
            Demand::Traced { flops, math, bytes, .. } => {
                Effort::Work(Work::of(&mut geometry, flops, math, bytes, None))
            }
            Demand::Tiles { sharing, tile, tiles, reuse } => {
                let words = tile.0.div_ceil(WORD).clamp(1, 1 << 24).next_multiple_of(geometry.cluster.into());
                let tiles = Tiles { sharing, words: words as u32, count: tiles.into(), reuse };
                geometry.shared_memory = shared_memory.max(tiles.shared_memory(geometry.cluster));
                Effort::Tiles(tiles)
            }
        };
        Self { geometry, registers, effort }
    }

    /// Plain blocks that each do `work`.
    pub fn plain(blocks: u32, threads: u32, work: Work) -> Self {
        Self {
            geometry: Geometry::plain(blocks, threads),
            registers: LEAST_REGISTERS,
            effort: Effort::Work(work),
        }
    }

    /// Blocks that take every thread slot of `sms` once.
    pub fn wave(limits: &Limits, sms: SmCount, work: Work) -> Self {
        Self::plain(sms.0 * (limits.threads_per_sm / Kernel::WAVE_THREADS), Kernel::WAVE_THREADS, work)
    }

    pub fn entry(&self) -> Entry {
        match self.effort {
            Effort::Work(work) => Entry::work(work.math),
            Effort::Tiles(tiles) => Entry::tiles(tiles.sharing),
        }
    }

    /// The same shape, with each block doing `factor` times as much.
    pub fn scaled(mut self, factor: f64) -> Self {
        match &mut self.effort {
            Effort::Work(work) => {
                work.tail *= factor;
                work.steps *= factor;
                work.words *= factor;
            }
            Effort::Tiles(tiles) => tiles.count *= factor,
        }
        self
    }

    /// The same shape with about one of `parts` of each block's work, and the exact number of such parts.
    pub fn divided(self, parts: f64) -> (Self, f64) {
        let parts = match self.effort {
            Effort::Work(_) => parts.floor().max(1.0),
            // A launch goes through whole tiles, and through enough that its first fetch hardly counts.
            Effort::Tiles(tiles) => (tiles.count / (tiles.count / parts).ceil().max(32.0)).max(1.0),
        };
        (self.scaled(1.0 / parts), parts)
    }

    /// Whether it needs a source and a target.
    pub fn moves_anything(&self) -> bool {
        self.words_read() > 0.0 || matches!(self.effort, Effort::Tiles(_))
    }

    /// The same, with this much arithmetic after the rest.
    pub fn with_tail(mut self, tail: f64) -> Self {
        if let Effort::Work(work) = &mut self.effort {
            work.tail = tail;
        }
        self
    }

    /// The words that a whole launch reads from memory.
    pub fn words_read(&self) -> f64 {
        let blocks = f64::from(self.geometry.blocks);
        match self.effort {
            Effort::Work(work) => blocks * work.words,
            Effort::Tiles(tiles) => {
                blocks / f64::from(self.geometry.cluster) * tiles.count * f64::from(tiles.words)
            }
        }
    }

    /// Bytes read plus written by a whole launch.
    pub fn traffic(&self) -> Bytes {
        let ways = if matches!(self.effort, Effort::Work(_)) { 2 } else { 1 };
        Bytes((self.words_read() * WORD as f64) as u64) * ways
    }

    /// The distinct words that it should go over, if it says.
    pub fn working_set(&self) -> Option<u64> {
        match self.effort {
            Effort::Work(work) => work.working_set,
            Effort::Tiles(_) => None,
        }
    }

    /// A first guess at its time on `sms`, from the card's peak rates. It only steers measurements.
    pub fn guess(&self, limits: &Limits, sms: SmCount) -> Nanos {
        Nanos(self.guess_seconds(limits, sms).mul_add(1e9, 2e3) as u64)
    }

    /// As [`guess`](Self::guess), without the cost of a launch.
    pub fn guess_seconds(&self, limits: &Limits, sms: SmCount) -> f64 {
        let Geometry { blocks, threads, .. } = self.geometry;
        let rows = f64::from(blocks.div_ceil(sms.0.max(1)));
        let warps = rows * f64::from(threads.div_ceil(WARP));
        let step = (warps * f64::from(4 * WARP) / f64::from(limits.lanes())).max(4.0);
        // An SM moves about 48 bytes a cycle, and a warp about 6.
        let moving = |bytes: f64| rows * bytes / (warps * 6.0).min(48.0);
        let (last, cycles) = match self.effort {
            Effort::Work(work) => {
                let each = if work.math == Math::Fp32 { step } else { (warps * 2.0).max(16.0) };
                (work.tail * step, (work.steps * each).max(moving(work.words * 32.0)))
            }
            Effort::Tiles(tiles) => {
                let bytes = f64::from(tiles.words) * WORD as f64 * f64::from(tiles.reuse.max(1));
                (0.0, tiles.count * moving(bytes).max(500.0))
            }
        };
        last / limits.clock + (cycles / limits.clock).max(self.traffic().0 as f64 / limits.peak_bandwidth)
    }

    /// The amounts and the layout for its kernel; the addresses and the first region are left to fill in.
    pub fn arguments(&self, room: Room) -> Arguments {
        let at_once = room.resident.clamp(1, self.geometry.blocks.max(1));
        let arguments = match self.effort {
            Effort::Work(work) => work.arguments(self.geometry.threads, room.words, at_once),
            Effort::Tiles(tiles) => tiles.arguments(room.words, at_once.div_ceil(self.geometry.cluster)),
        };
        Arguments { one: 1.0, cluster: self.geometry.cluster, ..arguments }
    }
}

impl Work {
    pub fn flops_per_step(math: Math, threads: u32) -> f64 {
        f64::from(threads) * if math == Math::Fp32 { 8.0 } else { 4096.0 / 32.0 }
    }

    fn of(geometry: &mut Geometry, flops: f64, math: Math, bytes: Bytes, working_set: Option<Bytes>) -> Self {
        let math = if flops > 0.0 { math } else { Math::Fp32 };
        if math == Math::Tensor {
            // A matrix instruction needs its whole warp, which the block occupies in any case.
            geometry.threads = geometry.threads.saturating_add(WARP - 1) / WARP * WARP;
        }
        let per_step = Self::flops_per_step(math, geometry.threads);
        let blocks = f64::from(geometry.blocks);
        Self {
            tail: 0.0,
            math,
            steps: flops / blocks / per_step,
            words: bytes.0 as f64 / blocks / (2 * WORD) as f64,
            working_set: working_set.map(|bytes| bytes.0 / (2 * WORD)),
        }
    }

    fn arguments(&self, threads: u32, room: u32, at_once: u32) -> Arguments {
        let (full, burst) = (u64::from(threads), if self.math == Math::Fp32 { 16 } else { 8 });
        // A block moves whole cache lines wherever that changes the amount by under 1%.
        let line = if self.words < 400.0 { 1.0 } else { 8.0 };
        let words = (((self.words / line).round() * line) as u64).min(full * u64::from(u32::MAX / 2));
        let moving = words.div_ceil(full);
        let steps = (self.steps.round() as u64).min(ROUND_BURSTS << 31);
        let (bursts, odd_steps) = match self.math {
            Math::Fp32 if moving == 0 && steps < 1 << 30 => (0, steps),
            Math::Fp32 => (steps / burst, steps % burst),
            Math::Tensor => ((steps + burst / 2) / burst, 0),
        };
        let tail = (self.tail.round() as u32).saturating_add(odd_steps as u32);
        let rounds = moving.max(bursts.div_ceil(ROUND_BURSTS));
        let longest = u64::from(room) / full;
        let room = self.working_set.map_or(room.into(), |words| words.min(room.into()));
        let share = room / u64::from(at_once);
        let share = if self.working_set.is_some() { share + full / 2 } else { share };
        // Regions that start on a multiple of 512 bytes copy up to 8% faster, and more evenly.
        let span = words.next_multiple_of(32).min((share / full).min(longest).max(1) * full);
        Arguments {
            regions: room.checked_div(span).unwrap_or(1).max(1) as u32,
            span: span as u32,
            tail,
            rounds: rounds as u32,
            moving: moving as u32,
            words: (words - moving.saturating_sub(1) * full) as u32,
            bursts: bursts.checked_div(rounds).unwrap_or(0) as u32,
            extra: bursts.checked_rem(rounds).map_or(0, |odd| (odd << 32).div_ceil(rounds) as u32),
            expected: tail.wrapping_add((bursts * burst) as u32),
            ..Arguments::default()
        }
    }
}

impl Tiles {
    /// Room for two tiles, or for this block's part of two, and for multicast's two barriers.
    fn shared_memory(&self, cluster: u32) -> Bytes {
        let two = Bytes(2 * WORD * u64::from(self.words));
        match self.sharing {
            TileSharing::Global => two,
            TileSharing::Dsmem => two / cluster.into(),
            TileSharing::Multicast => two + Bytes(16),
        }
    }

    fn arguments(&self, room: u32, clusters_at_once: u32) -> Arguments {
        let rounds = (self.count.round() as u32).max(1);
        let own = (room / self.words / clusters_at_once).clamp(1, rounds);
        Arguments {
            regions: (room / self.words / own).max(1),
            span: self.words,
            rounds,
            words: own,
            bursts: self.reuse,
            expected: rounds.wrapping_mul(self.reuse),
            ..Arguments::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOM: Room = Room { words: 1 << 24, resident: 1056 };

    fn counted(blocks: u32, threads: u32, flops: f64, math: Math, bytes: Bytes) -> Recipe {
        Recipe::of(&Kernel::plain(blocks, threads, Demand::Counted { flops, math, bytes, working_set: None }))
    }

    #[test]
    fn arguments_add_up_to_the_demand() {
        for (blocks, threads) in [(1, 32), (160, 256), (1056, 100), (9000, 1024)] {
            for (flops, mib) in [(6.5e10, 0), (0.0, 512), (6.5e10, 512), (3e13, 64), (1e10, 40_000)] {
                let recipe = counted(blocks, threads, flops, Math::Fp32, Bytes::mib(mib));
                let found = recipe.arguments(ROOM);
                let bursts = u64::from(found.rounds) * u64::from(found.bursts)
                    + ((u64::from(found.rounds) * u64::from(found.extra)) >> 32);
                let steps = u64::from(found.tail) + 16 * bursts;
                let words =
                    u64::from(found.moving.saturating_sub(1)) * u64::from(threads) + u64::from(found.words);
                let close = |found: u64, due: f64| (found as f64 - due).abs() <= due * 0.01;
                assert!(close(steps * 8 * u64::from(blocks * threads), flops), "{recipe:?} {found:?}");
                assert!(
                    close(words * 32 * u64::from(blocks), Bytes::mib(mib).0 as f64),
                    "{recipe:?} {found:?}"
                );
                assert_eq!(found.expected, steps as u32);
                assert!(u64::from(found.bursts) <= ROUND_BURSTS && found.moving <= found.rounds);
                assert!(found.regions * found.span <= ROOM.words && found.words <= found.span);
            }
        }
    }

    #[test]
    fn resident_blocks_never_share_a_region() {
        let found = counted(1056, 256, 0.0, Math::Fp32, Bytes::gib(64)).arguments(ROOM);
        assert!(found.regions >= 1056);
    }

    #[test]
    fn a_working_set_bounds_the_words_touched() {
        let (bytes, working_set) = (Bytes::gib(1), Some(Bytes::mib(16)));
        let demand = Demand::Counted { flops: 0.0, math: Math::Fp32, bytes, working_set };
        let found = Recipe::of(&Kernel::plain(1056, 256, demand)).arguments(ROOM);
        assert_eq!(Bytes(u64::from(found.regions * found.span) * 2 * WORD), Bytes::mib(16));
    }

    #[test]
    fn one_block_stays_within_a_working_set_that_fills_the_room() {
        let (bytes, working_set) = (Bytes::gib(4), Some(Bytes::gib(1)));
        let demand = Demand::Counted { flops: 0.0, math: Math::Fp32, bytes, working_set };
        for threads in 1..=1024 {
            let found = Recipe::of(&Kernel::plain(1, threads, demand.clone())).arguments(ROOM);
            assert!(found.regions * found.span <= ROOM.words, "{found:?}");
        }
    }

    #[test]
    fn tensor_blocks_have_whole_warps() {
        assert_eq!(counted(1, 100, 1e9, Math::Tensor, Bytes::ZERO).geometry.threads, 128);
    }
}
