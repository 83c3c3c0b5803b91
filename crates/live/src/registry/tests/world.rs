//! A host with no processes: a card of 10 GiB, programs that hold what they are told to, and a clock that jumps.

use std::collections::BTreeMap;

use cotenant_core::{Bytes, Command, Config, Grant, Nanos, Policy, Scheduler, Timeouts};

use crate::ask::{Ask, Eviction};
use crate::registry::context::Rules;
use crate::registry::messages::{ClientId, Listed, Order, Reading, SuspendError};
use crate::registry::state::Registry;
use crate::status::{Status, TenantStatus};
use crate::system::process::Process;
use crate::system::socket::Peer;
use crate::wire::{Join, Reply, Request, VERSION};

pub const CAPACITY: Bytes = Bytes::mib(10 << 10);

/// A supervisor, whose pid is twice its connection's number, and its command, which has the next pid.
#[derive(Default)]
pub struct Program {
    pub name: String,
    pub held: Bytes,
    /// What it takes when it is admitted or told to reload.
    pub needs: Bytes,
    pub is_alive: bool,
    pub is_admitted: bool,
    pub is_suspended: bool,
    pub is_connected: bool,
    /// The connection of the program that started it.
    pub parent: Option<usize>,
    pub replies: Vec<Reply>,
}

pub struct World {
    pub registry: Registry,
    scheduler: Scheduler,
    pub programs: Vec<Program>,
    pub lists_processes: bool,
    pub in_doubt: bool,
    /// What the next suspensions and resumptions fail with, last first.
    pub faults: Vec<SuspendError>,
    pub samples: usize,
}

fn process(pid: usize) -> Process {
    Process { pid: pid as i32, started: 1 }
}

fn scheduler(rules: &Rules) -> Scheduler {
    let (slice, handover, turn) = (Nanos::millis(1), Nanos::ZERO, Config::usual_turn());
    Scheduler::new(Config { policy: Policy::Sliced, slice, handover, turn, vram: rules.vram() })
}

impl World {
    pub fn new(change: impl FnOnce(&mut Rules)) -> Self {
        let mut rules = Rules {
            gpu: Some(0),
            card: Some(1),
            has_siblings: false,
            is_unified: false,
            link: Bytes::mib(24 << 10),
            host_budget: CAPACITY * 4,
            budget: CAPACITY,
            capacity: CAPACITY,
            observe: false,
            max_tenants: 1024,
            min_residency: Some(Nanos::ZERO),
            timeouts: Timeouts::default(),
            presets: BTreeMap::new(),
            user: 0,
            no_suspension: None,
            mps: false,
            sms: None,
        };
        change(&mut rules);
        let (scheduler, registry) = (scheduler(&rules), Registry::new(rules, Vec::new()));
        Self {
            registry,
            scheduler,
            programs: Vec::new(),
            lists_processes: true,
            in_doubt: false,
            faults: Vec::new(),
            samples: 0,
        }
    }

    pub fn join(&mut self, name: &str, gib: u64, priority: i32, eviction: Eviction) -> usize {
        self.join_inside(None, name, gib, priority, eviction)
    }

    pub fn join_inside(
        &mut self,
        parent: Option<usize>,
        name: &str,
        gib: u64,
        priority: i32,
        how: Eviction,
    ) -> usize {
        let (needs, id) = (Bytes::mib(gib << 10), self.programs.len());
        self.programs.push(Program {
            name: name.into(),
            needs,
            is_alive: true,
            is_connected: true,
            parent,
            ..Program::default()
        });
        let ask = Ask {
            name: name.into(),
            vram: Some(needs),
            priority: Some(priority),
            eviction: Some(how),
            ..Ask::default()
        };
        let join = Join { version: VERSION, ask, unloads: true, supervisor: true, ..Join::default() };
        self.send(id, Request::Join(Box::new(join)));
        id
    }

    pub fn send(&mut self, id: usize, request: Request) {
        self.registry
            .request(ClientId(id), Peer { user: 0, process: Some(process(2 * id)) }, request)
            .unwrap();
        self.pass(Nanos::millis(20));
    }

    pub fn kill(&mut self, id: usize) {
        self.end(id);
        self.pass(Nanos::millis(20));
    }

    fn end(&mut self, id: usize) {
        let program = &mut self.programs[id];
        (program.is_alive, program.is_connected, program.held) = (false, false, Bytes::ZERO);
        self.registry.disconnected(ClientId(id));
    }

