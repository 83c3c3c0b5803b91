//! The cost of blocks that go through tiles which their whole cluster needs.

use cotenant_core::{Bytes, TileSharing};
use cotenant_scenario::Profile;

use crate::cost::BlockCost;
use crate::physics::Physics;

/// A block that reads each of `tiles` tiles `reuse` times, fetching the next while it reads this one.
pub(crate) fn cost(
    profile: &Profile,
    physics: &Physics,
    sharing: TileSharing,
    cluster: u32,
    (tile, tiles, reuse): (Bytes, u32, u32),
) -> BlockCost {
    let (clusters, peers) = (&profile.clusters, f64::from(cluster.max(1)));
    let (bytes, tiles) = (tile.0 as f64 * f64::from(tiles), f64::from(tiles));
    let (own, reads) = (bytes / peers, bytes * f64::from(reuse));
    let barrier = clusters.barrier_ns.0 + clusters.barrier_ns.1 * peers;
    let local = reads / *clusters.shared_gb_s_per_sm;
    let remote = reads / *clusters.remote_gb_s_per_sm;
    let (pipe, through_port, from_l2, barriers) = match sharing {
        TileSharing::Global => (local, bytes, bytes - own, 0.0),
        TileSharing::Dsmem => (local / peers + remote * (1.0 - 1.0 / peers), own, 0.0, barrier),
        TileSharing::Multicast => (local, bytes, 0.0, barrier),
    };
    BlockCost {
        pipe: pipe + *profile.compute.block_ns,
        port: through_port / *profile.l2.gb_s_per_sm,
        wait: tiles * *clusters.tile_ns,
        serial: tiles * barriers,
        load: own / physics.sm_rate,
        l2_time: (own + from_l2) / *profile.l2.gb_s,
        energy: local * *profile.power.fp32_watts / f64::from(physics.sms),
        ..BlockCost::default()
    }
}
