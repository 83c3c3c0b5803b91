//! A packing as text and as a page.

use std::fmt;

use cotenant_report::wording::{columns, count, figure, list, percent};
use cotenant_report::{Bar, Page, Verdict, printable};

use super::answer::{Card, Packing};

const CARDS: [&str; 5] = ["card", "tenants", "time", "VRAM, GiB", "limited by"];
const TENANTS: [&str; 8] = ["tenant", "card", "time", "missed", "max ms", "deadline ms", "progress", "floor"];
/// Cards that the page draws.
const MOST_DRAWN: usize = 64;

impl Packing {
    /// One page with the verdict, each card's load and limit, and what each tenant gets.
    pub fn page(&self) -> Page<'static> {
        let page = Page::new(self.caption(), self.verdict()).warnings(self.warnings());
        let mut page = self.remarks().fold(page, |page, line| page.text(&line));
        if self.cards.is_empty() {
            return page;
        }
        let row = |(number, card): (usize, &Card)| [card.row(number), vec![card.reason.clone()]].concat();
        page = page.table("The cards", &CARDS, self.numbered().map(row).collect());
        let bars = |resource: usize| {
            let bar = |(number, card): (usize, &Card)| Bar {
                label: format!("card {number}"),
                parts: card.tenants.iter().cloned().zip(card.shares.iter().map(|it| it[resource])).collect(),
                total: [card.time_pct / 100.0, card.vram_mib as f64 / card.vram_limit_mib as f64][resource],
            };
            self.numbered().take(MOST_DRAWN).map(bar).collect::<Vec<_>>()
        };
        let title = match self.cards.len() > MOST_DRAWN {
            true => format!("Who takes what, on the first {MOST_DRAWN} cards"),
            false => "Who takes what".to_owned(),
        };
        let tenants = self.numbered().flat_map(|(number, card)| card.tenant_rows(number)).collect();
        page.bars(&title, &[("Time", bars(0)), ("VRAM", bars(1))]).table("The tenants", &TENANTS, tenants)
    }

    fn numbered(&self) -> impl Iterator<Item = (usize, &Card)> {
        (1..).zip(&self.cards)
    }

    fn verdict(&self) -> Verdict {
        let placed = self.cards.iter().map(|card| card.tenants.len() as u64).sum();
        let bound = match self.cards.len() {
            0 | 1 => String::new(),
            cards if cards <= self.least_cards => {
                format!(", the fewest that their {} allows", self.scarcest.name())
            }
            _ => format!("; by {} alone they need {}", self.scarcest.name(), self.least_cards),
        };
        let keep = if placed == 1 { "keeps its" } else { "keep their" };
        let packed = format!(
            "{} {keep} promises on {}{bound}.",
            count(placed, "tenant"),
            count(self.cards.len() as u64, "card")
        );
        let unplaced: Vec<_> = self.unplaced.iter().flat_map(|it| it.tenants.clone()).collect();
        let text = match (self.works, placed) {
            (true, _) => packed,
            (false, 0) => format!("no card keeps the promises of {}.", list(&unplaced, 4)),
            (false, _) => format!("no card keeps the promises of {}. Otherwise {packed}", list(&unplaced, 4)),
        };
        Verdict::new(self.works, text)
    }

    fn caption(&self) -> String {
        format!(
            "{}, each card simulated for {} s on {}, with a margin of {}%",
            self.device,
            self.duration_s,
            count(self.seeds.into(), "seed"),
            self.margin_pct
        )
    }

    fn remarks(&self) -> impl Iterator<Item = String> {
        let failures = self.unplaced.iter().map(|it| match &it.tenants[..] {
            [name] => format!("With {name} alone on a card, {}.", it.reason),
            names => format!("With the process of {} alone on a card, {}.", list(names, 4), it.reason),
        });
        failures.chain(self.notes.clone())
    }
}

impl Card {
    fn row(&self, number: usize) -> Vec<String> {
        let gib = |mib: u64| mib as f64 / 1024.0;
        let memory = format!("{:.1} of {:.1}", gib(self.vram_mib), gib(self.vram_limit_mib));
        vec![number.to_string(), self.tenants.len().to_string(), percent(Some(self.time_pct)), memory]
    }

    fn tenant_rows(&self, number: usize) -> impl Iterator<Item = Vec<String>> {
        self.results.tenants.iter().zip(&self.shares).map(move |(it, [time, _])| {
            vec![
                it.name.clone(),
                number.to_string(),
                percent(Some(100.0 * time)),
                it.deadline_ms.map_or_else(|| figure(None), |_| it.deadline_misses.to_string()),
                figure(it.latency_ms.max),
                figure(it.deadline_ms),
                percent(it.progress_pct),
                percent(it.floor_pct),
            ]
        })
    }
}

impl fmt::Display for Packing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", self.verdict(), printable(&self.caption()))?;
        if !self.cards.is_empty() {
            let table =
                columns(&CARDS[..4], self.numbered().map(|(number, card)| card.row(number)).collect(), 1);
            let reasons = [CARDS[4]].into_iter().chain(self.cards.iter().map(|card| &*card.reason));
            writeln!(f)?;
            table
                .lines()
                .zip(reasons)
                .try_for_each(|(line, why)| writeln!(f, "{line}  {}", printable(why)))?;
            writeln!(f)?;
        }
        for (number, card) in self.numbered() {
            writeln!(f, "card {number}: {}", printable(&card.tenants.join(", ")))?;
        }
        writeln!(f)?;
        self.remarks().try_for_each(|line| writeln!(f, "{}", printable(&line)))
    }
}
