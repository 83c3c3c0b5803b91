//! The limits on backgrounds' SMs that are worth trying under MPS.

use cotenant_core::Sms;
use cotenant_scenario::{Arrivals, Spec};

use super::way::{Kind, Way, is_foreground};

/// The search starts from every multiple of this part of the card, and then tries half a step from the best.
const STEPS: u32 = 8;

/// No limit, the scenario's own, and a spread across the card, with everything else as in `base`.
pub(super) fn starts(spec: &Spec, base: &Way) -> Vec<Way> {
    if !spec.has_several_processes() {
        return Vec::new();
    }
    let free = Way { memory: base.memory, ..Way::whole_card(Kind::Mps, spec) };
    let as_written = Way { sms: spec.tenants.iter().map(|it| it.sms).collect(), ..free.clone() };
    let spread = (1..STEPS).rev().map(|step| limited(spec, &free, spec.profile.sms().0 * step / STEPS));
    let mut ways: Vec<Way> = Vec::new();
    for way in [free.clone()].into_iter().chain(spec.mps.then_some(as_written)).chain(spread) {
        if !ways.contains(&way) {
            ways.push(way);
        }
    }
    ways
}

/// Half a step to either side of `way`.
pub(super) fn neighbours(spec: &Spec, way: &Way) -> Vec<Way> {
    let (card, counts) = (spec.profile.sms().0, way.sms.iter());
    let given: u32 = counts.map(|sms| if let Sms::Count(count) = sms { *count } else { 0 }).sum();
    let (given, half) = (if given == 0 { card } else { given }, card / STEPS / 2);
    let totals = [given.saturating_sub(half), given + half].into_iter().filter(|it| (1..card).contains(it));
    totals.map(|total| limited(spec, way, total)).filter(|it| it != way).collect()
}

/// Deals `total` SMs equally to the backgrounds. A limit is a whole process's, so one with a foreground gets none.
fn limited(spec: &Spec, base: &Way, total: u32) -> Way {
    let takes_limit = |&index: &usize| {
        let tenant = &spec.tenants[index];
        !matches!(&tenant.arrivals, Arrivals::At(jobs) if jobs.is_empty())
            && !spec.tenants.iter().any(|it| is_foreground(it) && it.process == tenant.process)
    };
    let takers: Vec<_> = (0..spec.tenants.len()).filter(takes_limit).collect();
    let mut sms = vec![Sms::All; spec.tenants.len()];
    // MPS gives whole pairs of SMs.
    takers.iter().for_each(|&it| sms[it] = Sms::Count((total / takers.len() as u32 / 2).max(1) * 2));
    Way { sms, ..base.clone() }
}
