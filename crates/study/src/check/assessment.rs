//! What `check` concludes.

use std::fmt;

use cotenant_core::{Header, Nanos};
use cotenant_scenario::{Spec, TenantSpec};
use serde::Serialize;

use super::member::Member;

/// What is found of one lane.
#[derive(Debug, Default)]
pub(super) struct Verdict {
    pub conflicts: Vec<Conflict>,
    /// A tenant, its slack, and what it can count on.
    pub outlooks: Vec<(usize, Option<Nanos>, String)>,
    pub notes: Vec<String>,
}

/// Whether a scenario's promises can all hold. `Display` puts it in words.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Assessment {
    /// The version of this format.
    pub version: u32,
    /// Whether there is no conflict.
    pub holds: bool,
    /// What stands in the way.
    pub conflicts: Vec<Conflict>,
    /// What each tenant can count on.
    pub tenants: Vec<Outlook>,
    /// What breaks no promise but is worth knowing.
    pub notes: Vec<String>,
    /// Reasons to doubt the figures.
    pub warnings: Vec<String>,
}

/// Promises that cannot be kept together.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Conflict {
    /// Which kind of promise gives way.
    pub kind: ConflictKind,
    /// Whose.
    pub tenant: String,
    /// Why, in words.
    pub problem: String,
    /// Changes of which any one would do.
    pub remedies: Vec<String>,
    /// The longest piece with which this tenant's lane has no conflict, if a finer cut is a remedy.
    pub longest_safe_piece_ms: Option<f64>,
    #[serde(skip)]
    pub(super) index: usize,
}

/// A kind of promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ConflictKind {
    /// A tenant may miss its deadline.
    Deadline,
    /// A tenant may fall below its floor.
    Floor,
    /// A tenant will be refused, kept waiting for long, or evicted although it should stay.
    Vram,
    /// A tenant with no floor will get no time, because any would cost a deadline.
    Starvation,
}

/// What one tenant can count on.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Outlook {
    /// Its name.
    pub name: String,
    /// For a deadline that holds, the least time that is left over.
    pub slack_ms: Option<f64>,
    /// For a tenant whose memory is swapped, what its return takes if the others are idle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub swap_ms: Option<f64>,
    /// About how long it takes if they have only just got work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vram_wait_ms: Option<f64>,
    /// In words.
    pub outlook: String,
}

impl Conflict {
    pub(super) fn new(kind: ConflictKind, member: &Member, problem: String) -> Self {
        let (tenant, index) = (member.name().to_owned(), member.index);
        Self { kind, tenant, problem, remedies: Vec::new(), longest_safe_piece_ms: None, index }
    }

    pub(super) fn remedied_by(mut self, remedy: impl Into<String>) -> Self {
        self.remedies.push(remedy.into());
        self
    }
}

impl Assessment {
    /// The version that this release writes.
    pub const VERSION: u32 = 1;

    pub(super) fn new(spec: &Spec, header: &Header) -> Self {
        let outlook = |tenant: &TenantSpec| {
            let outlook = if tenant.joins < spec.duration { "no promise" } else { "joins after the end" };
            Outlook { name: tenant.name.clone(), outlook: outlook.to_owned(), ..Outlook::default() }
        };
        Self {
            version: Self::VERSION,
            holds: true,
            conflicts: Vec::new(),
            tenants: spec.tenants.iter().map(outlook).collect(),
            notes: Vec::new(),
            warnings: header.warnings.clone(),
        }
    }

    pub(super) fn take(&mut self, verdict: Verdict) {
        for (index, slack, outlook) in verdict.outlooks {
            (self.tenants[index].slack_ms, self.tenants[index].outlook) =
                (slack.map(Nanos::as_millis), outlook);
        }
        self.conflicts.extend(verdict.conflicts);
        self.notes.extend(verdict.notes);
    }

    pub(super) fn concluded(mut self) -> Self {
        for conflict in &self.conflicts {
            let tenant = &mut self.tenants[conflict.index];
            (tenant.slack_ms, tenant.outlook) = (None, "in conflict".to_owned());
        }
        self.holds = self.conflicts.is_empty();
        self
    }
}

impl Outlook {
    /// What its requests wait for memory, in words.
    pub(super) fn swapping(&self) -> Option<String> {
        let (swap, wait) = self.swap_ms.zip(self.vram_wait_ms)?;
        let rounded =
            |ms: f64| Nanos::millis(if ms < 1e3 { ms.ceil() } else { (ms / 100.0).round() * 100.0 } as u64);
        let busy = (wait > swap).then(|| format!(", or in about {} if the others are busy", rounded(wait)));
        Some(format!("returns from a swap in {}{}", rounded(swap), busy.unwrap_or_default()))
    }
}

impl fmt::Display for Assessment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.conflicts.len() {
            0 => writeln!(f, "OK: the deadlines, floors and VRAM can all hold.")?,
            1 => writeln!(f, "NOT OK: the promises cannot all be kept; there is one conflict.")?,
            count => writeln!(f, "NOT OK: the promises cannot all be kept; there are {count} conflicts.")?,
        }
        for conflict in &self.conflicts {
            writeln!(f, "\n{}.", conflict.problem)?;
            for (position, remedy) in conflict.remedies.iter().enumerate() {
                writeln!(f, "  {} {remedy}", if position == 0 { "fix:" } else { " or:" })?;
            }
        }
        writeln!(f)?;
        let names: Vec<_> =
            self.tenants.iter().map(|tenant| cotenant_report::printable(&tenant.name)).collect();
        let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
        for (name, tenant) in names.iter().zip(&self.tenants) {
            let swaps = tenant.swapping().map(|words| format!("; {words}"));
            writeln!(f, "{name:width$}  {}{}", tenant.outlook, swaps.unwrap_or_default())?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))
    }
}
