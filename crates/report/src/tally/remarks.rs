//! What the scheduler gave up for a tenant, in words.

use cotenant_core::Policy;

use super::blame::Lane;
use super::tenant::Account;
use crate::TenantResults;
use crate::wording::{count, list};

/// Whether a tenant was starved, or has a floor that nothing tested.
pub(super) fn about(
    account: &Account,
    results: &TenantResults,
    lane: &Lane,
    policy: Policy,
) -> Option<String> {
    let (name, window) = (&results.name, account.terms.window);
    // A piece about as long as the window leaves windows with no progress, however well it is served.
    let stalled = results.min_window_progress_pct == Some(0.0) && account.pieces.longest() * 2 < window;
    let unprotected = results.deadline_ms.is_none() && results.floor_pct.is_none();
    if unprotected && policy == Policy::Sliced && (stalled || account.never_ran()) {
        let how_long =
            if account.work_done().is_zero() { String::new() } else { format!(" for at least {window}") };
        let why = match (lane.top_foreground.is_some(), lane.top_background > Some(results.priority)) {
            (true, false) => "to keep deadlines. Give it a floor, or cut its work finer",
            (true, true) => "to keep deadlines or by higher priorities. Give it a floor",
            (false, _) => "by other background work. Give it a floor",
        };
        return Some(format!("{name} was starved{how_long} {why}."));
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
