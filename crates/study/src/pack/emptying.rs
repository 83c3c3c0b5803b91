//! Saving a card, by trading its units for smaller ones until the others have room for what is left.

use super::demand::{Fleet, Resource, lacking};
use super::judge::{Depth, Judge};

/// A card that has refused this many trades in a row is offered no more from the same giver.
const REFUSALS: u32 = 6;
/// Beyond this share of a card's time, trades start to fail in simulation.
const SAFE_TIME: f64 = 0.75;
/// Units of one card that a trade chooses from, and those of them that it may take in pairs.
const SINGLES: usize = 24;
const PAIRS: usize = 8;

/// Units that go from the card being emptied to another, and lighter ones that come back.
struct Trade {
    card: usize,
    given: Vec<usize>,
    returned: Vec<usize>,
    /// The share of the card's time that is then asked for.
    time: f64,
    /// The weight that it moves, less a cost for the risk that it fails.
    promise: f64,
}

/// The same units on as few cards as `allowance` simulated trades can bring about. Each card that changes holds at `depth`.
///
/// Weight only ever moves to heavier cards, so the room that is spread over all of them gathers on the lightest.
pub(super) fn reduce(
    judge: &Judge,
    mut cards: Vec<Vec<usize>>,
    depth: Depth,
    mut allowance: usize,
) -> Vec<Vec<usize>> {
    let fleet = judge.fleet;
    let (least, mut giver) = (fleet.least_cards(&cards.concat()), 0);
    while cards.len() > least && giver + 1 < cards.len() && allowance > 0 {
        cards.sort_by(|a, b| fleet.weight(a).total_cmp(&fleet.weight(b)));
        let mut takers = cards[giver + 1..].to_vec();
        let left = trade_away(judge, cards[giver].clone(), &mut takers, depth, &mut allowance);
        if left == cards[giver] || !(left.is_empty() || judge.holds(&left, depth)) {
            giver += 1;
            continue;
        }
        cards.truncate(giver);
        cards.extend(takers.into_iter().chain((!left.is_empty()).then_some(left)));
        giver = 0;
    }
    cards
}

/// Moves what it can of `left` to `cards`, and returns the rest.
fn trade_away(
    judge: &Judge,
    mut left: Vec<usize>,
    cards: &mut [Vec<usize>],
    depth: Depth,
    allowance: &mut usize,
) -> Vec<usize> {
    // For each card, its refusals in a row, and the most time that it is still offered.
    let mut doubts = vec![(0, 1.0); cards.len()];
    'trading: while !left.is_empty() {
        let open = (0..cards.len()).filter(|&card| doubts[card].0 < REFUSALS);
        let mut trades: Vec<_> =
            open.flat_map(|card| trades(judge.fleet, &left, card, &cards[card])).collect();
        trades.sort_by(|a, b| b.promise.total_cmp(&a.promise));
        for Trade { card, given, returned, time, .. } in trades {
            let (refusals, ceiling) = &mut doubts[card];
            if *refusals == REFUSALS || time > *ceiling || *allowance == 0 {
                continue;
            }
            let kept = cards[card].iter().filter(|it| !returned.contains(it));
            let changed: Vec<usize> = kept.chain(&given).copied().collect();
            *allowance -= usize::from(!judge.has_tried(&changed, depth));
            if judge.holds(&changed, depth) {
                (cards[card], *refusals) = (changed, 0);
                left.retain(|it| !given.contains(it));
                left.extend(returned);
                continue 'trading;
            }
            *refusals += 1;
            let now = judge.fleet.shares(&judge.fleet.load(&cards[card]))[Resource::Time as usize];
            if time > now.max(SAFE_TIME) {
                *ceiling = time - (time - now.max(SAFE_TIME)) / 4.0;
            }
        }
        break;
    }
    left
}

/// Those that the sums allow between `left` and the card at position `card`, which has `units`.
fn trades(fleet: &Fleet, left: &[usize], card: usize, units: &[usize]) -> Vec<Trade> {
    let (load, mut trades) = (fleet.load(units), Vec::new());
    let time = fleet.shares(&load)[Resource::Time as usize];
    let offers: Vec<_> =
        choices(left).map(|given| (fleet.load(&given), fleet.weight(&given), given)).collect();
    for returned in [Vec::new()].into_iter().chain(choices(units)) {
        let (mut rest, weight) = (load.clone(), fleet.weight(&returned));
        rest.add(&fleet.load(&returned), -1);
        for (added, more, given) in
            offers.iter().filter(|offer| offer.1 > weight * 1.01 || returned.is_empty())
        {
            let shares = fleet.shares_of([&rest, added]);
            if lacking(shares).is_none() {
                let after = shares[Resource::Time as usize];
                let risk = if after > time { (after - SAFE_TIME).max(0.0) } else { 0.0 };
                let promise = more - weight - 2.0 * risk;
                trades.push(Trade {
                    card,
                    given: given.clone(),
                    returned: returned.clone(),
                    time: after,
                    promise,
                });
            }
        }
    }
    trades
}

/// Single units and pairs, from a sample if there are many.
fn choices(units: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    let sample = |most| units.iter().copied().step_by(units.len().div_ceil(most).max(1));
    let pairs =
        sample(PAIRS).enumerate().flat_map(move |(at, a)| sample(PAIRS).take(at).map(move |b| vec![a, b]));
    sample(SINGLES).map(|it| vec![it]).chain(pairs)
}
