//! What one tenant's gates say of its memory and its work, all its processes together.

use std::collections::BTreeMap;

use cotenant_core::{Bytes, Nanos};
use cotenant_gate::Question;

use super::messages::ClientId;
use super::share::Share;

/// How long room that a tenant has been given stays its own although it does not use it. It also covers the time
/// in which gates find a new daemon, and in which a process that has ended frees its memory.
pub const SETTLING: Nanos = Nanos::seconds(1);

#[derive(Debug, Default)]
pub struct Holdings {
    pub shares: BTreeMap<ClientId, Share>,
    /// What its processes with no gate hold.
    pub ungated: Bytes,
    /// When a gate last went.
    pub removed: Nanos,
    /// From totals, the part of its reservation that it may be using although no gate has counted it.
    pub doubtful: Bytes,
    /// Nothing is taken back before this.
    pub settles: Nanos,
    /// The footprint that the governor has been asked for.
    pub asked: Option<Bytes>,
    /// What the host has room for, as far as this tenant's processes go, and as far as all tenants leave it.
    pub host_ceiling: Bytes,
    pub host_room: Bytes,
    /// What its stopped processes could otherwise move.
    pub stopped: Bytes,
    /// It was suspended in the middle of its work, or has called the driver since.
    pub has_called: bool,
    /// Whether a process can call the driver with no sign of it, and since when it has been suspended.
    pub has_unseen_calls: bool,
    pub suspended_since: Option<Nanos>,
    /// Whether it has been told that an IPC handle of its own needs a gate to open it.
    pub has_own_handles: bool,
    /// What the governor was last told, and since when.
    pub told_busy: Option<(bool, Nanos)>,
    /// Since when a call has waited for memory that another tenant had.
    pub waiting_since: Option<Nanos>,
    pub waits: Waits,
    pub swaps: u64,
}

/// The calls that have waited for memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waits {
    pub count: u64,
    pub total: Nanos,
    pub last: Nanos,
}

impl Holdings {
    pub fn sum(&self, of: impl Fn(&Share) -> Bytes) -> Bytes {
        self.shares.values().map(of).sum()
    }

    /// The tenant's footprint, if each gate's allocations came to `counted`.
    pub fn footprint(&self, counted: impl Fn(&Share) -> Bytes) -> Bytes {
        self.ungated + self.sum(|share| share.unseen + counted(share))
    }

    /// As `footprint`, but erring on the high side, for what others are to be given.
    pub fn most(&self, counted: impl Fn(&Share) -> Bytes) -> Bytes {
        self.footprint(counted) + self.doubtful
    }

    /// What its allocations could move out, if the host had room.
    pub fn movable(&self) -> Bytes {
        self.sum(|share| Bytes(share.report().movable)) - self.stopped
    }

    /// What no swap can take off the card.
    pub fn fixed(&self) -> Bytes {
        self.most(Share::on_card) - self.movable().min(self.host_room)
    }

    /// Whether every gate's figures are known, and it has done as it was told.
    pub fn is_sure(&self) -> bool {
        self.shares.values().all(|it| it.is_known() && it.has_obeyed())
    }

    pub fn is_busy(&self) -> bool {
        self.has_called || self.shares.values().any(|share| share.is_busy)
    }

    /// Whether any of its calls waits for memory.
    pub fn is_waiting(&self) -> bool {
        self.shares.values().any(|it| it.report().question != Question::None)
    }

    /// The process whose question is to be decided next.
    pub fn asker(&self) -> Option<ClientId> {
        let asking = self.shares.iter().filter_map(|(&id, share)| Some((share.asking_since()?, id)));
        asking.min().map(|(_, id)| id)
    }

    /// No room can be made for the question that is being decided.
    pub fn refuse(&mut self) {
        self.asker().and_then(|asker| self.shares.get_mut(&asker)).into_iter().for_each(Share::refuse);
    }

    /// What a process that has gone may have held counts until a sample shows otherwise. Its last report can be older
    /// than its last return or allocation.
    pub fn remove(&mut self, client: ClientId, now: Nanos) {
        if let Some(share) = self.shares.remove(&client) {
            self.ungated += share.unseen + share.bound();
            (self.settles, self.removed) = (now + SETTLING, now);
        }
    }

    /// A sample begun at `begun` has found so much in processes with no gate. One that had a gate then may have grown.
    pub fn measure_ungated(&mut self, held: Bytes, begun: Nanos) {
        self.ungated = if begun < self.removed { self.ungated.max(held) } else { held };
    }

    pub fn note_wait(&mut self, is_kept_waiting: bool, now: Nanos) {
        let is_waiting = self.is_waiting();
        if is_waiting && is_kept_waiting {
            self.waiting_since.get_or_insert(now);
        } else if let Some(since) = self.waiting_since.take_if(|_| !is_waiting) {
            self.waits = Waits {
                count: self.waits.count + 1,
                total: self.waits.total + (now - since),
                last: now - since,
            };
        }
    }
}
