//! Shared memory, an SM's own and its peers'.

use cotenant_core::{Bytes, Demand, GpuError, Kernel, TileSharing};
use cotenant_scenario::Profile;

use super::bench::{Bench, measured};
use crate::driver::DriverError;
use crate::recipe::Recipe;

const TILE: Bytes = Bytes::kib(16);

pub fn rates(bench: &mut Bench, profile: &mut Profile) -> Result<(), GpuError> {
    let (sms, clusters) = (profile.sms().0, &mut profile.clusters);
    clusters.shared_gb_s_per_sm = measured(TILE.0 as f64 / read_ns(bench, TileSharing::Global, sms, 1)?);
    if *clusters.largest > 1 {
        // In a cluster of two, half of what a block reads is its peer's.
        let read = read_ns(bench, TileSharing::Dsmem, sms / 2 * 2, 2)?;
        clusters.remote_gb_s_per_sm = measured(TILE.0 as f64 / 2.0 / read);
    }
    Ok(())
}

/// The nanoseconds of a full SM that one more read of a tile takes.
fn read_ns(bench: &mut Bench, sharing: TileSharing, sms: u32, cluster: u32) -> Result<f64, DriverError> {
    const TILES: u32 = 8;
    let hardware = bench.hardware.clone();
    let limits = hardware.limits();
    let resident = (limits.shared_memory_per_sm.0 / (TILE * 2 + Bytes::kib(2)).0).min(6) as u32;
    let mut time = |reuse| {
        let kernel =
            Kernel::plain(sms * resident, 256, Demand::Tiles { sharing, tile: TILE, tiles: TILES, reuse });
        bench.time(&hardware.stream, Recipe::of(&Kernel { cluster, ..kernel }))
    };
    Ok((time(48)? - time(16)?).max(1.0) / f64::from(32 * TILES * resident))
}
