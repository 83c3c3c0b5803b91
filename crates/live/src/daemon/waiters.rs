//! What can be done for, or must be done about, a tenant that waits for room among several cards.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::cards::Cards;
use super::route::Route;
use crate::placement::Fit;
use crate::registry::{ClientId, HOLD};
use crate::wire::Request;

/// The first in line of those that left the choice to the daemon and would now do better elsewhere: its connection,
/// its card and the better one.
pub fn with_a_better_card(
    routes: &BTreeMap<ClientId, Route>,
    cards: &Cards,
) -> Option<(ClientId, usize, usize)> {
    let better = |(&client, route): (&ClientId, &Route)| {
        let (Some(Request::Join(join)), &[card]) = (&route.opening, &route.cards[..]) else { return None };
        let registry = cards.all[card].registry();
        let since = registry.waiting_since(client)?;
        let ((_, present), (other, fit)) =
            (cards.best(client, join, &[card])?, cards.best(client, join, &route.choices)?);
        let place = (Reverse(registry.need(&join.ask).priority), since);
        (fit < present && fit <= Fit::ByTurns).then_some((place, (client, card, other)))
    };
    routes.iter().filter_map(better).min().map(|(_, found)| found)
}

/// One that waits for a card, and has been evicted from an earlier one or keeps another tenant off it. That may be a
/// superior, or a running tenant of several cards, which cannot end and so may never free what this one waits for.
pub fn in_the_way(routes: &BTreeMap<ClientId, Route>, cards: &Cards) -> Option<ClientId> {
    let is_in_the_way = |&(&client, route): &(&ClientId, &Route)| {
        let granted = || route.granted().iter().map(|&card| cards.all[card].registry());
        let awaited = route.cards.last().map(|&card| cards.all[card].registry());
        granted().any(|it| it.keeps_out(client))
            || granted().any(|it| it.holds_up_another(client) || it.holds_up_a_superior(client))
                && awaited
                    .is_some_and(|it| it.waiting_since(client).is_some_and(|since| it.cx.now - since >= HOLD))
    };
    routes.iter().find(is_in_the_way).map(|(&client, _)| client)
}

/// An unloaded tenant reloads only with all its cards, so two could each keep one that the other waits for. Hence it
/// cedes such a card for as long as it is out of an earlier one.
pub fn return_in_order(client: ClientId, route: &mut Route, cards: &mut Cards) {
    let mut is_out_earlier = false;
    for &card in route.cards.iter().filter(|_| route.opening.is_none()) {
        let registry = cards.all[card].registry();
        let (is_out, has_ceded) = (registry.keeps_out(client), route.ceded.contains(&card));
        if has_ceded && !is_out_earlier {
            route.ceded.retain(|&it| it != card);
            cards.all[card].change(|it| it.cede(client, false));
        } else if is_out_earlier
            && !is_out
            && !has_ceded
            && registry.unloads(client)
            && registry.holds_up_another(client)
        {
            route.ceded.push(card);
            cards.all[card].change(|it| it.cede(client, true));
        }
        is_out_earlier |= is_out;
    }
}
