//! Occupancy, and whether a kernel can launch at all.

use cotenant_core::{Bytes, Demand, Kernel, SplitMode, TileSharing};

use super::{Partition, Profile};

const WARP: u32 = 32;
const MAX_THREADS: u32 = 1024;
const MAX_REGISTERS: u32 = 255;
const MAX_BLOCKS: u32 = i32::MAX as u32;
/// The most blocks in a cluster that has not opted in to more.
pub const PORTABLE_CLUSTER: u32 = 8;
/// Registers are given to a warp in these units, from one of the SM's four parts.
const REGISTER_UNIT: u32 = 256;
const SM_PARTS: u32 = 4;
const SHARED_UNIT: u64 = 128;

/// What one block holds of an SM while it is resident.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// Block slots, as a power of two: an SM holds a quarter as many blocks of clusters.
    pub slots_log2: u32,
    /// Warp slots.
    pub warps: u32,
    /// Registers, after rounding.
    pub registers: u32,
    /// Bytes of shared memory, after rounding and with what the driver reserves.
    pub shared_memory: u32,
}

impl Footprint {
    /// That of a block of `kernel`.
    pub fn of(kernel: &Kernel, profile: &Profile) -> Self {
        let warps = kernel.threads.div_ceil(WARP).max(1);
        let per_warp = (kernel.registers.clamp(1, MAX_REGISTERS + 1) * WARP).next_multiple_of(REGISTER_UNIT);
        let shared = shared_memory_of(kernel).0.min(1 << 30).next_multiple_of(SHARED_UNIT)
            + profile.reserved_shared_memory().0;
        let slots_log2 = if kernel.cluster > 1 { 2 } else { 0 };
        Self { slots_log2, warps, registers: warps.saturating_mul(per_warp), shared_memory: shared as u32 }
    }
}

/// A tile kernel has room for two tiles, or for its part of two, and for multicast's two barriers.
fn shared_memory_of(kernel: &Kernel) -> Bytes {
    let tiles = match kernel.demand {
        Demand::Tiles { sharing: TileSharing::Global, tile, .. } => tile * 2,
        Demand::Tiles { sharing: TileSharing::Dsmem, tile, .. } => {
            tile * 2 / u64::from(kernel.cluster.max(1))
        }
        Demand::Tiles { sharing: TileSharing::Multicast, tile, .. } => tile * 2 + Bytes(16),
        _ => Bytes::ZERO,
    };
    kernel.shared_memory.max(tiles)
}

/// Why a kernel cannot launch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum LaunchError {
    #[error("a kernel has 1 to {MAX_BLOCKS} blocks, not {0}")]
    Blocks(u32),
    #[error("a block has 1 to {MAX_THREADS} threads, not {0}")]
    Threads(u32),
    #[error("{registers} registers for each of {threads} threads do not fit on an SM; use fewer of either")]
    Registers { registers: u32, threads: u32 },
    #[error("a block asks for {asked} of shared memory, but can have at most {most} on this card")]
    SharedMemory { asked: Bytes, most: Bytes },
    #[error("thread block clusters need compute capability 9.0, and this card is sm{0}{1}; remove `cluster`")]
    NoClusters(u32, u32),
    #[error(
        "DSMEM and multicast need compute capability 9.0, and this card is sm{0}{1}; share tiles by `Global`"
    )]
    NoTileSharing(u32, u32),
    #[error("{blocks} blocks do not make whole clusters of {cluster}; use a multiple of {cluster}")]
    RaggedClusters { blocks: u32, cluster: u32 },
    #[error(
        "a cluster of {0} blocks is past the portable limit of {PORTABLE_CLUSTER}; set `non_portable_cluster: true`"
    )]
    NotPortable(u32),
    #[error("a cluster of {cluster} blocks does not fit in a GPC of this card; the largest has {most}")]
    ClusterTooLarge { cluster: u32, most: u32 },
    #[error(
        "a cluster of {cluster} blocks cannot launch in this partition, where the largest has {most}; use a smaller cluster, a co-scheduled split for up to {PORTABLE_CLUSTER}, or `sms: All`"
    )]
    ClusterInPartition { cluster: u32, most: u32 },
    #[error(
        "a cooperative grid needs all its {blocks} blocks resident at once, but {sms} SMs hold {most}; use fewer blocks or more SMs"
    )]
    Cooperative { blocks: u32, sms: u32, most: u32 },
}

impl Profile {
    /// From sm80 on, the driver keeps 1 KiB of an SM's shared memory for each block.
    fn reserved_shared_memory(&self) -> Bytes {
        Bytes::kib((self.compute_capability.0 >= 8).into())
    }

