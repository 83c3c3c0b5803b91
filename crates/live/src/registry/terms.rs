//! What the scheduler is told of a live tenant.

use cotenant_core::{Bytes, Nanos, PieceRun, Queue, Rhythm, SmCount, TenantId, Terms, VramTerms};
use cotenant_gate::NOTES_EVERY_CALL;

use super::context::Rules;
use super::holdings::Holdings;
use super::release::NOISE;
use super::share::Share;
use crate::ask::Eviction;
use crate::books::{Demand, Record};

/// What the driver restores of a suspended process in a second, on an H100.
const SUSPENSION_RATE: Bytes = Bytes::mib(5 << 10);

/// What the books do not say of a tenant.
#[derive(Clone, Copy)]
pub struct Standing {
    pub is_new: bool,
    pub is_pinned: bool,
    pub is_suspendable: bool,
}

fn time_for(bytes: Bytes, per_second: Bytes) -> Nanos {
    Nanos::millis(bytes.as_mib() * 1000 / per_second.as_mib().max(1))
}

/// Whether it yields when it is idle, takes turns, and returns only when it has work. One that is evicted in a way
/// that it would notice does so only if it has asked to.
pub fn follows_demand(record: &Record, holdings: &Holdings) -> bool {
    let Demand { is_counted, yield_after, max_wait, .. } = record.demand;
    let is_seen = is_counted && (holdings.ungated < NOISE || holdings.shares.is_empty());
    let is_willing = record.eviction == Eviction::Swap || yield_after.or(max_wait).is_some();
    is_seen && is_willing && (NOTES_EVERY_CALL || record.frozen.is_none())
}

pub fn vram(record: &Record, holdings: &Holdings, standing: Standing, rules: &Rules) -> VramTerms {
    let (demand, follows) = (record.demand, follows_demand(record, holdings));
    let takes_turns = follows || standing.is_new && record.eviction == Eviction::Swap;
    let fixed = if record.swaps() { holdings.fixed() } else { record.requested };
    let allocated = holdings.movable() + holdings.sum(Share::on_host);
    // To the governor, zero means as long as its swaps call for.
    let chosen_residency = record.min_residency.max(Nanos(1));
    let max_wait = demand.max_wait.unwrap_or(VramTerms::usual_max_wait());
    VramTerms {
        bytes: record.requested,
        pinned: standing.is_pinned,
        may_evict: record.may_evict,
        load_time: Nanos::ZERO,
        min_residency: if follows && demand.has_usual_residency { Nanos::ZERO } else { chosen_residency },
        // Clients keep their own time, and leave when they have waited enough.
        patience: Nanos::MAX,
        yield_after: if follows { demand.yield_after } else { Some(Nanos::MAX) },
        max_wait: if takes_turns { max_wait } else { Nanos::MAX },
        swap_time: match () {
            () if !follows => Nanos::ZERO,
            () if allocated.is_zero() => time_for(holdings.footprint(Share::size), SUSPENSION_RATE),
            () => time_for(allocated, rules.link),
        },
        movable: record.requested - fixed,
        stays: if standing.is_suspendable { Bytes::ZERO } else { fixed.max(Bytes(1)) },
    }
}

/// Its work is its leases. The host revises this for a tenant with gates.
pub fn of(id: TenantId, record: &Record, vram: VramTerms) -> Terms {
    Terms {
        name: record.name.clone(),
        priority: record.priority,
        deadline: None,
        floor: None,
        window: Nanos::seconds(1),
        rhythm: Rhythm::Random { gap: Nanos::seconds(1) },
        queue: Queue::default(),
        // A lease is one piece, of which nothing is known.
        pieces: vec![PieceRun::timed(1, Nanos::micros(1))],
        process: id.0,
        partition: 0,
        joins: Nanos::ZERO,
        leaves: None,
        // A lease takes no turn with anybody.
        lane: id.0 + 1,
        sms: SmCount::ZERO,
        vram,
    }
}
