//! The order of the work. A large fleet is packed in batches of a few cards, so that cost grows with its size and no faster.

use rayon::prelude::*;

use super::emptying::reduce;
use super::filling::fill;
use super::judge::{Depth, Judge};

/// The steps of progress for each tenant: it is put on a card, the cards are reduced, and its card is confirmed.
pub(super) const STEPS: u64 = 3;
/// About how many cards a batch fills.
const BATCH_CARDS: usize = 12;
/// The trades that may be simulated: so many for each unit, and so many more in all, which a small fleet can afford.
const TRADES_PER_UNIT: usize = 2;
const TRADES: usize = 300;

/// Each unit is on a card that holds in full, or fails on a card of its own.
#[derive(Default)]
pub(super) struct Placement {
    pub cards: Vec<Vec<usize>>,
    pub unplaced: Vec<usize>,
}

pub(super) fn place(judge: &Judge) -> Placement {
    place_all(judge, (0..judge.fleet.units.len()).collect(), &|units| judge.advance(units))
}

type Advance<'a> = &'a (dyn Fn(&[usize]) + Sync);

fn place_all(judge: &Judge, mut units: Vec<usize>, advance: Advance) -> Placement {
    let fleet = judge.fleet;
    let count = fleet.least_cards(&units) / BATCH_CARDS;
    if count < 2 {
        return place_batch(judge, units, advance);
    }
    // Dealt in order of weight, every batch has units of every size.
    units.sort_by(|&a, &b| fleet.units[a].weight.total_cmp(&fleet.units[b].weight));
    let batch = |first| place_batch(judge, units[first..].iter().copied().step_by(count).collect(), advance);
    let (mut all, mut lightest) = (Placement::default(), Vec::new());
    for mut batch in (0..count).into_par_iter().map(batch).collect::<Vec<_>>() {
        batch.cards.sort_by(|a, b| fleet.weight(b).total_cmp(&fleet.weight(a)));
        // Each batch ends in cards that are partly empty, which are packed again together.
        lightest.extend(batch.cards.drain(batch.cards.len().saturating_sub(2)..));
        all.cards.extend(batch.cards);
        all.unplaced.extend(batch.unplaced);
    }
    let again = place_all(judge, lightest.concat(), &|_| ());
    all.cards.extend(if again.unplaced.is_empty() && again.cards.len() < lightest.len() {
        again.cards
    } else {
        lightest
    });
    all
}

/// Short runs find a packing. The units of any card that then fails in full are packed again by full runs.
fn place_batch(judge: &Judge, units: Vec<usize>, advance: Advance) -> Placement {
    let holding_alone = |units: Vec<usize>, depth| -> (Vec<usize>, Vec<usize>) {
        units.into_par_iter().partition(|&unit| judge.holds(&[unit], depth))
    };
    let (likely, doubtful) = holding_alone(units.clone(), Depth::Screening);
    advance(&doubtful);
    let trades = units.len() * TRADES_PER_UNIT + TRADES * units.len() / judge.fleet.units.len();
    let cards = reduce(judge, fill(judge, likely, Depth::Screening, advance), Depth::Screening, trades);
    advance(&units);
    let (mut cards, failed): (Vec<_>, Vec<_>) = cards.into_par_iter().partition(|card| {
        let holds = judge.holds(card, Depth::Full);
        advance(if holds { card } else { &[] });
        holds
    });
    let unsettled = [failed.concat(), doubtful].concat();
    let (homeless, unplaced) = holding_alone(unsettled, Depth::Full);
    advance(&unplaced);
    if !homeless.is_empty() {
        cards.extend(fill(judge, homeless, Depth::Full, advance));
        cards = reduce(judge, cards, Depth::Full, trades / 2);
    }
    Placement { cards, unplaced }
}
