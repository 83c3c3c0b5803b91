//! The daemon's cards together: where a tenant goes, and what one card must know of the others.

use cotenant_core::{Bytes, TenantId};

use super::card::GovernedCard;
use crate::placement::{self, Fit, Host, Wish};
use crate::registry::{ClientId, Guest, Registry};
use crate::status::Status;
use crate::system::process_tree::Tree;
use crate::system::socket::Peer;
use crate::wire::{Action, Join};

/// A card is known by its place in `all`.
pub struct Cards {
    pub all: Vec<GovernedCard>,
    pub host: Host,
    /// About the cards that had to be left out.
    pub warnings: Vec<String>,
}

/// Where a tenant is to ask.
pub struct Destination {
    /// In the order in which it is to see them.
    pub cards: Vec<usize>,
    /// All that would have done.
    pub choices: Vec<usize>,
}

impl Cards {
    pub fn are_several(&self) -> bool {
        self.all.len() > 1
    }

    /// The places of those for which `holds` does.
    pub fn select(&self, holds: impl Fn(&Registry) -> bool) -> Vec<usize> {
        (0..self.all.len()).filter(|&card| holds(self.all[card].registry())).collect()
    }

    /// The card, once it knows how much of the host's budget the others have given out.
    pub fn briefed(&mut self, card: usize) -> &mut GovernedCard {
        if self.are_several() {
            let others = self.all.iter().enumerate().filter(|&(other, _)| other != card);
            let promised: Bytes = others.map(|(_, it)| it.registry().host_promised()).sum();
            self.all[card].change(|it| it.cx.host_elsewhere = promised);
        }
        &mut self.all[card]
    }

    pub fn sample_if_due(&mut self) {
        for card in 0..self.all.len() {
            let (before, rest) = self.all.split_at_mut(card);
            let Some((own, after)) = rest.split_first_mut() else { break };
            own.sample_if_due(|| {
                let tenants = before.iter().chain(&*after).flat_map(|it| it.registry().tenants().all());
                let trees = tenants.filter(|it| it.admitted).map(|it| &it.record.tree);
                trees.map(|tree| Tree::new(tree.root, tree.user, None)).collect()
            });
        }
    }

    fn places(&self, indices: &[u32]) -> Vec<usize> {
        let place = |&index: &u32| self.all.iter().position(|card| card.index() == Some(index));
        indices.iter().filter_map(place).collect()
    }

    /// The UUIDs that a tenant on `cards` must be told. On a host with one card there is nothing to tell.
    pub fn uuids(&self, cards: &[usize]) -> Vec<String> {
        let indices =
            cards.iter().filter_map(|&card| self.all[card].index()).filter(|_| self.host.has_several());
        indices.map(|index| self.host.uuids[index as usize].clone()).collect()
    }

    /// Where `join` goes, or why it cannot. A tenant that speaks for itself again stays where it is.
    pub fn destination(&self, client: ClientId, peer: Peer, join: &Join) -> Result<Destination, String> {
        let governed: Vec<_> = self.all.iter().filter_map(GovernedCard::index).collect();
        let wish = self.host.wish(join.ask.gpu.as_deref(), &join.visible, &governed);
        let known = self.select(|it| it.returning(peer, join).is_some());
        let fixed = |cards| Ok(Destination { cards, choices: Vec::new() });
        if !known.is_empty() {
            let named = if let Ok(Wish::Each(cards)) = &wish { self.places(cards) } else { Vec::new() };
            return fixed(
                named.iter().copied().chain(known.into_iter().filter(|it| !named.contains(it))).collect(),
            );
        }
        let is_taken = |it: &Registry| it.has_tenant_called(&join.ask.name) && !it.cx.rules.observe;
        match wish? {
            _ if !self.are_several() => fixed(vec![0]),
            _ if !self.select(is_taken).is_empty() => Err("a tenant of that name is already present".into()),
            Wish::Each(cards) if cards.len() > 1 && join.ask.sms.is_some() => {
                Err("a limit on SMs needs MPS, whose server has only one card; name one with --gpu".into())
            }
            Wish::Each(cards) => fixed(self.places(&cards)),
            Wish::OneOf(cards) => {
                let choices = self.places(&cards);
                let cards = self.best(client, join, &choices).into_iter().map(|(card, _)| card).collect();
                Ok(Destination { cards, choices })
            }
        }
    }

