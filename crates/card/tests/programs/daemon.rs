//! The daemon's loop over programs, a card and the scheduler, on a clock that only this file moves.

use cotenant_card::{Arrivals, Card, Presence, Tenant};
use cotenant_core::{
    Bytes, Command, Config, Ending, Event, Header, Nanos, Observer, Policy, REVISION, Scheduler, SmCount,
    Step, TenantId, Timeouts, VramConfig,
};
use cotenant_report::{Checker, Violation};

use crate::device::{MS, Queue, TICK, Turns, US, tick_together};
use crate::program::Program;

const HANDOVER: Nanos = Nanos::micros(200);
/// From a ring or a grant to the thread that it wakes.
const WAKING: u64 = 50 * US;
const BEAT: u64 = 100 * MS;

pub struct Daemon {
    pub programs: Vec<Program>,
    pub card: Card,
    /// Whether it may hold anybody, and where each tenant stands with its memory.
    pub may_hold: bool,
    pub presence: Vec<Presence>,
    /// A fault in what meters are told.
    pub garble: fn(&mut cotenant_meter::Orders),
    /// With this the card is shared as under MPS, and the first program's kernels take so many times as long in company.
    pub drag: Option<u64>,
    /// Whether the programs copy in the same direction.
    pub shares_link: bool,
    pub now: u64,
    /// How long each program's kernels have run by the end of each millisecond.
    ran: Vec<Vec<u64>>,
    queues: Vec<Queue>,
    turns: Turns,
    scheduler: Scheduler,
    checker: Checker,
    events: Vec<Event>,
    wake: u64,
}

impl Daemon {
    pub fn new(programs: impl Into<Vec<Program>>) -> Self {
        let (programs, all, timeouts) = (programs.into(), Bytes::gib(1), Timeouts::default());
        let vram = VramConfig {
            governed: true,
            budget: all,
            capacity: all,
            contexts: Bytes::ZERO,
            max_tenants: 9,
            timeouts,
        };
        let (policy, slice, turn) = (Policy::Sliced, Nanos::micros(800), Config::usual_turn());
        let config = Config { policy, slice, handover: HANDOVER, turn, vram };
        let (mut card, mut events) = (Card::new(HANDOVER), Vec::new());
        for (index, program) in programs.iter().enumerate() {
            let (tenant, terms) = (TenantId(index as u32), program.terms(index));
            let lead = Nanos(program.period.map_or(0, |period| MS.min(period / 32)));
            card.add(tenant, terms.clone(), lead, Arrivals::Found, Nanos::ZERO);
            card.set_access(tenant, program.access);
            events.extend([Event::Declared { tenant, terms: terms.into() }, Event::Joined { tenant }]);
        }
        let (backend, device, sms, warnings) = ("live".into(), String::new(), SmCount::ZERO, Vec::new());
        let header = Header { scheduler_revision: REVISION, backend, device, sms, seed: 0, config, warnings };
        Self {
            card,
            may_hold: true,
            presence: vec![Presence::Running; programs.len()],
            garble: |_| {},
            drag: None,
            shares_link: false,
            now: 0,
            ran: vec![vec![0]; programs.len()],
            queues: programs.iter().map(|_| Queue::default()).collect(),
            turns: Turns::default(),
            checker: Checker::new(&header),
            scheduler: Scheduler::new(header.config),
            events,
            wake: 0,
            programs,
        }
    }

    pub fn run_until(&mut self, millis: u64) {
        self.run_for((millis * MS).saturating_sub(self.now));
    }

    pub fn run_for(&mut self, time: u64) {
        let end = self.now + time;
        while self.now < end {
            if self.wake <= self.now {
                self.tend();
            }
            for (program, queue) in self.programs.iter_mut().zip(&mut self.queues) {
                if program.run(queue) && program.meter.take_news() {
                    self.wake = self.wake.min(self.now + WAKING);
                }
            }
            if self.now.is_multiple_of(MS) {
                self.ran.iter_mut().for_each(|ran| ran.push(ran[ran.len() - 1]));
            }
            // A copy of the first program's waits for turns behind the others'.
            let is_behind = self.shares_link && self.queues[1..].iter().any(Queue::has_copy);
            self.queues[0].is_blocked = is_behind && !self.now.is_multiple_of(MS);
            let ran = match self.drag {
                Some(drag) => tick_together(&mut self.queues, drag, self.now),
                None => Vec::from_iter(self.turns.tick(&mut self.queues, self.now)),
            };
            for index in ran {
                *self.ran[index].last_mut().unwrap() += TICK;
            }
            self.now += TICK;
        }
    }

    fn tend(&mut self) {
        let now = Nanos(self.now);
        for (id, Program { meter, .. }) in (0..).map(TenantId).zip(&mut self.programs) {
            self.card.report(id, 0, meter.report(now.0), meter.take_ended());
        }
        loop {
            self.card.choose_modes(|id| self.presence[id.index()], self.may_hold, now);
            let wake = self.card.tend(now, &mut self.events).min(self.scheduler.next_wake());
            if self.events.is_empty() && self.scheduler.next_wake() > now {
                break self.wake = wake.0.min(now.0 + BEAT);
            }
            let mut step = Step { at: now, events: std::mem::take(&mut self.events), commands: Vec::new() };
            self.scheduler.step(now, &step.events, &mut step.commands);
            for command in &step.commands {
                self.card.command(command, now);
                self.events.extend(match *command {
                    Command::Load { tenant, .. } => Some(Event::Loaded { tenant }),
                    _ => None,
                });
            }
            if std::env::var_os("COTENANT_STEPS").is_some() {
                println!("{step:?}");
            }
            self.checker.step(&step);
        }
        for (id, program) in (0..).map(TenantId).zip(&mut self.programs) {
            let mut orders = self.card.orders(id);
            (self.garble)(&mut orders);
            let told = std::mem::replace(&mut program.meter.orders, orders);
            if (told.until, told.copies_until, told.narrowing)
                != (orders.until, orders.copies_until, orders.narrowing)
            {
                program.notify(now.0 + WAKING);
            }
        }
    }

    /// A program exits.
    pub fn leave(&mut self, index: u32) {
        self.programs[index as usize].stops = Some(self.now);
        self.card.remove(TenantId(index));
        self.events.push(Event::Left { tenant: TenantId(index) });
    }

    /// The rules that its log has broken.
    pub fn violations(&mut self) -> Vec<Violation> {
        let fresh = Self::new([]).checker;
        std::mem::replace(&mut self.checker, fresh)
            .finish(&Ending { at: Nanos(self.now), ..Ending::default() })
    }

    pub fn tenant(&self, index: u32) -> &Tenant {
        self.card.tenant(TenantId(index)).unwrap()
    }

    pub fn alerts(&self, index: u32) -> String {
        self.card.alerts(TenantId(index)).map(|(_, text)| text).collect()
    }

    /// The percentage of that span of milliseconds in which a program's kernels ran.
    pub fn share(&self, index: usize, from: usize, to: usize) -> f64 {
        (self.ran[index][to] - self.ran[index][from]) as f64 / (to - from) as f64 / 1e4
    }

    /// The least of that over every second from then on.
    pub fn worst_window(&self, index: usize, from: usize) -> f64 {
        (from..self.ran[index].len() - 1000).map(|at| self.share(index, at, at + 1000)).fold(100.0, f64::min)
    }
}
