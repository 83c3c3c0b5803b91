//! Takes each request to the cards that it concerns, and their replies back.

use std::collections::BTreeMap;

use cotenant_core::{Nanos, TenantId};
use cotenant_gate::{Governing, LAYOUT, MemoryOrders};

use super::card::Letter;
use super::cards::{Cards, Destination};
use super::connections::{Clients, Role};
use super::route::{Next, Route};
use super::waiters;
use crate::registry::{ClientId, HOLD, Registry};
use crate::system::process::Process;
use crate::system::shared_page::SharedPage;
use crate::system::socket::Peer;
use crate::wire::{Action, Join, Reply, Request};

/// For one container, which must not take all of the daemon's connections.
const MOST_GATES: usize = 256;

pub struct Router {
    pub cards: Cards,
    pub clients: Clients,
    routes: BTreeMap<ClientId, Route>,
    /// The card of each gate.
    gates: BTreeMap<ClientId, usize>,
    /// In the order of coming.
    pending: Vec<Pending>,
    /// Whether a card has been sampled since tenants that wait last looked for a better one.
    may_move: bool,
}

/// A request that is answered only from new samples.
struct Pending {
    client: ClientId,
    since: Nanos,
    /// The cards that have yet to give one.
    unsampled: Vec<usize>,
    errand: Errand,
}

enum Errand {
    Status,
    /// A gate allocates within its allowance without a word, so what can be evicted is known only after a look.
    Steer(Peer, String, Action),
    Join(Peer, Box<Join>),
}

/// What a gate says of itself.
struct Greeting {
    name: String,
    layout: u32,
    /// Its process, if a container's supervisor speaks for it.
    process: Option<Process>,
    card: Option<String>,
}

impl Router {
    pub fn new(cards: Cards, clients: Clients) -> Self {
        Self {
            cards,
            clients,
            routes: BTreeMap::new(),
            gates: BTreeMap::new(),
            pending: Vec::new(),
            may_move: false,
        }
    }

    /// Who a client is comes from the kernel, never from what it says. An error is the client's fault.
    pub fn serve(&mut self, id: ClientId, request: Request, clock: impl Fn() -> Nanos) -> Result<(), String> {
        let Some(client) = self.clients.get_mut(id).filter(|client| !client.is_closing()) else {
            return Ok(());
        };
        let (is_opening, peer) = (request.opens_connection()?, client.peer);
        match (request, client.role) {
            (_, Role::Unknown) if !is_opening => {
                return Err("the first request must be join, attach or status".into());
            }
            (Request::Status { .. }, Role::Unknown) => {
                client.role = Role::Operator;
                self.await_samples(id, Errand::Status);
            }
            (Request::Gate { layout, name, process, card, .. }, Role::Unknown) => {
                // A gate that is turned away stays open, and asks again later.
                if let Err(reason) =
                    self.connect_gate(id, peer, &Greeting { name, layout, process, card }, clock)
                {
                    self.clients.dismiss(id, &Reply::Error { reason });
                }
            }
            (Request::Steer { name, action, .. }, Role::Unknown) => {
                client.role = Role::Operator;
                self.await_samples(id, Errand::Steer(peer, name, action));
            }
            // A card that is tended looks at all its pages.
            (Request::Ring, Role::Gate) => {
                self.gates.get(&id).into_iter().for_each(|&it| self.cards.all[it].change(|_| ()))
            }
            (request, Role::Unknown) => {
                client.role = Role::Tenant;
                self.open(id, peer, request)?;
            }
            (request, Role::Tenant) if !is_opening => self.forward(id, peer, request)?,
            _ => return Err("join, attach and status each need a connection of their own".into()),
        }
        self.deliver();
        Ok(())
    }

    fn await_samples(&mut self, client: ClientId, errand: Errand) {
        let unsampled = self.cards.select(|it| !it.is_blind() || !self.cards.are_several());
        for &card in &unsampled {
            self.cards.all[card].change(|it| it.cx.sampling.add_reader(client, it.cx.now));
        }
        self.pending.push(Pending { client, since: self.cards.all[0].registry().cx.now, unsampled, errand });
    }

    fn open(&mut self, client: ClientId, peer: Peer, request: Request) -> Result<(), String> {
        match request {
            Request::Join(join) => {
                join.ask.check().map_err(|error| error.to_string())?;
                if self.cards.are_several() && !join.running {
                    self.await_samples(client, Errand::Join(peer, join));
                    return Ok(());
                }
                self.place(client, peer, join)
            }
            Request::Attach { ref name, .. } => {
                let cards = self.cards.select(|it| it.tenant_of(peer, name).is_some());
                // If there is no such tenant, any card can say so.
                let cards = if cards.is_empty() { vec![0] } else { cards };
                self.follow(client, Route::new(peer, request, cards))
            }
            _ => Ok(()),
        }
    }

