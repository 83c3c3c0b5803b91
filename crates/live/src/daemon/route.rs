//! One connection's way to the cards of its tenant. The client hears one answer, however many cards give one.
//!
//! It is admitted, and gets each lease, on one card after another in the order of their indices. So two tenants never
//! each hold what the other waits for.

use crate::system::socket::Peer;
use crate::wire::{Reply, Request};

/// Cards are known by their place among the daemon's.
pub struct Route {
    pub peer: Peer,
    /// Those that know the connection, in order.
    pub cards: Vec<usize>,
    /// The `join` or the `attach`, until every card has admitted it.
    pub opening: Option<Request>,
    /// Those that have yet to hear it, the next last.
    ahead: Vec<usize>,
    /// The UUIDs that it is told before it is admitted.
    pub placed: Vec<String>,
    /// Where it could go instead, while it waits.
    pub choices: Vec<usize>,
    /// The cards that it has given up until it is back on the earlier ones.
    pub ceded: Vec<usize>,
    /// Whether it has been told to reload since it was last told to unload.
    has_reloaded: bool,
}

/// What becomes of a card's reply.
#[derive(Debug, PartialEq)]
pub enum Next {
    Deliver,
    /// Deliver it after this one.
    Precede(Reply),
    /// Ask that card, whose answer takes its place.
    Ask(usize, Request),
    /// An earlier card has taken its reservation back, so all must be asked anew.
    StartOver,
    /// Another card has the last word.
    Drop,
}

impl Route {
    /// A route on which `opening` is yet to be put to the [first](Self::advance) of `cards`.
    pub fn new(peer: Peer, opening: Request, mut cards: Vec<usize>) -> Self {
        cards.sort_unstable_by(|a, b| b.cmp(a));
        cards.dedup();
        let (placed, choices, ceded, has_reloaded) = Default::default();
        Self {
            peer,
            cards: Vec::new(),
            opening: Some(opening),
            ahead: cards,
            placed,
            choices,
            ceded,
            has_reloaded,
        }
    }

    /// The next card to hear the opening request.
    pub fn advance(&mut self) -> Option<(usize, Request)> {
        let (request, card) = (self.opening.clone()?, self.ahead.pop()?);
        self.add(card);
        Some((card, request))
    }

    pub fn add(&mut self, card: usize) {
        if let Err(place) = self.cards.binary_search(&card) {
            self.cards.insert(place, card);
        }
    }

    pub fn spans_cards(&self) -> bool {
        self.cards.len() + self.ahead.len() > 1
    }

    /// The cards that hear a later request.
    pub fn hearers(&mut self, request: &Request) -> Vec<usize> {
        if *request == Request::Leave {
            self.ahead.clear();
        }
        let count = if *request == Request::Lease { 1 } else { usize::MAX };
        self.cards.iter().copied().take(count).collect()
    }

    /// The cards that have admitted a tenant which still waits for a later one.
    pub fn granted(&self) -> &[usize] {
        let is_starting = matches!(&self.opening, Some(Request::Join(join)) if !join.running);
        self.cards.split_last().filter(|_| is_starting).map_or(&[], |(_, earlier)| earlier)
    }

    /// `is_out` says whether a card has evicted the tenant.
    pub fn pass(&mut self, from: usize, reply: &Reply, is_out: impl Fn(usize) -> bool) -> Next {
        match reply {
            Reply::Admitted if self.granted().iter().copied().any(&is_out) => Next::StartOver,
            Reply::Admitted => match self.advance() {
                Some((card, request)) => Next::Ask(card, request),
                None => {
                    self.opening = None;
                    match std::mem::take(&mut self.placed) {
                        cards if cards.is_empty() => Next::Deliver,
                        cards => Next::Precede(Reply::Placed { cards }),
                    }
                }
            },
            Reply::Granted => self
                .cards
                .iter()
                .find(|&&it| it > from)
                .map_or(Next::Deliver, |&it| Next::Ask(it, Request::Lease)),
            Reply::Unload => {
                self.has_reloaded = false;
                Next::Deliver
            }
            Reply::Reload if self.cards.len() > 1 => {
                let is_due = !self.has_reloaded && !self.cards.iter().copied().any(is_out);
                self.has_reloaded |= is_due;
                if is_due { Next::Deliver } else { Next::Drop }
            }
            Reply::Left if self.cards.len() > 1 => {
                self.cards.retain(|&it| it != from);
                Next::Drop
            }
            _ => Next::Deliver,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joining(cards: &[usize]) -> (Route, Request) {
        let join = Request::Join(Box::default());
        let mut route = Route::new(Peer { user: 0, process: None }, join.clone(), cards.into());
        assert_eq!(route.advance(), Some((*cards.iter().min().unwrap(), join.clone())));
        (route, join)
    }

    fn admitted(cards: &[usize]) -> Route {
        let (mut route, _) = joining(cards);
        cards.iter().for_each(|&card| _ = route.pass(card, &Reply::Admitted, |_| false));
        route
    }

    #[test]
    fn it_is_admitted_by_each_card_in_order_and_hears_so_once() {
        let (mut route, join) = joining(&[3, 1]);
        route.placed = vec!["GPU-3".into(), "GPU-1".into()];
        assert_eq!(route.pass(1, &Reply::Admitted, |_| false), Next::Ask(3, join));
        assert_eq!(route.granted(), [1]);
        let placed = Reply::Placed { cards: route.placed.clone() };
        assert_eq!(route.pass(3, &Reply::Admitted, |_| false), Next::Precede(placed));
        assert_eq!(route.granted(), [0; 0]);
    }

    #[test]
    fn it_does_not_start_once_an_earlier_card_has_evicted_it() {
        let (mut route, _) = joining(&[0, 1]);
        route.pass(0, &Reply::Admitted, |_| false);
        assert_eq!(route.pass(1, &Reply::Admitted, |card| card == 0), Next::StartOver);
    }

    #[test]
    fn a_lease_and_a_departure_wait_for_every_card() {
        let mut route = admitted(&[0, 2]);
        assert_eq!([route.hearers(&Request::Lease), route.hearers(&Request::Done)], [vec![0], vec![0, 2]]);
        assert_eq!(route.pass(0, &Reply::Granted, |_| false), Next::Ask(2, Request::Lease));
        assert_eq!(route.pass(2, &Reply::Granted, |_| false), Next::Deliver);
        assert_eq!([2, 0].map(|card| route.pass(card, &Reply::Left, |_| false)), [Next::Drop, Next::Deliver]);
    }

    #[test]
    fn it_reloads_once_when_every_card_has_room() {
        let mut route = admitted(&[0, 1]);
        for _ in 0..2 {
            assert_eq!(route.pass(1, &Reply::Unload, |_| true), Next::Deliver);
            assert_eq!(route.pass(0, &Reply::Reload, |card| card == 1), Next::Drop);
            assert_eq!(
                [1, 0].map(|card| route.pass(card, &Reply::Reload, |_| false)),
                [Next::Deliver, Next::Drop]
            );
        }
    }
}
