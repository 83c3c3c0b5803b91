//! The promises, and the record of those that a run broke.

use std::fmt;

use cotenant_core::Nanos;
use serde::Serialize;

use super::tenant::Tenant;
use crate::wording::printable;

/// Violations kept of each promise; one fault in a scheduler breaks the same promise again and again.
const MOST_OF_A_PROMISE: usize = 8;

/// Something that a run must never do otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Promise {
    /// Each job ends once, for a true reason; its pieces are granted once, in order, to a resident tenant.
    Bookkeeping,
    /// A tenant gets its floor in every window in which it has work, and takes little more from a foreground.
    Floor,
    /// No job misses its deadline because it waited for less urgent work, where that could be avoided.
    Deadlines,
    /// Background runs, as far as that costs no deadline and no floor.
    NoStarving,
    /// Otherwise a foreground runs as if alone.
    Latency,
    /// Work that is in nobody's way is not held.
    NoWaste,
    /// Reservations never exceed the budget, and count until they are seen free.
    Budget,
    /// A request evicts only lower priorities, lowest first, and only those that it needs.
    Victims,
    /// A request that cannot fit evicts nobody.
    WholePlan,
    /// Pinned tenants stay, a victim finishes its job and starts no other, and every wait has a time-out.
    Eviction,
    /// Duplicate names, oversized tenants and tenants past the limit are refused, and no others.
    Refusals,
    /// Work that can run does, and a request that can be met is.
    Liveness,
}

/// A promise that a run broke.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Violation {
    /// Which.
    pub promise: Promise,
    /// When.
    pub at: Nanos,
    /// The tenant concerned, if one is.
    pub tenant: Option<String>,
    /// What happened, in words that follow the tenant's name.
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = printable(self.tenant.as_deref().unwrap_or("the log"));
        write!(
            f,
            "{:?} broken at {:.6} s: {who} {}",
            self.promise,
            self.at.as_seconds(),
            printable(&self.what)
        )
    }
}

/// The violations found so far.
#[derive(Debug, Default)]
pub(super) struct Violations {
    pub(super) now: Nanos,
    pub(super) found: Vec<Violation>,
}

impl Violations {
    #[cold]
    pub(super) fn add(&mut self, promise: Promise, tenant: Option<&Tenant>, what: fmt::Arguments<'_>) {
        if self.found.iter().filter(|it| it.promise == promise).count() < MOST_OF_A_PROMISE {
            let tenant = tenant.map(|tenant| tenant.terms.name.clone());
            self.found.push(Violation { promise, at: self.now, tenant, what: what.to_string() });
        }
    }
}

/// Records that `$promise` is broken unless `$holds`; the words are formatted only then.
macro_rules! require {
    ($violations:expr, $promise:ident, $tenant:expr, $holds:expr, $($words:tt)+) => {
        if !$holds {
            $violations.add($crate::invariants::violation::Promise::$promise, Some(&*$tenant), format_args!($($words)+));
        }
    };
}
pub(super) use require;
