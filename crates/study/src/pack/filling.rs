//! Filling cards one after another, largest unit first.

use super::demand::{Fleet, Resource, lacking};
use super::judge::{Depth, Judge};

/// A card is closed once it has refused this many units.
const REFUSALS: usize = 4;
/// From the second refusal on, it is offered only units that take at most this share of the refused one's time.
const SMALLER: f64 = 0.7;

/// Cards for all of `pool`, in which each unit holds alone. `on_card` is told of each.
pub(super) fn fill(
    judge: &Judge,
    mut pool: Vec<usize>,
    depth: Depth,
    on_card: impl Fn(&[usize]),
) -> Vec<Vec<usize>> {
    let fleet = judge.fleet;
    let time = |unit: usize| fleet.shares(&fleet.units[unit].load)[Resource::Time as usize];
    pool.sort_by(|&a, &b| fleet.units[b].weight.total_cmp(&fleet.units[a].weight));
    let mut cards = Vec::new();
    while let [largest, others @ ..] = &pool[..] {
        let (mut card, mut candidates) = (vec![*largest], others.to_vec());
        for refusals in 0..REFUSALS {
            let offer = offer(fleet, &card, candidates.clone());
            let taken =
                most_that_hold(offer.len(), |count| judge.holds(&[&card, &offer[..count]].concat(), depth));
            card.extend(&offer[..taken]);
            let Some(&refused) = offer.get(taken) else { break };
            let longest = if refusals == 0 { f64::INFINITY } else { time(refused) * SMALLER };
            candidates.retain(|&it| time(it) <= longest && !offer[..=taken].contains(&it));
        }
        pool.retain(|unit| !card.contains(unit));
        on_card(&card);
        cards.push(card);
    }
    cards
}

/// The candidates that the sums let join `card`, each chosen for taking most of what is left of the scarce resources.
fn offer(fleet: &Fleet, card: &[usize], mut candidates: Vec<usize>) -> Vec<usize> {
    let (mut load, mut offer) = (fleet.load(card), Vec::new());
    loop {
        let (before, mut best) = (fleet.shares(&load), None);
        candidates.retain(|&unit| {
            let after = fleet.shares_of([&load, &fleet.units[unit].load]);
            let gains =
                (0..after.len()).map(|it| (after[it] - before[it]) * (1.0 - before[it]) * fleet.scarcity[it]);
            let (fits, gain) = (lacking(after).is_none(), gains.sum::<f64>());
            if fits && best.is_none_or(|(_, most)| gain > most) {
                best = Some((unit, gain));
            }
            fits
        });
        let Some((unit, _)) = best else { return offer };
        load.add(&fleet.units[unit].load, 1);
        candidates.retain(|&it| it != unit);
        offer.push(unit);
    }
}

/// A count up to `all` that holds while the next does not. None always holds, and all often do.
fn most_that_hold(all: usize, holds: impl Fn(usize) -> bool) -> usize {
    let (mut good, mut bad, mut next) = (0, all + 1, all);
    while good + 1 < bad {
        *(if holds(next) { &mut good } else { &mut bad }) = next;
        next = (good + bad).div_ceil(2);
    }
    good
}