    pub(super) fn shared_memory_per_block(&self) -> Bytes {
        *self.limits.shared_memory - self.reserved_shared_memory()
    }

    /// How many blocks of `kernel` fit on an empty SM.
    pub fn occupancy(&self, kernel: &Kernel) -> u32 {
        let (block, limits) = (Footprint::of(kernel, self), &self.limits);
        let warps_by_registers = *limits.registers / SM_PARTS / (block.registers / block.warps) * SM_PARTS;
        let by_shared_memory = (limits.shared_memory.0 / u64::from(block.shared_memory.max(1))) as u32;
        ((*limits.threads / WARP).min(warps_by_registers) / block.warps)
            .min(by_shared_memory)
            .min(*limits.blocks >> block.slots_log2)
    }

    /// How many clusters of `kernel` (or blocks, if it has none) are resident at once in `partition`,
    /// or on the whole card.
    pub fn resident_clusters(&self, kernel: &Kernel, partition: Option<&Partition>) -> u32 {
        let (cluster, occupancy) = (kernel.cluster.max(1), self.occupancy(kernel));
        if cluster > partition.map_or(*self.clusters.largest, |partition| partition.largest_cluster) {
            return 0;
        }
        let gpcs = self.gpc_sizes(partition);
        gpcs.iter().filter(|&&sms| sms >= cluster).map(|sms| sms * occupancy / cluster).sum()
    }

    /// How many clusters of `size` fit in `partition`, or on the whole card, at one block to an SM.
    pub fn clusters_across(&self, size: u32, partition: Option<&Partition>) -> u32 {
        self.gpc_sizes(partition).iter().map(|sms| sms / size).sum()
    }

    /// Whether `kernel` can launch in `partition`, or on the whole card.
    pub fn check_launch(&self, kernel: &Kernel, partition: Option<&Partition>) -> Result<(), LaunchError> {
        self.check_block(kernel)?;
        self.check_cluster(kernel, partition)?;
        if kernel.cooperative {
            let most = self.resident_clusters(kernel, partition) * kernel.cluster.max(1);
            let sms = partition.map_or(self.sms(), |partition| partition.sms).0;
            if kernel.blocks > most {
                return Err(LaunchError::Cooperative { blocks: kernel.blocks, sms, most });
            }
        }
        Ok(())
    }

    fn check_block(&self, kernel: &Kernel) -> Result<(), LaunchError> {
        let most = self.shared_memory_per_block();
        if !(1..=MAX_BLOCKS).contains(&kernel.blocks) {
            Err(LaunchError::Blocks(kernel.blocks))
        } else if !(1..=MAX_THREADS).contains(&kernel.threads) {
            Err(LaunchError::Threads(kernel.threads))
        } else if u64::from(Footprint::of(kernel, self).shared_memory) > self.limits.shared_memory.0 {
            Err(LaunchError::SharedMemory { asked: shared_memory_of(kernel), most })
        } else if kernel.registers > MAX_REGISTERS || self.occupancy(kernel) == 0 {
            Err(LaunchError::Registers { registers: kernel.registers, threads: kernel.threads })
        } else {
            Ok(())
        }
    }

    fn check_cluster(&self, kernel: &Kernel, partition: Option<&Partition>) -> Result<(), LaunchError> {
        let (cluster, (major, minor)) = (kernel.cluster, self.compute_capability);
        let largest = |partition| self.gpc_sizes(partition).into_iter().max().unwrap_or(0);
        if *self.clusters.largest == 1 {
            return match kernel.demand {
                _ if cluster > 1 => Err(LaunchError::NoClusters(major, minor)),
                Demand::Tiles { sharing: TileSharing::Dsmem | TileSharing::Multicast, .. } => {
                    Err(LaunchError::NoTileSharing(major, minor))
                }
                _ => Ok(()),
            };
        }
        if cluster <= 1 {
            return Ok(());
        }
        let on_card = largest(None).min(*self.clusters.largest);
        let here = partition.map_or(on_card, |within| largest(partition).min(within.largest_cluster));
        if cluster > on_card {
            Err(LaunchError::ClusterTooLarge { cluster, most: on_card })
        } else if cluster > PORTABLE_CLUSTER && !kernel.non_portable_cluster {
            Err(LaunchError::NotPortable(cluster))
        } else if !kernel.blocks.is_multiple_of(cluster) {
            Err(LaunchError::RaggedClusters { blocks: kernel.blocks, cluster })
        } else if cluster > here {
            Err(LaunchError::ClusterInPartition { cluster, most: here })
        } else {
            Ok(())
        }
    }

