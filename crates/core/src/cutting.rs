//! How a job's pieces map to launches. Every backend cuts by this one rule.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Action, Bytes, Cut, Demand, Kernel, Op, PieceRun, Ratio, SmCount, Uses, Workload};

/// A workload cut into numbered pieces.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PieceMap {
    whole: bool,
    ops: Vec<CutOp>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct CutOp {
    first_piece: u64,
    repeat: u32,
    /// Pieces in one launch.
    parts: u32,
    blocks_per_part: u32,
    blocks: u32,
    /// What one piece holds.
    uses: Uses,
}

impl CutOp {
    fn end(&self) -> u64 {
        self.first_piece + u64::from(self.repeat) * u64::from(self.parts)
    }
}

/// Launches of one operation that a backend makes for a grant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    /// The position of the operation in [`Workload::ops`].
    pub op: usize,
    /// How many times in a row.
    pub repeat: u32,
    /// The blocks to run, if not all of them.
    pub blocks: Option<Range<u32>>,
}

impl PieceMap {
    /// Cuts `workload` for a tenant that runs on `sms`. A block range is the fewest whole clusters
    /// that keep every SM busy, since a smaller one would end no sooner. No cluster spans GPCs, so only
    /// the backend knows how many of a size fit `across` those SMs, at one block to each.
    pub fn new(workload: &Workload, cut: Cut, sms: SmCount, across: impl Fn(u32) -> u32) -> Self {
        let mut first_piece = 0;
        let cut_op = |op: &Op| {
            let (blocks, blocks_per_part) = match &op.action {
                Action::Kernel(kernel) => {
                    let persistent = matches!(kernel.demand, Demand::Traced { persistent: true, .. });
                    let cluster = kernel.cluster.max(1);
                    let divisible = cut == Cut::Blocks && !kernel.cooperative && !persistent;
                    let clusters = if divisible && cluster > 1 { across(cluster) } else { sms.0 };
                    let row = clusters.max(1) * cluster * blocks_to_fill_an_sm(kernel);
                    (kernel.blocks.max(1), if divisible { row } else { kernel.blocks.max(1) })
                }
                Action::Wave { .. } | Action::Copy { .. } => (1, 1),
            };
            let parts = blocks.div_ceil(blocks_per_part);
            let uses = uses(op, blocks.min(blocks_per_part), sms);
            let cut_op = CutOp { first_piece, repeat: op.repeat, parts, blocks_per_part, blocks, uses };
            first_piece = cut_op.end();
            cut_op
        };
        Self { whole: cut == Cut::Never, ops: workload.ops.iter().map(cut_op).collect() }
    }

    /// The launches that run `pieces`, in order. Neighbouring block ranges become one launch.
    pub fn launches(&self, pieces: Range<u64>) -> impl Iterator<Item = Launch> + '_ {
        let Range { mut start, end } = if self.whole { 0..u64::MAX } else { pieces };
        let mut index = self.ops.partition_point(|op| op.end() <= start);
        std::iter::from_fn(move || {
            let op = self.ops.get(index).filter(|_| start < end)?;
            let parts = u64::from(op.parts);
            let (part, left) = ((start - op.first_piece) % parts, end.min(op.end()) - start);
            let launch = if part == 0 && left >= parts {
                start += left / parts * parts;
                Launch { op: index, repeat: (left / parts) as u32, blocks: None }
            } else {
                let taken = left.min(parts - part);
                let block = |part: u64| (part * u64::from(op.blocks_per_part)).min(op.blocks.into()) as u32;
                start += taken;
                Launch { op: index, repeat: 1, blocks: Some(block(part)..block(part + taken)) }
            };
            index += usize::from(start == op.end());
            Some(launch)
        })
    }

    /// The scheduler's view of the job, given what one whole launch of each operation costs
    /// (a [`PieceRun`] whose `count` and `uses` are ignored).
    pub fn pieces(&self, mut launch_cost: impl FnMut(usize) -> PieceRun) -> Vec<PieceRun> {
        let mut runs: Vec<PieceRun> = Vec::new();
        for (index, op) in self.ops.iter().enumerate() {
            let (parts, uses) = (u64::from(op.parts), op.uses);
            let run = PieceRun { count: u64::from(op.repeat) * parts, uses, ..launch_cost(index) }
                .shared_among(parts);
            match runs.last_mut() {
                Some(last) if PieceRun { count: run.count, ..*last } == run => last.count += run.count,
                _ => runs.push(run),
            }
        }
        if self.whole { vec![PieceRun::joined(&runs)] } else { runs }
    }
}

