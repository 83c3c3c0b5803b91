//! What can be done for, or must be done about, a tenant that waits to be admitted among several cards.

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

/// One that waits for a card while it keeps a running tenant of several cards off another. That tenant cannot end,
/// and so may never free what this one waits for.
pub fn in_the_way(routes: &BTreeMap<ClientId, Route>, cards: &Cards) -> Option<ClientId> {
    let is_in_the_way = |&(&client, route): &(&ClientId, &Route)| {
        let awaited = route.cards.last().map(|&card| cards.all[card].registry());
        route.granted().iter().any(|&card| cards.all[card].registry().holds_up_another(client))
            && awaited
                .is_some_and(|it| it.waiting_since(client).is_some_and(|since| it.cx.now - since >= HOLD))
    };
    routes.iter().find(is_in_the_way).map(|(&client, _)| client)
}
