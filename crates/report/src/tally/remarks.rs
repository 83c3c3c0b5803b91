//! What the scheduler gave up for a tenant, in words.

use cotenant_core::{Nanos, Policy};

use super::blame::LaneHistory;
use super::tenant::Account;
use crate::TenantResults;
use crate::wording::{count, list};

/// Whether a tenant was starved, or has a floor that nothing tested.
pub(super) fn about(
    account: &Account,
    results: &TenantResults,
    lane: &LaneHistory,
    policy: Policy,
    now: Nanos,
) -> Option<String> {
    let (name, window) = (&results.name, account.terms.window);
    if let Some(time) = account.starved_for(now).filter(|_| results.drops.failed == 0 && !results.crashed) {
        let why = match policy {
            _ if !account.was_resident
                || results.evictions > 0 && (results.completed == 0 || !account.resident) =>
            {
                ", with no room for it in VRAM"
            }
            _ if account.is_steady(now) => {
                ": its share was too small to end a job. Give it a higher floor, or a longer run"
            }
            _ if results.deadline_ms.is_some() || results.floor_pct.is_some() => "",
            Policy::Sliced if lane.top_foreground.is_some() => {
                " to keep deadlines. Cut its work finer, or give it a floor"
            }
            Policy::Sliced => " by other background work. Give it a floor",
            _ => " by the other tenants. Give it a floor under the policy `Sliced`",
        };
        return Some(format!("{name} was starved for {time}{why}."));
    }
    (results.floor_pct.is_some() && results.floor_held.is_none()).then(|| {
        format!(
            "The floor of {name} was not judged: it never had work waiting for a whole window of {window}."
        )
    })
}

/// Whose deadlines gave way to a floor, if any did.
pub(super) fn floor_won<'a>(tenants: impl Iterator<Item = &'a TenantResults>) -> Option<String> {
    let lost = |it: &TenantResults| format!("{} of {}", count(it.misses_for_floors, "deadline"), it.name);
    let losers: Vec<String> = tenants.filter(|it| it.misses_for_floors > 0).map(lost).collect();
    (!losers.is_empty())
        .then(|| format!("The floor won over {}: time slices could not keep both.", list(&losers, 4)))
}
