//! Results in words and as a table.

use std::fmt;

use cotenant_core::{DropCause, Nanos};

use super::fields::{Decision, Latency, Results, TenantResults, VramAction, VramResults};
use crate::wording::{columns, count, drop_cause, figure, list, percent, printable};

/// The most lines of one kind under the table; the JSON has the others.
const MOST_LINES: usize = 12;

/// The answer in a sentence.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// Whether it is good news.
    pub ok: bool,
    /// The sentence.
    pub text: String,
}

impl Verdict {
    /// A verdict that says `text`.
    pub fn new(ok: bool, text: impl Into<String>) -> Self {
        Self { ok, text: text.into() }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", if self.ok { "OK" } else { "NOT OK" }, printable(&self.text))
    }
}

impl Results {
    /// Whether every deadline, floor and expectation was met and every tenant got its memory and some of the card; if not, what failed.
    pub fn verdict(&self) -> Verdict {
        let broken = (!self.broken_promises.is_empty()).then(|| "the scheduler broke a promise".to_owned());
        let unmet = match self.unmet_expectations.len() {
            0 => None,
            1 => Some("an expectation is not met".to_owned()),
            many => Some(format!("{many} expectations are not met")),
        };
        let of_tenants = self.tenants.iter().flat_map(|tenant| tenant.failures(&self.vram));
        let failures: Vec<String> = broken.into_iter().chain(unmet).chain(of_tenants).collect();
        if !failures.is_empty() {
            return Verdict::new(false, format!("{}.", list(&failures, 4)));
        }
        let any = |test: fn(&TenantResults) -> bool| self.tenants.iter().any(test);
        let mut kept = Vec::new();
        if any(|tenant| tenant.deadline_ms.is_some()) {
            kept.push("no deadline was missed".to_owned());
        }
        if any(|tenant| tenant.floor_held.is_some()) {
            kept.push("every floor held".to_owned());
        }
        if kept.is_empty() {
            let completed = self.tenants.iter().fold(0, |sum, tenant| tenant.completed.saturating_add(sum));
            kept.push(format!("{} completed, with no deadline or floor to judge", count(completed, "job")));
        }
        Verdict::new(true, format!("{}.", list(&kept, 2)))
    }

    /// What was run, in a line.
    pub(crate) fn caption(&self) -> String {
        let Self { device, backend, policy, seed, .. } = self;
        let seed = if backend == "live" { String::new() } else { format!(", seed {seed}") };
        format!("{device} ({backend}), policy {policy}, {}{seed}", seconds(self.duration_s))
    }

    /// The heading and the rows of the tenants' table, less the columns that would say nothing.
    pub(crate) fn table(&self) -> (Vec<&'static str>, Vec<Vec<String>>) {
        let shown = |column: &&Column| column.needed.is_none_or(|needed| self.tenants.iter().any(needed));
        let row = |tenant| COLUMNS.iter().filter(shown).map(|column| (column.cell)(tenant)).collect();
        let heading = COLUMNS.iter().filter(shown).map(|column| column.title).collect();
        (heading, self.tenants.iter().map(row).collect())
    }

    /// Broken promises and expectations; then for each tenant with late or dropped jobs, the largest causes.
    pub(crate) fn reasons(&self) -> Vec<String> {
        let reason = |tenant: &TenantResults| {
            let sentences: Vec<String> = tenant.why_late().into_iter().chain(tenant.why_dropped()).collect();
            (!sentences.is_empty()).then(|| format!("{}: {}.", tenant.name, sentences.join("; ")))
        };
        let breaches = self.broken_promises.iter().chain(&self.unmet_expectations);
        breaches
            .map(|sentence| format!("{sentence}."))
            .chain(self.tenants.iter().filter_map(reason))
            .collect()
    }

    /// Whether memory was ever contended, so that the governor's decisions are worth reading.
    pub(crate) fn memory_was_contended(&self) -> bool {
        let routine =
            |decision: &Decision| matches!(decision.action, VramAction::Admitted | VramAction::Released);
        !self.vram.decisions.iter().all(routine)
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (heading, rows) = self.table();
        writeln!(f, "{}\n{}\n", self.verdict(), printable(&self.caption()))?;
        writeln!(f, "{}", columns(&heading, rows, 1))?;
        let remarks = [self.reasons(), self.notes.clone()].concat();
        if !remarks.is_empty() {
            writeln!(f)?;
            write_lines(f, "", &remarks, 0)?;
        }
        let vram = &self.vram;
        if vram.peak_mib > 0 || self.memory_was_contended() {
            let governor = if vram.governed { "" } else { ", governor off" };
            writeln!(
                f,
                "\nVRAM: peak {} MiB of a budget of {} MiB{governor}",
                vram.peak_mib, vram.budget_mib
            )?;
        }
        if self.memory_was_contended() {
            let line = |it: &Decision| format!("{:>8.3} s  {} {}", it.at_s, it.tenant, it.reason);
            let lines: Vec<String> = vram.decisions.iter().map(line).collect();
            write_lines(f, "  ", &lines, vram.decisions_omitted)?;
        }
        Ok(())
    }
}

