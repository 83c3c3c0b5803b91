//! What the daemon knows of one tenant. Its phase mirrors the governor's commands; it decides nothing.

use cotenant_core::{
    Bytes, GrantId, JobId, Nanos, PieceRun, Queue, ReleaseCause, Rhythm, SmCount, TenantId, Terms, VramTerms,
    WaitCause,
};

use super::clients::ClientId;
use super::release::Release;
use crate::books::Record;
use crate::system::process::Process;

pub struct Tenant {
    pub record: Record,
    pub phase: Phase,
    /// Its place in the order of coming.
    pub serial: u64,
    pub clients: Vec<ClientId>,
    /// Whether it has been told that it may run; from then on it lasts as long as its processes.
    pub admitted: bool,
    /// Whether it has yet to get its first reservation. Under `--observe` it runs meanwhile.
    pub is_new: bool,
    /// When it last got its memory.
    pub loaded: Nanos,
    /// When one of its connections last closed.
    pub hung_up: Nanos,
    /// Since when none of its processes has been found.
    pub missing: Option<Nanos>,
    /// When it asked to leave.
    pub notice_given: Option<Nanos>,
    /// The governor has been told that it left or crashed.
    pub leaving: bool,
    /// The tenant that it is making room for.
    pub draining: Option<TenantId>,
    pub waiting: Option<WaitCause>,
    /// What it was last told of its present wait.
    pub told: Option<String>,
    /// Why it is pinned, as the governor was last told.
    pub pinned: Option<String>,
    /// A process that the driver cannot suspend, and why.
    pub obstacle: Option<(Process, String)>,
    /// Its processes that the driver lists; one may have ended with its memory not yet free.
    pub on_card: Vec<Process>,
    /// What those hold together, which tenants in one process share out.
    pub tree_bytes: Bytes,
    /// A thread is suspending or resuming it.
    pub busy: bool,
    /// When a resumption that failed is next tried.
    pub retry: Nanos,
    /// What last went wrong in evicting or resuming it.
    pub complaint: Option<String>,
    pub jobs: Jobs,
    pub evictions: u64,
}

pub enum Phase {
    /// The governor hears of it once the card has been looked at after `since`.
    Asking {
        since: Nanos,
    },
    /// It has no reservation: not yet, or no longer.
    Absent,
    /// It has its reservation back and is being resumed.
    Loading,
    Resident,
    Releasing(Release),
}

/// Leases that overlap make one job, so a tenant has at most one job in flight and one queued.
#[derive(Default)]
pub struct Jobs {
    pub arrived: u64,
    pub queued: Option<JobId>,
    pub grants: Vec<GrantId>,
    pub holders: Vec<ClientId>,
    pub waiters: Vec<ClientId>,
    /// For a gated tenant: an eviction that waits for the holders, and until when.
    pub deferred: Option<(ReleaseCause, Nanos)>,
}

impl Tenant {
    pub fn new(record: Record, serial: u64, since: Nanos, admitted: bool) -> Self {
        Self {
            record,
            phase: Phase::Asking { since },
            serial,
            clients: Vec::new(),
            admitted,
            is_new: !admitted,
            loaded: since,
            hung_up: Nanos::ZERO,
            missing: None,
            notice_given: None,
            leaving: false,
            draining: None,
            waiting: None,
            told: None,
            pinned: None,
            obstacle: None,
            on_card: Vec::new(),
            tree_bytes: Bytes::ZERO,
            busy: false,
            retry: Nanos::ZERO,
            complaint: None,
            jobs: Jobs::default(),
            evictions: 0,
        }
    }

    pub fn is_declared(&self) -> bool {
        !matches!(self.phase, Phase::Asking { .. })
    }

    pub fn is_resident(&self) -> bool {
        matches!(self.phase, Phase::Resident)
    }

    /// Whether it has its memory and will keep it. Any other's gates stand open, so that it can finish or unload.
    pub fn is_running(&self) -> bool {
        self.is_resident() && self.draining.is_none() && !self.leaving
    }

    pub fn is_releasing(&self) -> bool {
        matches!(self.phase, Phase::Releasing(_))
    }

    /// Whether it has given up its claim, so that what its processes still hold is no longer its own.
    pub fn is_gone(&self) -> bool {
        self.leaving && self.is_releasing()
    }

    pub fn vram_terms(&self) -> VramTerms {
        let record = &self.record;
        VramTerms {
            bytes: record.requested,
            pinned: self.pinned.is_some(),
            may_evict: record.may_evict,
            load_time: Nanos::ZERO,
            min_residency: record.min_residency,
            // Clients keep their own time, and leave when they have waited enough.
            patience: Nanos::MAX,
        }
    }

    pub fn terms(&self) -> Terms {
        Terms {
            name: self.record.name.clone(),
            priority: self.record.priority,
            deadline: None,
            floor: None,
            window: Nanos::seconds(1),
            rhythm: Rhythm::Random { gap: Nanos::seconds(1) },
            queue: Queue::default(),
            // A lease is one piece, of which nothing is known.
            pieces: vec![PieceRun::timed(1, Nanos::micros(1))],
            process: 0,
            partition: 0,
            joins: Nanos::ZERO,
            leaves: None,
            lane: 0,
            sms: SmCount::ZERO,
            vram: self.vram_terms(),
        }
    }

    /// Its word in `status`.
    pub fn state(&self) -> &'static str {
        match self.phase {
            _ if self.leaving => "leaving",
            Phase::Asking { .. } | Phase::Absent if self.is_new => "waiting",
            Phase::Asking { .. } | Phase::Absent if self.record.frozen.is_some() => "suspended",
            Phase::Asking { .. } | Phase::Absent => "evicted",
            Phase::Releasing(_) => "releasing",
            Phase::Resident if self.draining.is_some() => "draining",
            Phase::Resident if self.record.frozen.is_none() => "resident",
            Phase::Resident | Phase::Loading => "resuming",
        }
    }
}

/// The tenants, by the identifiers that the governor knows them by.
#[derive(Default)]
pub struct Tenants {
    slots: Vec<Option<Tenant>>,
    serials: u64,
}

impl Tenants {
    pub fn add(&mut self, record: Record, since: Nanos, admitted: bool) -> TenantId {
        self.serials += 1;
        let index = self.slots.iter().position(Option::is_none).unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[index] = Some(Tenant::new(record, self.serials, since, admitted));
        TenantId(index as u32)
    }

    pub fn remove(&mut self, id: TenantId) -> Option<Tenant> {
        self.slots.get_mut(id.index())?.take()
    }

    pub fn get(&self, id: TenantId) -> Option<&Tenant> {
        self.slots.get(id.index())?.as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = (TenantId, &Tenant)> {
        self.slots.iter().zip(0..).filter_map(|(slot, index)| Some((TenantId(index), slot.as_ref()?)))
    }

    pub fn all(&self) -> impl Iterator<Item = &Tenant> {
        self.slots.iter().flatten()
    }

    /// In the order of coming.
    pub fn ids(&self) -> Vec<TenantId> {
        let mut ids: Vec<_> = self.iter().map(|(id, _)| id).collect();
        ids.sort_by_key(|&id| self[id].serial);
        ids
    }
}

impl std::ops::Index<TenantId> for Tenants {
    type Output = Tenant;

    fn index(&self, id: TenantId) -> &Tenant {
        self.get(id).expect("identifiers are forgotten with their tenants")
    }
}

impl std::ops::IndexMut<TenantId> for Tenants {
    fn index_mut(&mut self, id: TenantId) -> &mut Tenant {
        self.slots[id.index()].as_mut().expect("identifiers are forgotten with their tenants")
    }
}
