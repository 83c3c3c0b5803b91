//! Validations as text, JSON and a page.

use std::fmt;

use cotenant_report::wording::{columns, count, figure, list};
use cotenant_report::{Emphasis, Page, Point, Verdict, printable};
use serde::Serialize;

use super::Validation;
use super::errors::{Errors, Figure, Metric};

/// The rows of the table at the top of the page.
const WORST_SHOWN: usize = 5;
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
        let mut judged: Vec<_> =
            self.cards.iter().flat_map(|card| card.judged().map(move |figure| (card, figure))).collect();
        // Cards have limits of their own, so the worst is the one furthest past its limit, or nearest to it.
        let excess = |(card, it): &(&Validation, &Figure)| it.error_pct.abs() - card.tolerance.worst_pct;
        judged.sort_by(|a, b| excess(b).total_cmp(&excess(a)));
        judged.truncate(WORST_SHOWN);
        let worst = judged.first().map(|(card, figure)| card.worst_case(figure)).unwrap_or_default();
        let verdict = Verdict::new(self.passed, format!("{} {worst}", self.outcome()).trim_end());

        let row = |(card, figure): &(&Validation, &Figure)| {
            let mut row = card.figure_row(figure);
            row.insert(1, card.card.clone());
            row
        };
        let heading = [&FIGURES[..1], &["on"], &FIGURES[1..]].concat();
        let flagged_rows = judged.iter().map(|(card, figure)| card.is_past_limit(figure)).collect();
        let page = Page::new("The simulator against real cards", verdict).table_with(
            "The worst cases",
            &heading,
            judged.iter().map(row).collect(),
            &Emphasis { flagged_rows, ..Emphasis::default() },
        );
        self.cards.iter().fold(page, |page, card| card.add_to(page))
    }

    fn outcome(&self) -> String {
        let cards = self.cards.iter().filter(|card| card.passed == self.passed);
        let cards: Vec<_> = cards.map(|card| format!("the {}", card.card)).collect();
        format!("The simulator {} on {}.", if self.passed { "passes" } else { "fails" }, list(&cards, 4))
    }
}

impl fmt::Display for Validations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for card in &self.cards {
            writeln!(f, "{}\n{}\n", printable(&card.title()), printable(&card.origin))?;
            if !card.figures.is_empty() {
                let rows = card.figures.iter().map(|it| card.figure_row(it)).collect();
                writeln!(f, "{}\n", columns(&FIGURES, rows, 3))?;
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

    /// The figures that decide whether it passes.
    fn judged(&self) -> impl Iterator<Item = &Figure> {
        self.figures.iter().filter(|it| it.fitted == self.unfitted.is_none())
    }

    fn is_past_limit(&self, figure: &Figure) -> bool {
        figure.error_pct.abs() > self.tolerance.worst_pct
    }

    fn worst_case(&self, it: &Figure) -> String {
        let (metric, unit) = it.metric.name_and_unit();
        let gap = if it.metric == Metric::ProgressPct { "" } else { " " };
        format!(
            "Its worst case is {} on the {}, where it errs by {:+.1}% (limit {}%): the {metric} of {} is {}{gap}{unit}, \
             and it predicts {}{gap}{unit}.",
            fitted(&it.case, it.fitted),
            self.card,
            it.error_pct,
            self.tolerance.worst_pct,
            it.tenant,
            figure(Some(it.measured)),
            figure(Some(it.simulated)),
        )
    }

    fn figure_row(&self, it: &Figure) -> Vec<String> {
        let flag = if self.is_past_limit(it) { "! " } else { "" };
        let (metric, unit) = it.metric.name_and_unit();
        vec![
            fitted(&it.case, it.fitted),
            it.tenant.clone(),
            format!("{metric}, {unit}"),
            figure(Some(it.measured)),
            size(it.noise_pct),
            figure(Some(it.simulated)),
            format!("{flag}{:+.1}%", it.error_pct),
            format!("{:+.1}%", it.naive_error_pct),
        ]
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
        let mut page = page
            .section(&self.title(), &self.origin, &Verdict::new(self.passed, self.verdict()))
            .table("Errors by kind", &ERRORS, self.error_rows());
        for metric in [Metric::MeanLatencyMs, Metric::ProgressPct] {
            let (title, unit) = metric.name_and_unit();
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
        let mut figures: Vec<_> = self.figures.iter().collect();
        figures.sort_by(|a, b| b.error_pct.abs().total_cmp(&a.error_pct.abs()));
        let flagged_rows = figures.iter().map(|it| self.is_past_limit(it)).collect();
        page.table_with(
            &format!("{}: every figure, largest error first", self.card),
            &FIGURES,
            figures.iter().map(|it| self.figure_row(it)).collect(),
            &Emphasis { flagged_rows, ..Emphasis::default() },
        )
    }
}

impl Metric {
    fn name_and_unit(self) -> (&'static str, &'static str) {
        match self {
            Self::MeanLatencyMs => ("latency", "ms"),
            Self::ProgressPct => ("progress", "%"),
        }
    }
}

fn fitted(name: &str, fitted: bool) -> String {
    if fitted { format!("{name} (fitted)") } else { name.to_owned() }
}

fn size(pct: Option<f64>) -> String {
    pct.map_or_else(|| "-".to_owned(), |pct| format!("{pct:.1}%"))
}
