//! What the scheduler gave up for a tenant, in words.

use cotenant_core::Policy;

use super::blame::Lane;
use super::tenant::Account;
use crate::TenantResults;
use crate::wording::count;

/// The one thing most worth knowing about a tenant's results, beyond the figures.
pub(super) fn about(
    account: &Account,
    results: &TenantResults,
    lane: &Lane,
    policy: Policy,
) -> Option<String> {
    let (name, window) = (&results.name, account.terms.window);
    if results.misses_for_floors > 0 {
        let deadlines = count(results.misses_for_floors, "deadline");
        return Some(format!("The floor won over {deadlines} of {name}: the two could not both hold."));
    }
    let stalled = results.min_window_progress_pct == Some(0.0) && account.flights.is_empty();
    let unprotected = results.deadline_ms.is_none() && results.floor_pct.is_none();
    if unprotected && policy == Policy::Sliced && (stalled || account.never_ran()) {
        let whose = if lane.has_foreground { "to keep deadlines" } else { "by higher priorities" };
        return Some(format!("{name} was starved {whose}. Give it a floor, or cut its work finer."));
    }
    (results.floor_pct.is_some() && results.floor_held.is_none()).then(|| {
        format!(
            "The floor of {name} was not judged: it never had work waiting for a whole window of {window}."
        )
    })
}