    /// The SMs that `partition`, or the whole card, has in each GPC.
    fn gpc_sizes(&self, partition: Option<&Partition>) -> Vec<u32> {
        let Some(partition) = partition else { return self.gpcs.to_vec() };
        let coscheduled = partition.largest_cluster > self.splits.fine.cluster;
        let order = self.gpc_of_each_sm(if coscheduled { SplitMode::Coscheduled } else { SplitMode::Fine });
        let mut sizes = vec![0; self.gpcs.len()];
        for &gpc in order.iter().skip(partition.first_sm as usize).take(partition.sms.0 as usize) {
            sizes[gpc as usize] += 1;
        }
        sizes
    }
}

#[cfg(test)]
mod tests {
    use cotenant_core::{Math, Sms};

    use super::*;

    fn kernel(blocks: u32, threads: u32) -> Kernel {
        let demand = Demand::Counted { flops: 1.0, math: Math::Fp32, bytes: Bytes::ZERO, working_set: None };
        Kernel::plain(blocks, threads, demand)
    }

    fn one_block_per_sm(cluster: u32) -> Kernel {
        Kernel {
            cluster,
            non_portable_cluster: true,
            shared_memory: Bytes::kib(200),
            ..kernel(cluster * 32, 1024)
        }
    }

    #[test]
    fn occupancy_is_set_by_the_scarcest_resource() {
        let (sm86, sm90) = (Profile::built_in("rtx3070-laptop").unwrap(), Profile::built_in("h200").unwrap());
        assert_eq!([sm86.occupancy(&kernel(1, 256)), sm90.occupancy(&kernel(1, 256))], [6, 8]);
        assert_eq!([sm86.occupancy(&kernel(1, 32)), sm90.occupancy(&kernel(1, 32))], [16, 32]);
        assert_eq!(sm90.occupancy(&Kernel { registers: 168, ..kernel(1, 128) }), 3);
        assert_eq!(sm90.occupancy(&Kernel { shared_memory: Bytes::kib(57), ..kernel(1, 128) }), 3);
        let half = |card| {
            Profile::built_in(card)
                .unwrap()
                .occupancy(&Kernel { shared_memory: Bytes::kib(32), ..kernel(1, 128) })
        };
        assert_eq!(["t4", "v100", "a100"].map(half), [2, 3, 4]);
    }

    #[test]
    fn the_h200_holds_its_measured_cluster_counts() {
        let h200 = Profile::built_in("h200").unwrap();
        let counts = |mode, sms| {
            let cut = h200.partition(mode, &[sms]).unwrap();
            [2, 4, 8, 16].map(|size| h200.resident_clusters(&one_block_per_sm(size), cut.of(0)))
        };
        assert_eq!(counts(SplitMode::Coscheduled, Sms::All), [66, 30, 15, 7]);
        for sms in [8, 16, 24, 32, 64] {
            assert_eq!(counts(SplitMode::Coscheduled, Sms::Count(sms)), [sms / 2, sms / 4, sms / 8, 0]);
        }
        assert_eq!(counts(SplitMode::Fine, Sms::Count(16)), [8, 0, 0, 0]);
    }

    #[test]
    fn what_cannot_launch_is_refused_with_its_reason() {
        let (sm86, h200) = (Profile::built_in("rtx3070-laptop").unwrap(), Profile::built_in("h200").unwrap());
        let cut = h200.partition(SplitMode::Coscheduled, &[Sms::Count(64)]).unwrap();
        let sixteen = one_block_per_sm(16);
        assert_eq!(h200.check_launch(&sixteen, None), Ok(()));
        assert_eq!(
            h200.check_launch(&sixteen, cut.of(0)),
            Err(LaunchError::ClusterInPartition { cluster: 16, most: 8 })
        );
        let portable = Kernel { non_portable_cluster: false, ..sixteen };
        assert_eq!(h200.check_launch(&portable, None), Err(LaunchError::NotPortable(16)));
        let pairs = Kernel { cluster: 2, ..kernel(4, 32) };
        assert_eq!(sm86.check_launch(&pairs, None), Err(LaunchError::NoClusters(8, 6)));
        let grid = Kernel { cooperative: true, ..kernel(241, 256) };
        assert_eq!(
            sm86.check_launch(&grid, None),
            Err(LaunchError::Cooperative { blocks: 241, sms: 40, most: 240 })
        );
        let greedy = Kernel { registers: 128, ..kernel(1, 1024) };
        assert!(matches!(h200.check_launch(&greedy, None), Err(LaunchError::Registers { .. })));
    }
}
