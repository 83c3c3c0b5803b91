//! A card's layout, read in a few milliseconds. With it the profile's rules decide what can run,
//! so both backends cut the same partitions and refuse the same launches.

use std::collections::BTreeMap;

use cotenant_core::{Bytes, Nanos, SmCount, SplitMode};
use cotenant_scenario::Profile;
use cotenant_scenario::profile::{Figure, PORTABLE_CLUSTER, SplitRule, even_gpcs};

use crate::driver::{Buffer, DriverError, Geometry, Limits, Split, Stream};
use crate::hardware::Hardware;
use crate::kernels::{Entry, LEAST_REGISTERS};

/// The non-portable limit on every card so far.
const LARGEST_CLUSTER: u32 = 16;

/// The catalogue's profile, with this card's name, limits, GPCs and splits.
pub fn survey(hardware: &Hardware) -> Result<Profile, DriverError> {
    let limits = hardware.limits();
    let mut profile =
        Profile::built_in(&limits.device()).or_else(|| Profile::built_in("h100")).expect("it is built in");
    profile.name = limits.name.clone();
    profile.compute_capability = (limits.architecture / 10, limits.architecture % 10);
    profile.limits.threads = Figure::Measured(limits.threads_per_sm);
    profile.limits.blocks = Figure::Measured(limits.blocks_per_sm);
    profile.limits.registers = Figure::Measured(limits.registers_per_sm);
    profile.limits.shared_memory = Figure::Measured(limits.shared_memory_per_sm);
    profile.launch.priorities = Figure::Measured(limits.priorities.0.abs_diff(limits.priorities.1) + 1);
    profile.clusters.largest = Figure::Measured(largest_cluster(hardware, &hardware.stream)?);
    profile.gpcs = match *profile.clusters.largest {
        // Without clusters nothing shows where one GPC ends.
        1 if profile.sms() == limits.sms => profile.gpcs.assumed(),
        1 => Figure::Assumed(even_gpcs(limits.sms, limits.sms.0.div_ceil(12))),
        largest => Figure::Measured(gpcs(hardware, largest)?),
    };
    let splits = &mut profile.splits;
    for (mode, rule) in
        [(SplitMode::Coscheduled, &mut splits.coscheduled), (SplitMode::Fine, &mut splits.fine)]
    {
        // A card that cannot be split can still be shared in time. Asking for a partition says why not.
        *rule = split_rule(hardware, mode).map_or(rule.assumed(), Figure::Measured);
    }
    Ok(profile)
}

/// Clusters whose blocks each take a whole SM.
fn whole_sms(limits: &Limits, cluster: u32, clusters: u32) -> Geometry {
    Geometry {
        shared_memory: limits.shared_memory_per_block,
        cluster,
        ..Geometry::plain(cluster * clusters, 32)
    }
}

/// How many clusters of `size` fit on the stream's SMs, at one block to each.
pub fn clusters_across(hardware: &Hardware, stream: &Stream, size: u32) -> Result<u32, DriverError> {
    let function = hardware.kernels.get(Entry::LINGER, LEAST_REGISTERS)?;
    function.clusters_at_once(&whole_sms(hardware.limits(), size, 1), stream)
}

fn largest_cluster(hardware: &Hardware, stream: &Stream) -> Result<u32, DriverError> {
    if hardware.limits().clusters {
        for size in (2..=LARGEST_CLUSTER).rev() {
            match clusters_across(hardware, stream, size) {
                Ok(1..) => return Ok(size),
                // Only portable sizes are promised, so any refusal of a larger one means no.
                Err(error) if size <= PORTABLE_CLUSTER => return Err(error),
                _ => {}
            }
        }
    }
    Ok(1)
}

/// The sizes of the sets of SMs that clusters join, smallest first: a cluster never leaves its GPC.
fn gpcs(hardware: &Hardware, largest: u32) -> Result<Vec<u32>, DriverError> {
    let (limits, stream) = (hardware.limits(), &hardware.stream);
    let clusters = limits.sms.0;
    let reports = Buffer::new(&hardware.device, Bytes(32 * u64::from(clusters * LARGEST_CLUSTER)))?;
    let mut gpc_of = BTreeMap::new();
    // Odd sizes straddle the pairs of SMs that even ones keep to.
    for size in [2, 3, 5, 7, 8].into_iter().filter(|&size| size <= largest) {
        hardware.kernels.linger(
            stream,
            &whole_sms(limits, size, clusters),
            Nanos::micros(10),
            Some(&reports),
        )?;
        stream.drain(Nanos::millis(1))?;
        for cluster in reports.read(4 * (size * clusters) as usize)?.chunks(4 * size as usize) {
            let joined: Vec<u64> =
                cluster.iter().step_by(4).map(|&sm| *gpc_of.entry(sm).or_insert(sm)).collect();
            gpc_of.values_mut().filter(|gpc| joined.contains(gpc)).for_each(|gpc| *gpc = joined[0]);
        }
    }
    let mut sizes = BTreeMap::new();
    gpc_of.values().for_each(|gpc| *sizes.entry(gpc).or_insert(0) += 1);
    let mut sizes: Vec<u32> = sizes.into_values().collect();
    sizes.extend((gpc_of.len() as u32..limits.sms.0).map(|_| 1));
    sizes.sort_unstable();
    Ok(sizes)
}

fn split_rule(hardware: &Hardware, mode: SplitMode) -> Option<SplitRule> {
    let split = |least| Split::new(&hardware.device, None, mode, SmCount(least), hardware.limits().sms.0);
    let split = |least| split(least).ok().filter(|split| split.groups() > 0);
    let smallest = split(1)?;
    let min = smallest.group_size().0;
    let step = split(min + 1).map_or(min, |next| next.group_size().0 - min);
    let stream = Stream::new(&hardware.device, Some(&smallest.context(0..1, false).ok()?), 0).ok()?;
    Some(SplitRule { min, step, cluster: largest_cluster(hardware, &stream).ok()?.min(min) })
}