    fn place(&mut self, client: ClientId, peer: Peer, mut join: Box<Join>) -> Result<(), String> {
        match self.cards.destination(client, peer, &join) {
            Ok(Destination { cards, choices }) => {
                // An MPS server has one card.
                join.mps &= cards.len() < 2;
                let placed = self.cards.uuids(&cards);
                let mut route = Route::new(peer, Request::Join(join), cards);
                (route.placed, route.choices) = (placed, choices);
                self.follow(client, route)
            }
            Err(why) => {
                self.cards.all[0].change(|it| it.turn_away(client, &join.ask.name, &why));
                Ok(())
            }
        }
    }

    fn follow(&mut self, client: ClientId, mut route: Route) -> Result<(), String> {
        let first = route.advance();
        self.routes.insert(client, route);
        first.map_or(Ok(()), |(card, request)| self.ask(card, client, request))
    }

    fn ask(&mut self, card: usize, client: ClientId, request: Request) -> Result<(), String> {
        let Some(route) = self.routes.get(&client) else { return Ok(()) };
        let shared = match &request {
            Request::Join(join) if route.spans_cards() => Some(join.ask.name.clone()),
            _ => None,
        };
        self.cards.all[card].change(|it| {
            it.request(client, route.peer, request)
                .map(|()| shared.iter().for_each(|name| it.share_tenant(name)))
        })
    }

    fn forward(&mut self, client: ClientId, peer: Peer, request: Request) -> Result<(), String> {
        match self.routes.get_mut(&client).map(|route| route.hearers(&request)) {
            Some(cards) => cards.into_iter().try_for_each(|card| {
                self.cards.all[card].change(|it| it.request(client, peer, request.clone()))
            }),
            // No card has heard of it yet.
            None if request == Request::Lease => Err("a lease must wait for `admitted`".into()),
            None => {
                if request == Request::Leave {
                    self.dismiss(client, &Reply::Left);
                }
                Ok(())
            }
        }
    }

    /// A gate names a card when its process begins to use one that is not its tenant's first.
    fn connect_gate(
        &mut self,
        client: ClientId,
        peer: Peer,
        Greeting { name, layout, process, card }: &Greeting,
        clock: impl Fn() -> Nanos,
    ) -> Result<(), String> {
        let unknown = || format!("this user has no tenant called {name:?} with a gate of layout {LAYOUT}");
        let may_connect = |&(card, id): &(usize, _)| {
            let tenant = &self.cards.all[card].registry().tenants()[id];
            let is_vouched_for = process.is_none_or(|it| {
                tenant.record.tree.is_container_of(peer.process) && it.answers_to(peer.user)
            });
            tenant.is_gated() && is_vouched_for && *layout == LAYOUT
        };
        let home = self.cards.home(peer, name).filter(may_connect).ok_or_else(unknown)?;
        if process.is_some() && self.clients.gates_opened_by(peer.process) >= MOST_GATES {
            return Err(format!("a container can have at most {MOST_GATES} gates"));
        }
        let peer = Peer { process: process.or(peer.process), ..peer };
        let (page, descriptor) = SharedPage::new().map_err(|_| unknown())?;
        let card = match card.as_ref().map(|uuid| u128::from_str_radix(uuid, 16)) {
            Some(uuid) => self.cards.select(|it| it.cx.rules.card.is_some_and(|it| Ok(it) == uuid)).pop(),
            None => Some(home.0),
        };
        if let Some(card) = card {
            if !self.cards.all[card].registry().has_tenant_called(name) {
                self.spread(home, card);
            }
            let id = self.cards.all[card].registry().tenant_of(peer, name).ok_or_else(unknown)?.key.id;
            self.cards.all[card].connect_gate(id, client, peer, page, clock());
            self.gates.insert(client, card);
        } else {
            // That card is not the daemon's, so this gate stands open.
            page.memory.order(&MemoryOrders {
                serial: 1,
                governing: Governing::Off,
                ..MemoryOrders::default()
            });
        }
        self.clients.hand_over(client, descriptor);
        Ok(())
    }

    fn spread(&mut self, home: (usize, TenantId), card: usize) {
        for client in self.cards.spread(home, card) {
            self.routes.entry(client).and_modify(|route| route.add(card));
        }
    }

    /// Tells the other cards what a new sample of `card` has shown, and takes on their tenants that it has found.
    pub fn sampled(&mut self, card: usize) {
        if self.cards.are_several() {
            self.may_move = true;
            self.cards.share_trust(card);
            self.routes
                .iter_mut()
                .for_each(|(&client, route)| waiters::return_in_order(client, route, &mut self.cards));
            self.cards.strays(card).into_iter().for_each(|home| self.spread(home, card));
        }
    }

    /// Passes on what the cards have to say to clients.
    pub fn deliver(&mut self) {
        while let Some(card) = self.cards.all.iter().position(|card| !card.letters.is_empty()) {
            for letter in std::mem::take(&mut self.cards.all[card].letters) {
                self.pass(card, letter);
            }
        }
    }