    /// As when the log begins a new part.
    pub fn change_scheduler(&mut self) {
        assert!(self.registry.is_at_rest());
        self.scheduler = scheduler(&self.registry.cx.rules);
        self.registry.redeclare();
    }

    pub fn pass(&mut self, time: Nanos) {
        let end = self.registry.cx.now + time;
        loop {
            let wake =
                self.settle().min(self.scheduler.next_wake()).min(self.registry.cx.sampling.next_wake());
            if self.registry.cx.now >= end {
                return;
            }
            self.registry.cx.now = wake.max(self.registry.cx.now + Nanos::micros(100)).min(end);
            self.sample();
        }
    }

    fn settle(&mut self) -> Nanos {
        loop {
            let (events, mut commands) = (std::mem::take(&mut self.registry.cx.events), Vec::new());
            self.scheduler.step(self.registry.cx.now, &events, &mut commands);
            for command in &commands {
                let (Command::Run(Grant { tenant, .. })
                | Command::Load { tenant, .. }
                | Command::Release { tenant, .. }
                | Command::Note { tenant, .. }) = *command;
                self.registry.command(tenant, command);
            }
            let wake = self.registry.tick();
            std::mem::take(&mut self.registry.cx.orders).into_iter().for_each(|order| self.obey(order));
            assert!(self.used() <= CAPACITY, "the card has run out of memory");
            if self.registry.cx.events.is_empty() && self.registry.cx.orders.is_empty() {
                return wake;
            }
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Send(ClientId(id), reply) => {
                let program = &mut self.programs[id];
                if matches!(reply, Reply::Admitted | Reply::Reload) && program.is_alive {
                    (program.is_admitted, program.held) = (true, program.needs);
                }
                program.replies.push(reply);
            }
            Order::Dismiss(ClientId(id), reply) => {
                self.programs[id].replies.push(reply);
                self.end(id);
            }
            Order::Signal(process, ..) => self.end(process.pid as usize / 2),
            Order::Suspend(ref task) | Order::Resume(ref task) => {
                let (result, suspends) =
                    (self.faults.pop().map_or(Ok(()), Err), matches!(order, Order::Suspend(_)));
                let program = &mut self.programs[task.record.tree.root.pid as usize / 2];
                if result.is_ok() && program.is_alive {
                    (program.is_suspended, program.held) =
                        (suspends, if suspends { Bytes::ZERO } else { program.needs });
                }
                if suspends {
                    self.registry.suspended(task.key, result)
                } else {
                    self.registry.resumed(task.key, result)
                }
            }
            Order::Say(_) | Order::Forget(_) | Order::Memory(..) => {}
        }
    }

    fn sample(&mut self) {
        let Some(mut sample) = self.registry.next_sample() else { return };
        let alive = || self.programs.iter().enumerate().filter(|(_, program)| program.is_alive);
        for tenant in &mut sample.tenants {
            let own = tenant.tree.root.pid as usize / 2;
            let pids = alive().flat_map(|(id, program)| {
                let is_waiting_inside = program.parent == Some(own) && !program.is_admitted;
                [(id == own || is_waiting_inside).then_some(2 * id), (id == own).then_some(2 * id + 1)]
            });
            tenant.tree.members = pids.flatten().map(process).collect();
        }
        let holders = alive().filter(|(_, program)| !program.held.is_zero());
        let listed = holders.map(|(id, it)| Listed {
            pid: 2 * id as i32 + 1,
            process: Some(process(2 * id + 1)),
            bytes: it.held,
        });
        let reading = Reading { used: self.used(), listed: self.lists_processes.then(|| listed.collect()) };
        sample.reading = self.registry.cx.rules.gpu.map(|_| Ok(reading));
        sample.in_doubt = self.in_doubt;
        self.samples += 1;
        self.registry.sampled(sample, |_| true).unwrap();
    }

    pub fn used(&self) -> Bytes {
        self.programs.iter().map(|program| program.held).sum()
    }

    pub fn status(&self) -> Status {
        self.registry.report().status(|_, status| status)
    }

    pub fn entry(&self, id: usize) -> TenantStatus {
        let entry = self.status().tenants.into_iter().find(|tenant| tenant.name == self.programs[id].name);
        entry.unwrap_or(TenantStatus { state: "absent".into(), ..TenantStatus::default() })
    }

    pub fn states<const N: usize>(&self, ids: [usize; N]) -> [String; N] {
        ids.map(|id| self.entry(id).state)
    }

    pub fn count(&self, id: usize, reply: &Reply) -> usize {
        self.programs[id].replies.iter().filter(|it| *it == reply).count()
    }
}
