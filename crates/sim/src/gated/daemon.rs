//! What the daemon's event loop does for real programs: it carries messages between meters, card and scheduler.

use cotenant_card::{Access, Arrivals, Card, Presence};
use cotenant_core::{Bytes, Command, Event, Losses, Nanos, Note, ReleaseCause, Setup, TenantId, Terms};
use cotenant_meter::{Job, Orders};

use super::host::Host;
use crate::agenda::Agenda;
use crate::stream::State;
use crate::world::World;

/// From a grant to the held launch that it lets go: a futex's waking of a thread on an idle core.
pub(crate) const WAKING: Nanos = Nanos::micros(50);

#[derive(Clone, Debug)]
pub(crate) struct Daemon {
    setup: Setup,
    card: Card,
    /// When the card is next tended.
    tends: Nanos,
    /// For each tenant: its program if it is one, when that next runs, and whether it has a deadline.
    hosts: Vec<Option<Host>>,
    timers: Agenda<u128>,
    wakes: Vec<Nanos>,
    is_foreground: Vec<bool>,
    /// Whether the card chooses who runs beside the foreground, under MPS. It must then know all who have a promise.
    chooses: bool,
    /// Releases that wait for their tenants' grants to end.
    releases: Vec<(TenantId, ReleaseCause, Option<Bytes>)>,
    /// Kept for its capacity.
    seen: Vec<Event>,
}

impl Daemon {
    pub fn new(setup: &Setup, handover: Nanos) -> Self {
        let count = setup.tenants.len();
        Self {
            setup: setup.clone(),
            card: Card::new(handover),
            tends: Nanos::MAX,
            hosts: vec![None; count],
            timers: Agenda::new(count),
            wakes: vec![Nanos::MAX; count],
            is_foreground: vec![false; count],
            chooses: setup.mps,
            releases: Vec::new(),
            seen: Vec::new(),
        }
    }

    pub fn hear(&mut self, event: &Event, world: &World) {
        match *event {
            Event::Declared { tenant, ref terms } if tenant.index() < self.hosts.len() => {
                self.is_foreground[tenant.index()] = terms.deadline.is_some();
                self.chooses &= terms.pieces.is_empty() || terms.deadline.is_none() && terms.floor.is_none();
                if terms.pieces.is_empty() && !matches!(world.streams[tenant.index()].state, State::Dead) {
                    self.start(tenant, terms, world);
                }
            }
            Event::Arrived { tenant, .. } if self.is_foreground.get(tenant.index()) == Some(&true) => {
                self.card.make_way(world.now);
                self.tends = world.now;
            }
            _ => {}
        }
    }

    fn start(&mut self, id: TenantId, terms: &Terms, world: &World) {
        let (host, now) = (Host::new(id.index(), &self.setup.tenants[id.index()], world), world.now);
        self.card.add(id, terms.clone(), Nanos::ZERO, Arrivals::Scripted, now);
        if self.setup.mps {
            self.card.set_access(id, Access::Mps);
        }
        let warm_up = Job { work: host.warm_up_job(world), ..Job::default() };
        self.card.report(id, 0, host.meter.report(now.0), [warm_up].into_iter());
        (self.hosts[id.index()], self.tends) = (Some(host), now);
    }

    /// Returns whether the command needs nothing more of the world.
    pub fn command(&mut self, command: &Command, world: &mut World) -> bool {
        let (id, now) = (command.tenant(), world.now);
        self.card.command(command, now);
        let Some(Some(host)) = self.hosts.get_mut(id.index()) else { return false };
        match *command {
            Command::Run(ref grant) => host.grant(grant, world),
            Command::Note { note: Note::Dropped { job, .. }, .. } if host.job == Some(job) => host.abandon(),
            Command::Note { note: Note::Unheld { .. }, .. } => {}
            Command::Release { cause, bytes, .. } => self.releases.push((id, cause, bytes)),
            Command::Load { .. } if self.releases.iter().any(|it| it.0 == id) => {
                self.releases
                    .extract_if(.., |it| it.0 == id)
                    .for_each(|(_, cause, bytes)| world.release(id.index(), cause, bytes));
                return false;
            }
            Command::Load { .. } | Command::Note { .. } => return false,
        }
        let wake = self.wakes[id.index()].min(now + host.reacts(WAKING));
        self.set_wake(id.index(), wake, world);
        self.tends = now;
        true
    }

