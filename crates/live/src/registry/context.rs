//! What every rule may read, and where it puts what it has decided.

use std::collections::BTreeMap;

use cotenant_core::{Bytes, Event, Nanos, Timeouts, VramConfig, VramTerms};

use super::messages::{ClientId, Order};
use super::sampling::Sampling;
use crate::sm_limit::SmLimit;
use crate::timing::Timing;
use crate::wire::Reply;

/// What stays the same while a daemon runs.
#[derive(Clone, Debug)]
pub struct Rules {
    /// The card's index, if there is one.
    pub gpu: Option<u32>,
    /// Its UUID.
    pub card: Option<u128>,
    /// Whether the host has other cards, which a tenant's processes could turn to.
    pub has_siblings: bool,
    /// Whether its memory is the host's, so that moving any there would free none.
    pub is_unified: bool,
    /// What its link to the host moves in a second.
    pub link: Bytes,
    pub budget: Bytes,
    /// The host memory that the swaps of all cards may take.
    pub host_budget: Bytes,
    /// What the card has for tenants and outsiders together.
    pub capacity: Bytes,
    pub observe: bool,
    pub max_tenants: u32,
    pub min_residency: Option<Nanos>,
    pub timeouts: Timeouts,
    pub presets: BTreeMap<String, Preset>,
    /// Whom the daemon runs as.
    pub user: u32,
    /// Why nobody can be suspended, if so.
    pub no_suspension: Option<String>,
    /// Whether the daemon has an MPS server, and if so the card's SMs, where they can be counted.
    pub mps: bool,
    pub sms: Option<u32>,
}

impl Rules {
    /// The governor's share of them.
    pub fn vram(&self) -> VramConfig {
        let Self { budget, capacity, max_tenants, timeouts, .. } = *self;
        VramConfig { governed: true, budget, capacity, contexts: Bytes::ZERO, max_tenants, timeouts }
    }
}

/// What a tenant gets for whatever it does not ask for itself.
#[derive(Clone, Debug, Default)]
pub struct Preset {
    /// Higher wins.
    pub priority: i32,
    /// Its claim on memory.
    pub vram: VramTerms,
    /// Its claim on time, if it is gated.
    pub timing: Timing,
    /// Its limit under MPS.
    pub sms: Option<SmLimit>,
}

pub struct Context {
    pub rules: Rules,
    pub now: Nanos,
    pub sampling: Sampling,
    /// What the scheduler has yet to hear.
    pub events: Vec<Event>,
    /// What the host has yet to do.
    pub orders: Vec<Order>,
    /// Whether the stored books are out of date.
    pub unsaved: bool,
    /// Whether anything has happened that the gates' allowances may depend on.
    pub has_news: bool,
    /// What other cards have given out of the host's budget.
    pub host_elsewhere: Bytes,
    pub evictions: u64,
    pub refusals: u64,
}

impl Context {
    pub fn new(rules: Rules) -> Self {
        let (now, sampling, events, orders) = Default::default();
        Self {
            rules,
            now,
            sampling,
            events,
            orders,
            unsaved: true,
            has_news: true,
            host_elsewhere: Bytes::ZERO,
            evictions: 0,
            refusals: 0,
        }
    }

    pub fn send(&mut self, client: ClientId, reply: Reply) {
        self.orders.push(Order::Send(client, reply));
    }

    pub fn say(&mut self, line: impl Into<String>) {
        self.orders.push(Order::Say(line.into()));
    }
}
