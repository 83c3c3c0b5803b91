//! Validations as text, JSON and a page.

use std::fmt;

use cotenant_report::wording::{columns, count, figure};
use cotenant_report::{Page, Point, Verdict, printable};
use serde::Serialize;

use super::Validation;
use super::errors::{Errors, Figure, Metric};

const FIGURES: [&str; 8] = ["case", "tenant", "figure", "card", "noise", "simulator", "error", "naive error"];
const ERRORS: [&str; 10] = [
    "kind",
    "cases",
    "figures",
    "mean error",
    "worst",
    "naive mean",
    "naive worst",
    "card noise",
    "worst noise",
    "p99 error",
];

/// The simulator against one card or several. `Display` gives every error, then the verdict.
#[derive(Clone, Debug, Serialize)]
pub struct Validations {
    version: u32,
    passed: bool,
    cards: Vec<Validation>,
}

impl Validations {
    /// All of `cards` together.
    pub fn new(cards: Vec<Validation>) -> Self {
        Self { version: 1, passed: cards.iter().all(|card| card.passed), cards }
    }

    /// Whether every card's errors are within the tolerance, with no case lost to a failure.
    pub fn passed(&self) -> bool {
        self.passed
    }

    /// The page, with simulated against measured values.
    pub fn page(&self) -> Page<'static> {
        let verdicts: Vec<_> = self.cards.iter().map(Validation::verdict).collect();
        let page =
            Page::new("The simulator against real cards", Verdict::new(self.passed, verdicts.join(" ")));
        self.cards.iter().fold(page, |page, card| card.add_to(page))
    }
}

impl fmt::Display for Validations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for card in &self.cards {
            writeln!(f, "{}\n{}\n", printable(&card.title()), printable(&card.origin))?;
            if !card.figures.is_empty() {
                writeln!(f, "{}\n", columns(&FIGURES, card.figure_rows(), 3))?;
                writeln!(f, "{}\n", columns(&ERRORS, card.error_rows(), 1))?;
            }
            let omissions = card.omission_rows();
            for row in &omissions {
                writeln!(f, "{}", printable(&format!("{} {}: {}", row[1], row[0], row[2])))?;
            }
            if !omissions.is_empty() {
                writeln!(f)?;
            }
        }
        self.cards.iter().try_for_each(|card| writeln!(f, "{}", printable(&card.verdict())))
    }
}

impl Validation {
    fn title(&self) -> String {
        format!("{} against the profile {}", self.card, self.profile)
    }

    fn verdict(&self) -> String {
        let (card, limit) = (&self.card, self.tolerance);
        let outcome = if self.passed { "passes" } else { "fails" };
        let lost = match self.failed.len() + self.unpredicted.len() {
            0 => String::new(),
            lost => format!(" {} could not be compared.", count(lost as u64, "more case")),
        };
        let (errors, kind) = match (self.unfitted, self.fitted) {
            (Some(errors), _) => (errors, "unfitted case"),
            (None, Some(errors)) => (errors, "fitted case"),
            (None, None) => return format!("{card} fails: no case gave a figure to compare."),
        };
        format!(
            "{card} {outcome}: over {} the mean error is {:.1}% and the worst {:.1}% (limits {}% and {}%); \
             the naive model's are {:.1}% and {:.1}%.{lost}",
            count(errors.cases as u64, kind),
            errors.mean_pct,
            errors.worst_pct,
            limit.mean_pct,
            limit.worst_pct,
            errors.naive_mean_pct,
            errors.naive_worst_pct,
        )
    }

    fn figure_rows(&self) -> Vec<Vec<String>> {
        let row = |it: &Figure| {
            let flag = if it.error_pct.abs() > self.tolerance.worst_pct { "! " } else { "" };
            vec![
                fitted(&it.case, it.fitted),
                it.tenant.clone(),
                it.metric.label().to_owned(),
                figure(Some(it.measured)),
                size(it.noise_pct),
                figure(Some(it.simulated)),
                format!("{flag}{:+.1}%", it.error_pct),
                format!("{:+.1}%", it.naive_error_pct),
            ]
        };
        self.figures.iter().map(row).collect()
    }

    fn error_rows(&self) -> Vec<Vec<String>> {
        let row = |name: String, it: Errors| {
            let sizes = [it.mean_pct, it.worst_pct, it.naive_mean_pct, it.naive_worst_pct].map(Some);
            let sizes = sizes.into_iter().chain([it.noise_mean_pct, it.noise_worst_pct, it.p99_mean_pct]);
            [name, it.cases.to_string(), it.figures.to_string()].into_iter().chain(sizes.map(size)).collect()
        };
        let totals = [("all unfitted", self.unfitted), ("all fitted", self.fitted)];
        let totals = totals.into_iter().filter_map(|(name, errors)| Some(row(name.to_owned(), errors?)));
        self.groups.iter().map(|it| row(fitted(&it.name, it.fitted), it.errors)).chain(totals).collect()
    }

    fn omission_rows(&self) -> Vec<Vec<String>> {
        let kinds =
            [("skipped", &self.skipped), ("failed", &self.failed), ("not simulated", &self.unpredicted)];
        let rows = kinds.into_iter().flat_map(|(kind, omissions)| {
            omissions.iter().map(move |it| vec![it.case.clone(), kind.to_owned(), it.reason.clone()])
        });
        rows.collect()
    }

    fn add_to(&self, page: Page<'static>) -> Page<'static> {
        let mut page = page.table(&self.title(), &ERRORS, self.error_rows()).text(&self.origin);
        for (metric, title, unit) in
            [(Metric::MeanLatencyMs, "latency", "ms"), (Metric::ProgressPct, "progress", "%")]
        {
            let point = |it: &Figure| Point {
                label: format!("{}, {}", it.case, it.tenant),
                group: fitted(&it.group, it.fitted),
                measured: it.measured,
                simulated: it.simulated,
            };
            let points: Vec<_> = self.figures.iter().filter(|it| it.metric == metric).map(point).collect();
            if !points.is_empty() {
                page =
                    page.scatter(&format!("{}: {title}", self.card), unit, &points, self.tolerance.worst_pct);
            }
        }
        let omissions = self.omission_rows();
        if !omissions.is_empty() {
            page =
                page.table(&format!("{}: cases left out", self.card), &["case", "outcome", "why"], omissions);
        }
        page.table(&format!("{}: every figure", self.card), &FIGURES, self.figure_rows())
    }
}

impl Metric {
    fn label(self) -> &'static str {
        match self {
            Self::MeanLatencyMs => "latency, ms",
            Self::ProgressPct => "progress, %",
        }
    }
}

fn fitted(name: &str, fitted: bool) -> String {
    if fitted { format!("{name} (fitted)") } else { name.to_owned() }
}

fn size(pct: Option<f64>) -> String {
    pct.map_or_else(|| "-".to_owned(), |pct| format!("{pct:.1}%"))
}
