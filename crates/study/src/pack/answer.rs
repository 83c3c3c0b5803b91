//! What a packing says. These types are its JSON: fields are only ever added.

use std::collections::BTreeSet;
use std::sync::Arc;

use cotenant_report::Results;
use cotenant_report::wording::list;
use cotenant_scenario::Spec;
use rayon::prelude::*;
use serde::Serialize;

use super::demand::{RESOURCES, Resource};
use super::judge::{Depth, Held, Judge};
use super::limit::{self, Limit};
use super::search::Placement;
use crate::plan::is_random;

const MIB: f64 = (1 << 20) as f64;

/// Which tenants share which card. `Display` gives the verdict and a table.
#[derive(Clone, Debug, Serialize)]
pub struct Packing {
    version: u32,
    pub(super) device: String,
    /// Whether every tenant has a card.
    pub(super) works: bool,
    pub(super) cards: Vec<Card>,
    /// Tenants that fail even on a card of their own.
    pub(super) unplaced: Vec<Unplaced>,
    /// The sums allow no fewer cards for the tenants that are placed.
    pub(super) least_cards: usize,
    /// The sum that decides that.
    pub(super) scarcest: Resource,
    pub(super) seeds: u32,
    pub(super) margin_pct: f64,
    pub(super) duration_s: f64,
    /// Over all the companies that were tried.
    tenants_simulated: usize,
    pub(super) notes: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Card {
    pub tenants: Vec<String>,
    /// What they ask for at the worst moment.
    pub time_pct: f64,
    /// The same, with the contexts of their processes.
    pub vram_mib: u64,
    pub vram_limit_mib: u64,
    pub has_margin: bool,
    /// If all work takes longer by the margin.
    pub holds_if_slower: bool,
    pub limit: Limit,
    pub reason: String,
    /// Each tenant's shares of the card's time and memory.
    #[serde(skip)]
    pub shares: Vec<[f64; 2]>,
    #[serde(skip)]
    pub spec: Spec,
    /// On the scenario's own seed.
    #[serde(skip)]
    pub results: Arc<Results>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Unplaced {
    pub tenants: Vec<String>,
    pub reason: String,
}

impl Packing {
    pub(super) fn new(judge: &Judge, Placement { mut cards, mut unplaced }: Placement) -> Self {
        let (fleet, spec, placed) = (judge.fleet, judge.fleet.spec, cards.concat());
        cards.sort_by_key(|card| card.iter().copied().min());
        unplaced.sort_unstable();
        judge.advance(&unplaced);
        let cards: Vec<Card> = cards.par_iter().map(|units| Card::new(judge, units, &placed)).collect();
        let failure = |&unit: &usize| Unplaced {
            tenants: fleet.units[unit].tenants.iter().map(|&it| spec.tenants[it].name.clone()).collect(),
            reason: judge.finding(&[unit], Depth::Full).err().unwrap_or_default(),
        };
        let worth = fleet.cards_worth(&placed);
        let scarcest = RESOURCES.into_iter().max_by(|&a, &b| worth[a as usize].total_cmp(&worth[b as usize]));
        let mut seen = BTreeSet::new();
        let warnings = cards.iter().flat_map(|card| &card.results.warnings).filter(|&it| seen.insert(it));
        Self {
            version: 1,
            device: spec.profile.name.clone(),
            works: unplaced.is_empty(),
            unplaced: unplaced.iter().map(failure).collect(),
            least_cards: fleet.least_cards(&placed),
            scarcest: scarcest.unwrap_or(Resource::Time),
            seeds: if is_random(spec) { judge.brief.seeds } else { 1 },
            margin_pct: judge.brief.margin.0 as f64 / 1e4,
            duration_s: spec.duration.as_seconds(),
            tenants_simulated: judge.effort(),
            notes: fragility(judge, &cards).into_iter().chain(notes(spec, &cards)).collect(),
            warnings: warnings.cloned().collect(),
            cards,
        }
    }

    /// Whether every tenant has a card on which it keeps its promises.
    pub fn works(&self) -> bool {
        self.works
    }

    /// Each card's scenario.
    pub fn scenarios(&self) -> impl Iterator<Item = &Spec> {
        self.cards.iter().map(|card| &card.spec)
    }

    /// Reasons to doubt the figures.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl Card {
    fn new(judge: &Judge, units: &[usize], placed: &[usize]) -> Self {
        let (fleet, tenants) = (judge.fleet, judge.fleet.tenants_of(units));
        let [time, memory] = [Resource::Time, Resource::Memory].map(|it| it as usize);
        let (spec, shares) = (fleet.scenario_of(&tenants), fleet.shares(&fleet.load(units)));
        let own =
            |&tenant: &usize| [time, memory].map(|it| fleet.needs[tenant].amounts[it] / fleet.capacity[it]);
        let Held { results, narrow } = judge.finding(units, Depth::Full).expect("every card was confirmed");
        let (limit, reason) = match &narrow {
            Some(why) => (Limit::Promises, format!("its promises: even alone, {why}")),
            None => limit::find(judge, units, placed),
        };
        judge.advance(units);
        Self {
            tenants: spec.tenants.iter().map(|it| it.name.clone()).collect(),
            time_pct: (shares[time] * 1e3).round() / 10.0,
            vram_mib: (shares[memory] * fleet.capacity[memory] / MIB).round() as u64,
            vram_limit_mib: (fleet.capacity[memory] / MIB).round() as u64,
            has_margin: narrow.is_none(),
            holds_if_slower: judge.holds_if_slower(units),
            limit,
            reason,
            shares: tenants.iter().map(own).collect(),
            results,
            spec,
        }
    }
}

/// A note on the cards that would fail if the simulator erred by the margin.
fn fragility(judge: &Judge, cards: &[Card]) -> Option<String> {
    let numbered = (1..).zip(cards).filter(|(_, card)| !card.holds_if_slower);
    let numbers: Vec<_> = numbered.map(|(number, _): (usize, _)| number.to_string()).collect();
    (!numbers.is_empty()).then(|| {
        format!(
            "If all work took {}% longer, {} {} would fail.{}",
            judge.brief.margin.0 as f64 / 1e4,
            if numbers.len() == 1 { "card" } else { "cards" },
            list(&numbers, 8),
            if judge.brief.is_strict { "" } else { " `--strict-margin` shares only cards that would not." }
        )
    })
}

fn notes(spec: &Spec, cards: &[Card]) -> Vec<String> {
    let shares_process = |card: &Card| card.spec.tenants.iter().filter(|it| it.process.is_none()).count() > 1;
    let shares_guess =
        |card: &Card| card.tenants.len() > 1 && card.spec.tenants.iter().any(|it| it.guesses_pieces);
    let notes = [
        (
            cards.iter().any(|card| !card.has_margin),
            "A process that has no margin even alone gets a card to itself.",
        ),
        (
            cards.iter().any(shares_guess),
            "Work with no `pieces` is taken for a typical model's short kernels, and longer ones can need more cards. Record the real ones with `cotenant exec --record`.",
        ),
        (
            cards.iter().any(shares_process),
            "Tenants with no `process` are simulated in one process on each card. If they are separate programs, give each a `process`.",
        ),
        (
            is_random(spec),
            "The scenario is random, so what holds on these seeds can still fail on a rarer coincidence.",
        ),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned()).collect()
}
