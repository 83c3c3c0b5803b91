//! What fits on the card together, and what switching costs, in words.

use cotenant_core::{Bytes, Config};

use super::assessment::Assessment;
use super::member::{Member, listed};
use super::swapping::{Crowd, Wait, shortfall, stays};

/// Among more tenants than this that take turns, the groups that fit are too many to be of use.
const MOST_GROUPED: usize = 10;
const MOST_GROUPS: usize = 6;

/// For tenants that all fit.
pub(super) fn all_fit(members: &[Member], config: &Config) -> String {
    let need = members.iter().map(|it| it.terms.vram.bytes).sum::<Bytes>() + config.vram.contexts;
    format!("all fit together, in {need} of {}, so nothing is swapped", config.vram.budget)
}

pub(super) fn describe(crowd: &Crowd, waits: &[Wait], assessment: &mut Assessment) {
    let (short, budget) = (crowd.short, crowd.config.vram.budget);
    assessment.notes.push(format!(
        "the tenants need {short} more than the budget of {budget}, so idle ones are swapped to the host"
    ));
    assessment.notes.extend(groups(crowd));
    for wait in waits {
        let tenant = &mut assessment.tenants[wait.index];
        (tenant.swap_ms, tenant.vram_wait_ms) = (Some(wait.swap.as_millis()), Some(wait.longest.as_millis()));
    }
}

/// The largest groups that fit.
fn groups(crowd: &Crowd) -> Option<String> {
    let (fixed, moving): (Vec<&Member>, Vec<&Member>) = crowd.members.iter().partition(|it| stays(it));
    if moving.len() > MOST_GROUPED {
        return None;
    }
    let group =
        |mask: usize| moving.iter().enumerate().filter(move |(at, _)| mask >> at & 1 == 1).map(|it| *it.1);
    let fits = |mask: usize| shortfall(group(mask).chain(fixed.iter().copied()), crowd.config).is_zero();
    let is_full = |mask: usize| (0..moving.len()).all(|at| mask >> at & 1 == 1 || !fits(mask | 1 << at));
    let words = |mask: usize| match mask.count_ones() {
        1 => format!("{} alone", listed(group(mask).map(Member::name))),
        _ => listed(group(mask).map(Member::name)),
    };
    let mut groups: Vec<_> =
        (1..1 << moving.len()).filter(|&it| fits(it) && is_full(it)).map(words).collect();
    if groups.len() > MOST_GROUPS {
        let more = groups.split_off(MOST_GROUPS - 1).len();
        groups.push(format!("{more} other groups"));
    }
    let beside =
        (!fixed.is_empty()).then(|| format!(", beside {}", listed(fixed.iter().map(|it| it.name()))));
    (!groups.is_empty())
        .then(|| format!("what fits at once{}: {}", beside.unwrap_or_default(), groups.join("; or ")))
}