fn write_lines(f: &mut fmt::Formatter<'_>, indent: &str, lines: &[String], omitted: u64) -> fmt::Result {
    for line in lines.iter().take(MOST_LINES) {
        writeln!(f, "{indent}{}", printable(line))?;
    }
    match omitted.saturating_add(lines.len().saturating_sub(MOST_LINES) as u64) {
        0 => Ok(()),
        more => writeln!(f, "{indent}and {more} more (see --json)"),
    }
}

fn seconds(amount: f64) -> Nanos {
    Nanos((amount * 1e9).round() as u64)
}

impl TenantResults {
    fn failures(&self, vram: &VramResults) -> Vec<String> {
        let name = &self.name;
        let mut failures = Vec::new();
        if self.deadline_misses > 0 {
            failures.push(format!(
                "{name} missed {} of {}",
                self.deadline_misses,
                count(self.arrived, "deadline")
            ));
        }
        if self.floor_held == Some(false) {
            let (least, floor) = (percent(self.min_window_progress_pct), self.floor_pct.unwrap_or(0.0));
            failures.push(format!("{name} fell to {least} against its floor of {floor}%"));
        }
        if self.out_of_memory > 0 {
            failures.push(format!("{name} ran out of memory {}", count(self.out_of_memory, "time")));
        }
        if self.refusals > 0 {
            let for_good =
                vram.decisions.iter().any(|it| it.action == VramAction::Refused && it.tenant == *name);
            failures.push(format!(
                "{name} {}",
                if for_good { "was refused memory" } else { "found no room in VRAM" }
            ));
        }
        if self.crashed {
            failures.push(format!("{name} crashed"));
        }
        if self.starved && failures.is_empty() {
            failures.push(format!(
                "{name} {}",
                if self.completed == 0 { "completed nothing" } else { "was starved" }
            ));
        }
        failures
    }

    fn why_late(&self) -> Option<String> {
        let why = self.explanation.as_ref().filter(|why| why.delay_ms > 0.0)?;
        let mut shares = why.causes.iter().map(|delay| (delay, 100.0 * delay.ms / why.delay_ms));
        let (largest, share) = shares.next()?;
        let next = shares.next().filter(|&(_, share)| share >= 5.0);
        Some(format!(
            "the largest cause of delay is {largest} ({share:.0}%){}",
            next.map_or_else(String::new, |(delay, share)| format!(", then {delay} ({share:.0}%)")),
        ))
    }

    fn why_dropped(&self) -> Option<String> {
        let causes = [
            (self.drops.queue_full, DropCause::QueueFull),
            (self.drops.replaced, DropCause::Replaced),
            (self.drops.shed, DropCause::Shed),
            (self.drops.failed, DropCause::Failed),
            (self.drops.evicted, DropCause::Evicted),
            (self.drops.tenant_gone, DropCause::TenantGone),
        ];
        let causes: Vec<_> = causes
            .iter()
            .filter(|it| it.0 > 0)
            .map(|&(n, cause)| format!("{n} {}", drop_cause(cause)))
            .collect();
        (!causes.is_empty()).then(|| format!("jobs dropped: {}", list(&causes, 6)))
    }
}

fn median_and_tail(latency: Option<Latency>) -> String {
    let both = latency.filter(|it| it.p50.is_some());
    both.map_or_else(|| figure(None), |it| format!("{}, {}", figure(it.p50), figure(it.p99)))
}

struct Column {
    title: &'static str,
    cell: fn(&TenantResults) -> String,
    /// The column is shown only if this holds for some tenant.
    needed: Option<fn(&TenantResults) -> bool>,
}

const fn always(title: &'static str, cell: fn(&TenantResults) -> String) -> Column {
    Column { title, cell, needed: None }
}

const fn when(needed: fn(&TenantResults) -> bool, column: Column) -> Column {
    Column { needed: Some(needed), ..column }
}

const COLUMNS: [Column; 17] = [
    always("tenant", |it| it.name.clone()),
    always("SMs", |it| if it.granted_sms == 0 { figure(None) } else { it.granted_sms.to_string() }),
    always("arrived", |it| it.arrived.to_string()),
    always("done", |it| it.completed.to_string()),
    when(|it| it.dropped > 0, always("dropped", |it| it.dropped.to_string())),
    always("missed", |it| it.deadline_ms.map_or_else(|| figure(None), |_| it.deadline_misses.to_string())),
    always("p50 ms", |it| figure(it.latency_ms.p50)),
    always("p99 ms", |it| figure(it.latency_ms.p99)),
    always("max ms", |it| figure(it.latency_ms.max)),
    when(
        |it| it.first_token_ms.is_some(),
        always("first token p50, p99", |it| median_and_tail(it.first_token_ms)),
    ),
    when(
        |it| it.between_tokens_ms.is_some(),
        always("between tokens p50, p99", |it| median_and_tail(it.between_tokens_ms)),
    ),
    always("progress", |it| percent(it.progress_pct.filter(|_| it.arrived > 0))),
    when(
        |it| it.min_window_progress_pct.is_some(),
        always("worst window", |it| percent(it.min_window_progress_pct)),
    ),
    when(|it| it.floor_pct.is_some(), always("floor", |it| percent(it.floor_pct))),
    when(|it| it.evictions > 0, always("evictions", |it| it.evictions.to_string())),
    when(|it| it.vram_waits > 0, always("VRAM wait ms", |it| figure(it.longest_vram_wait_ms))),
    when(|it| it.refusals > 0, always("refusals", |it| it.refusals.to_string())),
];
