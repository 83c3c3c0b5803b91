//! The cost of blocks that go through tiles which their whole cluster needs.

use cotenant_core::{Bytes, Kernel, TileSharing};
use cotenant_scenario::Profile;

use crate::cost::{BlockCost, Rank};
use crate::physics::Physics;

/// Bytes that a thread reads at a time.
const WORD: f64 = 16.0;

/// What one tile costs a block, in nanoseconds.
struct Turn {
    chain: f64,
    pipe: f64,
    port: f64,
    /// From asking for the tile to having its first byte.
    latency: f64,
    /// A tile is whole only when its slowest line has come: so many fetches' time for each unit of stretch.
    slowest_line: f64,
    /// A barrier that makes writes visible waits for memory too, and nothing hides that: its time for each unit of stretch.
    fence: f64,
}

/// A block of `kernel` that reads each of `tiles` tiles `reuse` times, fetching the next while it reads this one.
pub(crate) fn cost(
    profile: &Profile,
    physics: &Physics,
    kernel: &Kernel,
    sharing: TileSharing,
    (tile, tiles, reuse): (Bytes, u32, u32),
) -> BlockCost {
    let (bytes, tiles, reuse) = (tile.0 as f64, f64::from(tiles), f64::from(reuse));
    let constants = &profile.constants;
    let turn = turn(profile, kernel, sharing, bytes, reuse);
    let own = bytes / f64::from(kernel.cluster.max(1));
    let reading = reuse * bytes / *profile.clusters.shared_gb_s_per_sm;
    BlockCost {
        pipe: tiles * turn.pipe + *profile.compute.block_ns,
        chain: tiles * turn.chain,
        port: tiles * turn.port,
        wait: tiles * (turn.latency + turn.port),
        jam: tiles * turn.slowest_line * *profile.clusters.tile_ns,
        stall: tiles * turn.fence,
        stays_on_chip: sharing != TileSharing::Global,
        // Its warps are forever stopping at barriers, and lose their place to any that do not.
        rank: Rank::Other,
        serial: *constants.tile_ends_cycles * 1e3 / *profile.compute.clock_mhz,
        exposed: *constants.tile_exposed,
        // A cluster's blocks run together, so whichever asks first brings a tile into L2 for the rest.
        load: *constants.tile_read_load * tiles * own / physics.sm_rate,
        l2_time: tiles * if sharing == TileSharing::Global { bytes } else { own } / *profile.l2.gb_s,
        energy: tiles * reading * *profile.power.fp32_watts / f64::from(physics.sms),
        ..BlockCost::default()
    }
}

fn turn(profile: &Profile, kernel: &Kernel, sharing: TileSharing, bytes: f64, reuse: f64) -> Turn {
    let (clusters, constants, cycle) =
        (&profile.clusters, &profile.constants, 1e3 / *profile.compute.clock_mhz);
    let (peers, warps) = (f64::from(kernel.cluster.max(1)), f64::from(kernel.threads.div_ceil(32)));
    let words = |bytes: f64| (bytes / WORD / f64::from(kernel.threads)).ceil();
    let read_rate = *constants.tile_read_rate * *profile.l2.gb_s_per_sm;
    let local_chain =
        cycle * reuse * (*constants.tile_pass_cycles + words(bytes) * *constants.tile_local_word_cycles);
    let local_issue =
        cycle * warps * (*constants.tile_issue_cycles + reuse * *constants.tile_pass_issue_cycles);
    let local_pipe =
        libm::hypot(local_issue, (reuse + *constants.tile_fill) * bytes / *clusters.shared_gb_s_per_sm);
    // Threads start the next fetch only after the barrier, so its wait adds to the fetch's.
    let direct = |barrier: f64| barrier + *constants.tile_direct_fetch * *clusters.tile_ns;
    match sharing {
        TileSharing::Global => Turn {
            chain: cycle
                * (*constants.tile_barrier_cycles + words(bytes) * *constants.tile_fetched_word_cycles)
                + local_chain,
            pipe: local_pipe,
            port: bytes / read_rate,
            latency: direct(cycle * *constants.tile_barrier_cycles),
            slowest_line: *constants.tile_jam_global,
            fence: 0.0,
        },
        TileSharing::Multicast => Turn {
            chain: clusters.barrier_ns.0 + local_chain,
            pipe: local_pipe,
            port: bytes / *clusters.shared_gb_s_per_sm,
            latency: *clusters.tile_ns,
            slowest_line: *constants.tile_jam_multicast,
            fence: 0.0,
        },
        TileSharing::Dsmem => {
            let (part, far) = (bytes / peers, 1.0 - 1.0 / peers);
            let pass = *constants.tile_pass_cycles
                + words(bytes)
                    * (*constants.tile_mapped_word_cycles + far * *constants.tile_remote_word_cycles);
            let pass_issue = warps * *constants.tile_pass_issue_cycles
                + bytes / WORD / 32.0 * *constants.tile_word_issue_cycles;
            let rate = *clusters.remote_gb_s_per_sm
                * if peers > 2.0 { *constants.tile_beyond_tpc } else { *constants.tile_within_tpc };
            let network = (reuse * bytes * far + *constants.tile_crossing * part) / rate;
            Turn {
                chain: clusters.barrier_ns.1
                    + cycle * (words(part) * *constants.tile_fetched_word_cycles + reuse * pass),
                pipe: cycle * (warps * *constants.tile_mapped_issue_cycles + reuse * pass_issue),
                // Waiting on the network takes no execution units from a neighbour.
                port: network.max(part / read_rate),
                latency: *constants.tile_slowest_peer * direct(clusters.barrier_ns.1),
                slowest_line: *constants.tile_jam_dsmem,
                fence: *constants.tile_fence * (*clusters.tile_ns + clusters.barrier_ns.1),
            }
        }
    }
}
