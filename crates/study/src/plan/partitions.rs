//! The partitions worth trying. Every one is checked against the card's legal splits.

use std::cmp::Reverse;

use cotenant_core::{Nanos, PieceRun, Sms, SplitMode};
use cotenant_scenario::{Arrivals, Spec, TenantSpec};

use super::judge::MANY_TENANTS;
use super::way::{Kind, Way, is_foreground};

/// Each layout starts from this many sizes across the card; the search then walks from the best.
const STARTS: u32 = 10;
/// The most partitions in a layout, and the most tenants that are tried in a partition by themselves.
const MOST_OWNERS: usize = 6;

/// A coarse spread of partitions, with everything else as in `base`.
pub(super) fn starts(spec: &Spec, base: &Way, pieces: &[Vec<PieceRun>]) -> Vec<Way> {
    let demands: Vec<f64> =
        spec.tenants.iter().zip(pieces).map(|(tenant, pieces)| demand(spec, tenant, pieces)).collect();
    let as_written = spec.tenants.iter().map(|tenant| tenant.sms).collect();
    let mut ways = vec![Way { kind: Kind::Partition, split: spec.split, sms: as_written, ..base.clone() }];
    for owners in layouts(spec) {
        let total: f64 = owners.iter().map(|&owner| demands[owner]).sum();
        for step in 1..STARTS {
            let given = f64::from(spec.profile.sms().0 * step) / f64::from(STARTS);
            let mut sms = vec![Sms::Rest; spec.tenants.len()];
            for &owner in &owners {
                sms[owner] = legal(spec, SplitMode::Coscheduled, given * demands[owner] / total);
            }
            ways.push(Way { kind: Kind::Partition, split: SplitMode::Coscheduled, sms, ..base.clone() });
        }
    }
    distinct(spec, ways, &[])
}

/// The partitions that differ from `way` by one step of one size, in either split mode.
pub(super) fn neighbours(spec: &Spec, way: &Way) -> Vec<Way> {
    let mut ways = Vec::new();
    for split in [SplitMode::Coscheduled, SplitMode::Fine] {
        let step = f64::from(spec.profile.split_rule(split).step);
        let sized = |change: &dyn Fn(usize) -> f64| {
            let size = |(index, &sms): (usize, &Sms)| match sms {
                Sms::Count(count) => legal(spec, split, f64::from(count) + change(index)),
                other => other,
            };
            Way { split, sms: way.sms.iter().enumerate().map(size).collect(), ..way.clone() }
        };
        for owner in way.owners().into_iter().take(MOST_OWNERS) {
            ways.extend([-step, step].map(|by| sized(&|index| if index == owner { by } else { 0.0 })));
        }
    }
    ways
}

/// Those of `ways` that partition the card legally, and grant other sizes than each other and than `tried`.
pub(super) fn distinct(spec: &Spec, ways: Vec<Way>, tried: &[&Way]) -> Vec<Way> {
    let grants = |way: &Way| {
        let cut = spec.profile.partition(way.split, &way.sms).ok().filter(|cut| cut.split.is_some())?;
        let leader = |place| cut.placement.iter().position(|&other| other == place);
        Some(
            (0..way.sms.len())
                .map(|it| (leader(cut.placement[it]), cut.of(it).map(|p| p.sms)))
                .collect::<Vec<_>>(),
        )
    };
    let mut seen: Vec<_> = tried.iter().filter_map(|way| grants(way)).collect();
    let mut is_new =
        |way: &Way| grants(way).filter(|it| !seen.contains(it)).map(|it| seen.push(it)).is_some();
    ways.into_iter().filter(|way| is_new(way)).collect()
}

/// Sets of tenants that each get a partition of their own, while the others share the rest in time slices.
fn layouts(spec: &Spec) -> Vec<Vec<usize>> {
    let mut by_urgency: Vec<usize> = (0..spec.tenants.len()).collect();
    by_urgency.sort_by_key(|&it| Reverse((is_foreground(&spec.tenants[it]), spec.tenants[it].priority)));
    let (foreground, background): (Vec<_>, Vec<_>) =
        by_urgency.iter().partition(|&&it| is_foreground(&spec.tenants[it]));
    let all_but_last = by_urgency[..by_urgency.len() - 1].to_vec();
    // Among many tenants, it hardly matters which one is set apart.
    let tried_alone = if spec.tenants.len() > MANY_TENANTS { 1 } else { MOST_OWNERS };
    let singles = by_urgency.iter().take(tried_alone).map(|&it| vec![it]);
    let mut layouts: Vec<Vec<usize>> = Vec::new();
    for owners in [foreground, background, all_but_last].into_iter().chain(singles) {
        if (1..spec.tenants.len().min(MOST_OWNERS + 1)).contains(&owners.len()) && !layouts.contains(&owners)
        {
            layouts.push(owners);
        }
    }
    layouts
}

/// Roughly the share of the card that a tenant needs to itself.
fn demand(spec: &Spec, tenant: &TenantSpec, pieces: &[PieceRun]) -> f64 {
    const LEAST: f64 = 0.05;
    let solo = PieceRun::joined(pieces).worth.as_seconds();
    let per_second = match &tenant.arrivals {
        Arrivals::Every { period, .. } => 1.0 / period.as_seconds(),
        Arrivals::Poisson { per_second } => *per_second,
        Arrivals::Bursts { every, size, .. } => f64::from(*size) / every.as_seconds(),
        Arrivals::At(jobs) => jobs.len() as f64 / spec.duration.as_seconds(),
        Arrivals::Backlogged => 0.0,
    };
    let in_time = solo / tenant.deadline.unwrap_or(Nanos::MAX).as_seconds();
    (solo * per_second).max(in_time).max(tenant.floor.map_or(LEAST, |floor| floor.as_f64())).clamp(LEAST, 1.0)
}

/// The group size of that mode nearest to `sms`.
fn legal(spec: &Spec, mode: SplitMode, sms: f64) -> Sms {
    let rule = spec.profile.split_rule(mode);
    Sms::Count(((sms / f64::from(rule.step)).round() as u32 * rule.step).max(rule.min))
}
