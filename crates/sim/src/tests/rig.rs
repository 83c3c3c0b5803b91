//! Builds tenants and runs their jobs as plain streams would.

use std::sync::Arc;

use cotenant_core::{
    Action, Bytes, Card, Command, Cut, Demand, Event, Gpu, Grant, GrantId, Ground, JobId, Kernel, Losses,
    Math, Nanos, Op, Ratio, Setup, Sms, TenantId, TenantSetup, Workload,
};
use cotenant_scenario::{Fault, Profile};

use crate::Simulator;

pub fn profile(name: &str) -> Profile {
    Profile::built_in(name).unwrap()
}

pub fn counted(blocks: u32, flops: f64, bytes: Bytes) -> Kernel {
    Kernel::plain(blocks, 256, Demand::Counted { flops, math: Math::Fp32, bytes, working_set: None })
}

/// A real program's kernel that takes so many microseconds, for a part of which it moves data.
pub fn traced(blocks: u32, micros: u64) -> Kernel {
    let demand = Demand::Traced {
        solo: Nanos::micros(micros),
        flops: 0.0,
        math: Math::Fp32,
        bytes: Bytes::kib(100 * micros),
        persistent: false,
        fixed_tiles: false,
        tiles: 0,
        memory_wait: Ratio::percent(50),
        pause: Nanos::ZERO,
    };
    Kernel::plain(blocks, 256, demand)
}

pub fn op(action: Action, repeat: u32) -> Op {
    Op { action, repeat, host_gap: Nanos::ZERO, sync: None }
}

pub fn tenant(sms: Sms, ops: Vec<Op>) -> TenantSetup {
    let work = Workload { ops, traced_on: None };
    TenantSetup {
        name: "tenant".into(),
        work,
        cut: Cut::Kernels,
        sms,
        process: 0,
        stream_priority: 0,
        load_time: Nanos::ZERO,
        swap_time_per_gib: Nanos::ZERO,
    }
}

pub fn launching(sms: Sms, kernel: Kernel, repeat: u32) -> TenantSetup {
    tenant(sms, vec![op(Action::Kernel(kernel), repeat)])
}

pub fn timed(sms: Sms, solo: Nanos, pieces: u32, memory_pct: u64) -> TenantSetup {
    let wave = Action::Wave { solo: solo / u64::from(pieces), memory: Ratio::percent(memory_pct) };
    tenant(sms, vec![op(wave, pieces)])
}

#[track_caller]
pub fn assert_near(value: f64, expected: f64, percent: f64) {
    assert!(
        (value / expected - 1.0).abs() * 100.0 <= percent,
        "{value} is not within {percent}% of {expected}"
    );
}

pub struct Rig {
    pub gpu: Simulator,
    pub card: Card,
    pub now: Nanos,
    pub events: Vec<(Nanos, Event)>,
    grants: u64,
}

impl Rig {
    pub fn new(card: &str, tenants: Vec<TenantSetup>) -> Self {
        Self::with_faults(card, tenants, &[])
    }

    pub fn with_faults(card: &str, tenants: Vec<TenantSetup>, faults: &[Fault]) -> Self {
        Self::on(Simulator::new(Arc::new(profile(card)), 1, faults), tenants)
    }

    pub fn on(mut gpu: Simulator, tenants: Vec<TenantSetup>) -> Self {
        let card = gpu.prepare(&Setup { tenants, ..Setup::default() }).unwrap();
        Self { gpu, card, now: Nanos::ZERO, events: Vec::new(), grants: 0 }
    }

    pub fn submit(&mut self, command: Command) {
        self.gpu.submit(&command).unwrap();
    }

    pub fn pieces(&self, tenant: u32) -> u64 {
        self.card.tenants[tenant as usize].pieces.iter().map(|run| run.count).sum()
    }

    /// Grants a whole job.
    pub fn launch(&mut self, tenant: u32) -> GrantId {
        self.grant(tenant, 0..self.pieces(tenant), Ratio::ONE)
    }

    pub fn grant(&mut self, tenant: u32, pieces: std::ops::Range<u64>, size: Ratio) -> GrantId {
        let (id, tenant) = (GrantId(self.grants), TenantId(tenant));
        self.grants += 1;
        self.submit(Command::Run(Grant {
            sms: None,
            id,
            tenant,
            job: JobId(0),
            pieces,
            span: Nanos::ZERO,
            size,
            ground: Ground::Unscheduled,
        }));
        id
    }

    pub fn run_until(&mut self, until: Nanos) {
        while self.now < until {
            self.step(until);
        }
    }

    fn step(&mut self, until: Nanos) {
        let mut events = Vec::new();
        self.now = self.gpu.wait(until, &mut events).unwrap();
        assert!(self.now >= until || !events.is_empty());
        self.events.extend(events.into_iter().map(|event| (self.now, event)));
    }

    /// Runs until the host has seen a grant end, and says when that was and what it lost.
    pub fn finish(&mut self, id: GrantId) -> (Nanos, Losses) {
        loop {
            for (at, event) in &self.events {
                if let Event::Finished { grant, losses, .. } = *event
                    && grant == id
                {
                    return (*at, losses);
                }
            }
            assert!(self.now < Nanos::MAX, "{id:?} never ends");
            self.step(Nanos::MAX);
        }
    }

    /// The milliseconds that a job launched now takes.
    pub fn latency(&mut self, tenant: u32) -> f64 {
        let (start, grant) = (self.now, self.launch(tenant));
        (self.finish(grant).0 - start).as_millis()
    }
}

/// The milliseconds of the first tenant's job alone, and `after` into a job of each of the others.
pub fn alone_and_shared(card: &str, tenants: Vec<TenantSetup>, after: Nanos) -> (f64, f64) {
    let others = 1..tenants.len() as u32;
    let mut rig = Rig::new(card, tenants);
    let alone = rig.latency(0);
    for other in others {
        rig.launch(other);
    }
    rig.run_until(rig.now + after);
    (alone, rig.latency(0))
}