/// What a launch of `op` with so many `blocks` holds of `sms`.
fn uses(op: &Op, blocks: u32, sms: SmCount) -> Uses {
    /// A block of this many threads can keep an SM busy.
    const BUSY_THREADS: u64 = 256;
    match &op.action {
        _ if op.is_pause() => Uses::Host,
        Action::Copy { to_host: false, .. } => Uses::CopyToCard,
        Action::Copy { to_host: true, .. } => Uses::CopyToHost,
        Action::Kernel(kernel) => {
            let share = |part: u64, of: u64| Ratio((part * Ratio::ONE.0 / of.max(1)).clamp(1, Ratio::ONE.0));
            let threads = u64::from(blocks) * u64::from(kernel.threads).min(BUSY_THREADS);
            let (width, fill) =
                (share(blocks.into(), sms.0.into()), share(threads, u64::from(sms.0) * BUSY_THREADS));
            if fill.is_one() { Uses::AllSms } else { Uses::SomeSms { width, fill, threads: kernel.threads } }
        }
        Action::Wave { .. } => Uses::AllSms,
    }
}

/// Arithmetic fills an SM's pipes with 8 warps, but its path to memory takes about 48.
fn blocks_to_fill_an_sm(kernel: &Kernel) -> u32 {
    /// Above this, a kernel's traffic hides behind its arithmetic even at low occupancy.
    const FLOPS_PER_BYTE: f64 = 100.0;
    let arithmetic = match kernel.demand {
        Demand::Counted { flops, bytes, .. } | Demand::Traced { flops, bytes, .. } => {
            flops >= bytes.0 as f64 * FLOPS_PER_BYTE
        }
        Demand::Tiles { .. } => false,
    };
    let threads: u32 = if arithmetic { 256 } else { 1_536 };
    let fit_in_shared_memory = Bytes::kib(100).0 / kernel.shared_memory.0.max(Bytes::kib(6).0);
    threads.div_ceil(kernel.threads.max(1)).min(fit_in_shared_memory.max(1) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Math, Nanos};

    fn workload(kernels: &[(Kernel, u32)]) -> Workload {
        let op = |(kernel, repeat): &(Kernel, u32)| Op {
            action: Action::Kernel(kernel.clone()),
            repeat: *repeat,
            host_gap: Nanos::ZERO,
            sync: None,
        };
        Workload { ops: kernels.iter().map(op).collect(), traced_on: None }
    }

    fn kernel(blocks: u32) -> Kernel {
        let demand = Demand::Counted { flops: 1.0, math: Math::Fp32, bytes: Bytes::ZERO, working_set: None };
        Kernel::plain(blocks, 256, demand)
    }

    /// On 40 SMs in GPCs of 10.
    fn cut(kernels: &[(Kernel, u32)], cut: Cut) -> PieceMap {
        PieceMap::new(&workload(kernels), cut, SmCount(40), |cluster| 4 * (10 / cluster))
    }

    fn launches(map: &PieceMap, pieces: Range<u64>) -> Vec<(usize, u32, Option<Range<u32>>)> {
        map.launches(pieces).map(|launch| (launch.op, launch.repeat, launch.blocks)).collect()
    }

    #[test]
    fn block_ranges_merge_and_cross_launches() {
        let map = cut(&[(kernel(100), 3), (kernel(10), 1)], Cut::Blocks);
        assert_eq!(launches(&map, 1..7), [(0, 1, Some(40..100)), (0, 1, None), (0, 1, Some(0..40))]);
        assert_eq!(launches(&map, 0..10), [(0, 3, None), (1, 1, None)]);
    }

    #[test]
    fn clusters_and_cooperative_grids_stay_whole() {
        let clustered = Kernel { cluster: 8, ..kernel(64) };
        let cooperative = Kernel { cooperative: true, ..kernel(264) };
        let map = cut(&[(clustered, 1), (cooperative, 1)], Cut::Blocks);
        assert_eq!(launches(&map, 1..3), [(0, 1, Some(32..64)), (1, 1, None)]);
    }

    #[test]
    fn a_range_of_a_copy_has_enough_warps_to_keep_its_speed() {
        let demand =
            Demand::Counted { flops: 0.0, math: Math::Fp32, bytes: Bytes::gib(1), working_set: None };
        let map = cut(&[(Kernel::plain(960, 256, demand), 1)], Cut::Blocks);
        assert_eq!(launches(&map, 1..2), [(0, 1, Some(240..480))]);
    }

    #[test]
    fn an_uncut_job_is_one_piece() {
        let map = cut(&[(kernel(1), 3), (kernel(2), 2)], Cut::Never);
        let pieces = map.pieces(|_| PieceRun::timed(1, Nanos(10)));
        assert_eq!(pieces, [PieceRun::timed(1, Nanos(50))]);
        assert_eq!(launches(&map, 0..1), [(0, 3, None), (1, 2, None)]);
    }
}