    pub fn best(&self, client: ClientId, join: &Join, choices: &[usize]) -> Option<(usize, Fit)> {
        let rooms = choices.iter().map(|&card| (card, self.all[card].room(client)));
        placement::choose(&self.all[0].registry().need(&join.ask), rooms)
    }

    /// The card that the tenant asked for, or the first of those, and its identifier there.
    pub fn home(&self, peer: Peer, name: &str) -> Option<(usize, TenantId)> {
        let found = self
            .all
            .iter()
            .enumerate()
            .filter_map(|(card, it)| Some((card, it.registry().tenant_of(peer, name)?)));
        found.min_by_key(|(_, tenant)| tenant.record.is_guest).map(|(card, tenant)| (card, tenant.key.id))
    }

    /// Makes a tenant of `home` one of `card` too, if it can, and returns the connections that now lead there.
    pub fn spread(&mut self, (home, id): (usize, TenantId), card: usize) -> Vec<ClientId> {
        let tenant = &self.all[home].registry().tenants()[id];
        let (name, guest) = (tenant.record.name.clone(), Guest::of(tenant));
        let clients = guest.clients();
        if !self.all[card].change(|it| it.take_guest(guest)) {
            return Vec::new();
        }
        self.all.iter_mut().for_each(|it| it.change(|it| it.share_tenant(&name)));
        clients
    }

    /// Gates that count a tenant's memory on `card` would ask first on its other cards too. So a reservation that it
    /// has yet to use there can be lent out.
    pub fn share_trust(&mut self, card: usize) {
        let records = self.all[card].registry().tenants().all().filter(|it| !it.leaving).map(|it| &it.record);
        let counted = records.filter(|it| it.is_on_several && it.demand.is_counted);
        for name in Vec::from_iter(counted.map(|it| it.name.clone())) {
            for other in self.select(|it| it.doubts_gates_of(&name)) {
                self.all[other].change(|it| it.trust_gates_of(&name));
            }
        }
    }

    /// The tenants of other cards that the driver has found on `card`, as one with no gate may be.
    pub fn strays(&self, card: usize) -> Vec<(usize, TenantId)> {
        let strangers = self.all[card].registry().strangers();
        let mut strays = Vec::new();
        for (home, other) in self.all.iter().enumerate().filter(|&(home, _)| home != card) {
            let running = other
                .registry()
                .tenants()
                .all()
                .filter(|it| it.admitted && it.is_declared() && !it.leaving && it.notice_given.is_none());
            let found =
                running.filter(|it| strangers.iter().any(|&process| it.record.tree.contains(process)));
            strays.extend(found.map(|tenant| (home, tenant.key.id)));
        }
        strays
    }

    /// Gives the order on each of the tenant's cards. It is refused only if none of them can carry it out.
    pub fn steer(&mut self, peer: Peer, name: &str, action: Action) -> Result<String, String> {
        let cards = self.select(|it| it.has_tenant_called(name));
        if cards.len() < 2 {
            return self.all[cards.first().copied().unwrap_or(0)].change(|it| it.steer(peer, name, action));
        }
        let (mut lines, mut is_done) = (Vec::new(), false);
        for card in cards {
            let answer = self.all[card].change(|it| it.steer(peer, name, action));
            is_done |= answer.is_ok();
            let (Ok(text) | Err(text)) = answer;
            lines.push(format!("card {}: {text}", self.all[card].index().unwrap_or(0)));
        }
        if is_done { Ok(lines.join("\n")) } else { Err(lines.join("\n")) }
    }

    pub fn status(&self) -> Status {
        let mut status = Status::of_cards(self.all.iter().map(GovernedCard::status).collect());
        status.warnings.extend_from_slice(&self.warnings);
        status
    }
}