    fn pass(&mut self, card: usize, Letter { client, mut reply, is_last }: Letter) {
        let is_out = |card: usize| self.cards.all[card].registry().keeps_out(client);
        let Some(next) = self.routes.get_mut(&client).map(|route| route.pass(card, &reply, is_out)) else {
            return if is_last {
                self.clients.dismiss(client, &reply)
            } else {
                self.clients.send(client, &reply)
            };
        };
        match next {
            Next::Drop => return,
            Next::StartOver => {
                let peer = self.routes[&client].peer;
                let _ = self.cards.all[card].change(|it| it.request(client, peer, Request::Leave));
                return self.start_over(client).unwrap_or_default();
            }
            Next::Ask(card, request) => {
                let failure = self.ask(card, client, request).err();
                return failure.into_iter().for_each(|reason| self.dismiss(client, &Reply::Error { reason }));
            }
            Next::Precede(first) => self.clients.send(client, &first),
            Next::Deliver => {}
        }
        if let Some(index) = self.cards.all[card].label
            && let Reply::Waiting { reason: text, .. }
            | Reply::Refused { reason: text }
            | Reply::Notice { text } = &mut reply
        {
            *text += &format!(" (card {index})");
        }
        if is_last { self.clients.dismiss(client, &reply) } else { self.clients.send(client, &reply) }
    }

    /// Answers the requests whose samples have come, and says whether there were any. Call it only when every
    /// governor has answered every event, so that the books are whole.
    pub fn answer_pending(&mut self, now: Nanos) -> bool {
        for (card, it) in self.cards.all.iter_mut().enumerate() {
            let served = it.take_readers();
            let waiting = self.pending.iter_mut().filter(|it| served.contains(&it.client));
            waiting.for_each(|it| it.unsampled.retain(|&other| other != card));
        }
        if self.pending.is_empty() {
            return false;
        }
        let is_clear = self.cards.select(Registry::expects_a_departure).is_empty();
        let is_ready = |it: &mut Pending| {
            let is_join = matches!(it.errand, Errand::Join(..));
            it.unsampled.is_empty() && (!is_join || is_clear || now - it.since >= HOLD)
        };
        let (ready, mut status): (Vec<_>, _) = (self.pending.extract_if(.., is_ready).collect(), None);
        let has_answered = !ready.is_empty();
        for Pending { client, errand, .. } in ready {
            match errand {
                Errand::Join(peer, join) => {
                    if let Err(reason) = self.place(client, peer, join) {
                        self.dismiss(client, &Reply::Error { reason });
                    }
                }
                Errand::Steer(peer, name, action) => {
                    let reply = match self.cards.steer(peer, &name, action) {
                        Ok(text) => Reply::Notice { text },
                        Err(reason) => Reply::Refused { reason },
                    };
                    self.clients.dismiss(client, &reply);
                }
                Errand::Status => {
                    let reply = status.get_or_insert_with(|| Reply::Status(Box::new(self.cards.status())));
                    self.clients.dismiss(client, reply);
                }
            }
        }
        has_answered
    }

    /// Has one tenant that waits ask anew, if that helps it or another, and says whether it did. The same holds for
    /// calling it as for [`answer_pending`](Self::answer_pending).
    pub fn move_a_waiter(&mut self) -> bool {
        self.may_move = self.may_move && (self.try_better_card().is_some() || self.make_way().is_some());
        self.may_move
    }

    fn try_better_card(&mut self) -> Option<()> {
        let (client, from, to) = waiters::with_a_better_card(&self.routes, &self.cards)?;
        let Route { peer, opening, choices, .. } = self.routes.remove(&client)?;
        self.cards.all[from].detach(client);
        let mut route = Route::new(peer, opening?, vec![to]);
        (route.placed, route.choices) = (self.cards.uuids(&[to]), choices);
        if let Err(reason) = self.follow(client, route) {
            self.dismiss(client, &Reply::Error { reason });
        }
        Some(())
    }

    fn make_way(&mut self) -> Option<()> {
        self.start_over(waiters::in_the_way(&self.routes, &self.cards)?)
    }

    /// Gives up what a tenant that has yet to start was granted, and asks again.
    fn start_over(&mut self, client: ClientId) -> Option<()> {
        let Route { peer, opening: Some(Request::Join(join)), .. } = &self.routes[&client] else {
            return None;
        };
        let again = Errand::Join(*peer, join.clone());
        self.detach(client);
        self.await_samples(client, again);
        Some(())
    }

    /// Has every card forget the client, which gets a last reply.
    pub fn dismiss(&mut self, client: ClientId, reply: &Reply) {
        self.detach(client);
        self.clients.dismiss(client, reply);
    }

    pub fn disconnect(&mut self, client: ClientId) {
        self.detach(client);
        // Its number may be another's from now on.
        self.deliver();
        self.clients.remove(client);
    }

    fn detach(&mut self, client: ClientId) {
        let mut cards = Vec::from_iter(self.gates.remove(&client));
        cards.extend(self.pending.extract_if(.., |it| it.client == client).flat_map(|it| it.unsampled));
        if let Some(route) = self.routes.remove(&client) {
            for &card in route.granted() {
                let _ = self.cards.all[card].change(|it| it.request(client, route.peer, Request::Leave));
            }
            cards.extend(route.cards);
        }
        cards.into_iter().for_each(|card| self.cards.all[card].detach(client));
    }
}
