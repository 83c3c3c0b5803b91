//! The cost of blocks that go through tiles which their whole cluster needs.
//!
//! The counts of cycles belong to the three kernels, whose loops they describe. They and the other figures were
//! fitted on an H100 and an H200, to 267 launches of many shapes, alone and beside traffic.

use cotenant_core::{Bytes, Kernel, TileSharing};
use cotenant_scenario::Profile;

use crate::cost::{BlockCost, Rank};
use crate::physics::Physics;

/// Bytes that a thread reads at a time.
const WORD: f64 = 16.0;

/// Cycles that one thread waits: to start a pass over a tile, for each word of its own SM's, for each word
/// that it finds by its address in the cluster, more if that is on another SM, and to start fetching a word.
const PASS: f64 = 108.0;
const LOCAL_WORD: f64 = 56.0;
const MAPPED_WORD: f64 = 118.0;
const REMOTE_WORD: f64 = 225.0;
const FETCHED_WORD: f64 = 42.0;
/// Cycles at a barrier that stays within the block.
const BLOCK_BARRIER: f64 = 320.0;
/// Cycles from a block's start to its first tile, and from its last read to its end.
const ENDS: f64 = 2000.0;

/// Cycles of the SM that a warp's instructions take: for each tile, for each pass, and for each mapped word.
const TILE_ISSUE: f64 = 14.0;
const MAPPED_TILE_ISSUE: f64 = 38.0;
const PASS_ISSUE: f64 = 7.7;
const MAPPED_WORD_ISSUE: f64 = 3.5;

/// What a tile's arrival takes of shared memory, and a part's of the SM-to-SM network, against a read of it.
const FILL: f64 = 0.3;
const CROSSING: f64 = 0.37;
/// An SM that only reads moves this much more than one that copies.
const READ_ONLY: f64 = 1.2;
/// The wait for a fetch that threads start, against one by the copy engine, which has a barrier to signal.
const DIRECT_FETCH: f64 = 0.92;
/// Reads alone load DRAM less than a copy does, for which it must turn between reading and writing.
const READ_LOAD: f64 = 0.88;
/// The SM-to-SM network's rate against the profile's: between the two SMs of a TPC, and beyond them.
const WITHIN_TPC: f64 = 1.14;
const BEYOND_TPC: f64 = 0.99;
/// A fetch that a cluster's barrier waits for takes as long as the slowest block's.
const SLOWEST_PEER: f64 = 1.34;
/// With two buffers, a slow fetch and a slow read do not quite hide each other.
const EXPOSED: f64 = 0.18;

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
        serial: ENDS * 1e3 / *profile.compute.clock_mhz,
        exposed: EXPOSED,
        // A cluster's blocks run together, so whichever asks first brings a tile into L2 for the rest.
        load: READ_LOAD * tiles * own / physics.sm_rate,
        l2_time: tiles * if sharing == TileSharing::Global { bytes } else { own } / *profile.l2.gb_s,
        energy: tiles * reading * *profile.power.fp32_watts / f64::from(physics.sms),
        ..BlockCost::default()
    }
}

fn turn(profile: &Profile, kernel: &Kernel, sharing: TileSharing, bytes: f64, reuse: f64) -> Turn {
    let (clusters, cycle) = (&profile.clusters, 1e3 / *profile.compute.clock_mhz);
    let (peers, warps) = (f64::from(kernel.cluster.max(1)), f64::from(kernel.threads.div_ceil(32)));
    let words = |bytes: f64| (bytes / WORD / f64::from(kernel.threads)).ceil();
    let read_rate = READ_ONLY * *profile.l2.gb_s_per_sm;
    let local_chain = cycle * reuse * (PASS + words(bytes) * LOCAL_WORD);
    let local_issue = cycle * warps * (TILE_ISSUE + reuse * PASS_ISSUE);
    let local_pipe = libm::hypot(local_issue, (reuse + FILL) * bytes / *clusters.shared_gb_s_per_sm);
    // Threads start the next fetch only after the barrier, so its wait adds to the fetch's.
    let direct = |barrier: f64| barrier + DIRECT_FETCH * *clusters.tile_ns;
    match sharing {
        TileSharing::Global => Turn {
            chain: cycle * (BLOCK_BARRIER + words(bytes) * FETCHED_WORD) + local_chain,
            pipe: local_pipe,
            port: bytes / read_rate,
            latency: direct(cycle * BLOCK_BARRIER),
            slowest_line: 5.7,
            fence: 0.0,
        },
        TileSharing::Multicast => Turn {
            chain: clusters.barrier_ns.0 + local_chain,
            pipe: local_pipe,
            port: bytes / *clusters.shared_gb_s_per_sm,
            latency: *clusters.tile_ns,
            slowest_line: 3.3,
            fence: 0.0,
        },
        TileSharing::Dsmem => {
            let (part, far) = (bytes / peers, 1.0 - 1.0 / peers);
            let pass = PASS + words(bytes) * (MAPPED_WORD + far * REMOTE_WORD);
            let pass_issue = warps * PASS_ISSUE + bytes / WORD / 32.0 * MAPPED_WORD_ISSUE;
            let rate = *clusters.remote_gb_s_per_sm * if peers > 2.0 { BEYOND_TPC } else { WITHIN_TPC };
            let network = (reuse * bytes * far + CROSSING * part) / rate;
            Turn {
                chain: clusters.barrier_ns.1 + cycle * (words(part) * FETCHED_WORD + reuse * pass),
                pipe: cycle * (warps * MAPPED_TILE_ISSUE + reuse * pass_issue),
                // Waiting on the network takes no execution units from a neighbour.
                port: network.max(part / read_rate),
                latency: SLOWEST_PEER * direct(clusters.barrier_ns.1),
                slowest_line: 2.5,
                fence: 2.2 * (*clusters.tile_ns + clusters.barrier_ns.1),
            }
        }
    }
}