    fn set_wake(&mut self, index: usize, at: Nanos, world: &World) {
        self.wakes[index] = world.streams[index].stalls.clear_at(at);
        self.timers.set(index, self.wakes[index]);
    }

    /// As [`World::wait`].
    pub fn wait(&mut self, world: &mut World, until: Nanos, events: &mut Vec<Event>) -> Nanos {
        let (before, mut seen) = (events.len(), std::mem::take(&mut self.seen));
        loop {
            let now = world.wait(until.min(self.tends).min(self.timers.next()), &mut seen);
            events.extend(seen.drain(..).filter_map(|event| self.see(event, world)));
            while let Some(index) = self.timers.due(now) {
                self.run(index, world);
            }
            if self.tends <= now {
                self.tend(world, &mut seen);
                events.extend(seen.drain(..).filter_map(|event| self.make_true(event, world)));
            }
            if events.len() > before || now >= until {
                self.seen = seen;
                return now;
            }
        }
    }

    /// Keeps from the scheduler what the world says of a program's own events.
    fn see(&mut self, event: Event, world: &World) -> Option<Event> {
        match event {
            Event::Finished { tenant, grant, losses: lost, .. } => {
                let Some(host) = &mut self.hosts[tenant.index()] else { return Some(event) };
                host.events.pass(grant, world.now - world.delays.to_host);
                let Losses { blocks, bandwidth, power, processes } = &mut host.losses;
                (*blocks, *bandwidth) = (*blocks + lost.blocks, *bandwidth + lost.bandwidth);
                (*power, *processes) = (*power + lost.power, *processes + lost.processes);
                if host.is_waiting() && world.streams[tenant.index()].orders.is_empty() {
                    self.set_wake(tenant.index(), world.now, world);
                }
                return None;
            }
            Event::Crashed { tenant } => {
                self.card.remove(tenant);
                (self.hosts[tenant.index()], self.tends) = (None, world.now);
                self.set_wake(tenant.index(), Nanos::MAX, world);
            }
            _ => {}
        }
        Some(event)
    }

    fn run(&mut self, index: usize, world: &mut World) {
        let (id, now) = (TenantId(index as u32), world.now);
        let wake = self.hosts[index].as_mut().map_or(Nanos::MAX, |host| {
            host.meter.orders = self.card.orders(id);
            let (wake, meter) = (host.run(world), &mut host.meter);
            if meter.take_news() {
                self.tends = now;
            }
            self.card.report(id, 0, meter.report(now.0), meter.take_ended());
            wake
        });
        self.set_wake(index, wake, world);
    }

    fn tend(&mut self, world: &mut World, events: &mut Vec<Event>) {
        if self.chooses {
            self.card.choose_modes(|_| Presence::Running, true, world.now);
        }
        self.tends = self.card.tend(world.now, events);
        if self.chooses {
            self.wake_the_freed(world);
        }
        let is_due =
            |it: &mut (TenantId, _, _)| self.card.tenant(it.0).is_none_or(|tenant| !tenant.has_grants());
        self.releases
            .extract_if(.., is_due)
            .for_each(|(id, cause, bytes)| world.release(id.index(), cause, bytes));
    }

    /// Background that runs beside the foreground gets no grant to wake it.
    fn wake_the_freed(&mut self, world: &World) {
        for index in 0..self.hosts.len() {
            let new = self.card.orders(TenantId(index as u32));
            let is_freed = |old: &Orders| {
                old.until < new.until || old.copies_until < new.copies_until || old.narrowing != new.narrowing
            };
            if let Some(host) = self.hosts[index].as_ref().filter(|it| is_freed(&it.meter.orders)) {
                self.set_wake(index, self.wakes[index].min(world.now + host.reacts(WAKING)), world);
            }
        }
    }

    /// Adds to the card's events what only a simulator knows.
    fn make_true(&mut self, event: Event, world: &World) -> Option<Event> {
        match event {
            Event::Finished { tenant, grant, worth, .. } => {
                let host = self.hosts[tenant.index()].as_mut()?;
                if host.failed_grants.extract_if(.., |it| *it == grant).count() > 0 {
                    return Some(Event::GrantFailed { tenant, grant });
                }
                let worth = worth.map(|measured| host.credit(measured, world));
                Some(Event::Finished { tenant, grant, worth, losses: std::mem::take(&mut host.losses) })
            }
            // The scheduler drops such a job when its last grant has ended.
            Event::JobEnded { tenant, .. } if self.hosts[tenant.index()].as_ref()?.has_failed => None,
            event => Some(event),
        }
    }
}
