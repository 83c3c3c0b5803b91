//! Where partitions and GPCs lie.

use std::sync::Arc;

use super::sm_set::SmSet;

/// SMs in a smaller group than this lie in some other GPC, although no cluster can span the two.
const SMALLEST_GPC: usize = 6;

/// How the SMs are arranged for a run.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// The first SM of each partition, and of what follows it.
    pub borders: SmSet,
    /// The SMs of each GPC.
    pub gpcs: Arc<[SmSet]>,
    /// Whether like SMs move as one and steady waves are skipped. It changes the cost, not the result.
    pub shortcuts: bool,
    /// How many banks a partition may have while kernels contend in it, beyond one and one for each running launch.
    pub spare_banks: i32,
}

impl Layout {
    /// The GPCs as memory sees them.
    pub fn whole_gpcs(&self) -> Vec<SmSet> {
        let size = |gpc: &SmSet| gpc.iter().count();
        let (mut gpcs, strays): (Vec<SmSet>, Vec<SmSet>) =
            self.gpcs.iter().partition(|gpc| size(gpc) >= SMALLEST_GPC);
        for stray in strays {
            match gpcs.iter_mut().min_by_key(|gpc| size(gpc)) {
                Some(smallest) => *smallest |= stray,
                None => gpcs.push(stray),
            }
        }
        gpcs
    }
}
