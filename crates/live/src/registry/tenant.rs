//! One tenant. Its phase mirrors the governor's commands.

use cotenant_core::{Bytes, Event, Nanos, ReleaseCause, TenantId, Terms, VramTerms, WaitCause};

use super::context::{Context, Rules};
use super::holdings::{Holdings, SETTLING};
use super::leases::Leases;
use super::messages::{ClientId, TenantKey};
use super::release::{Release, Stage, Swap};
use super::share::Share;
use super::terms::{self, Standing};
use crate::ask::Eviction;
use crate::books::Record;
use crate::system::process::Process;

pub struct Tenant {
    pub key: TenantKey,
    pub record: Record,
    pub phase: Phase,
    pub clients: Vec<Client>,
    pub leases: Leases,
    pub holdings: Holdings,
    /// Its terms, as the governor was last told.
    pub told_terms: VramTerms,
    /// The operator has evicted it, and has yet to wake it.
    pub is_kept_out: bool,
    /// That was under an earlier daemon, and it has yet to be seen whether it is out.
    pub has_earlier_order: bool,
    /// Whether it has been told that it may run; from then on it lasts as long as its processes.
    pub admitted: bool,
    /// Whether it has yet to get its first reservation. Under `--observe` it runs meanwhile.
    pub is_new: bool,
    /// When it last got its memory.
    pub loaded: Nanos,
    /// When the minimum residency is over that the governor knew of at its load or adoption.
    pub safe_until: Nanos,
    /// Since when none of its processes has been found.
    pub missing: Option<Nanos>,
    /// When it asked to leave.
    pub notice_given: Option<Nanos>,
    /// The governor has been told that it left or crashed.
    pub leaving: bool,
    /// The tenant that it is making room for.
    pub draining: Option<TenantId>,
    /// An eviction that waits for leases which the scheduler does not know of, and until when.
    pub deferred: Option<((ReleaseCause, Option<Bytes>), Nanos)>,
    pub waiting: Option<WaitCause>,
    /// What it was last told of its present wait.
    pub told: Option<String>,
    /// Why it is pinned, as the governor was last told.
    pub pinned: Option<String>,
    /// Why only a swap can take its memory.
    pub unsuspendable: Option<String>,
    /// A process that cannot be suspended, and why.
    pub obstacle: Option<(Process, String)>,
    pub stopped: Vec<Process>,
    /// Its processes that the driver lists; one may have ended with its memory not yet free.
    pub on_card: Vec<Process>,
    /// What those hold together, which tenants in one process share out.
    pub tree_bytes: Bytes,
    /// Its part of that.
    pub listed: Bytes,
    /// A thread is suspending or resuming it.
    pub busy: bool,
    /// When a resumption that failed is next tried.
    pub retry: Nanos,
    /// What last went wrong in evicting or resuming it.
    pub complaint: Option<String>,
    pub evictions: u64,
}

/// One of a tenant's connections.
#[derive(Clone, Copy)]
pub struct Client {
    pub id: ClientId,
    /// Whether it joined, rather than attached.
    pub joined: bool,
    /// Whether it carries out unloads.
    pub unloads: bool,
}

pub enum Phase {
    /// The governor hears of it once the card has been sampled after `since`.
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

impl Tenant {
    pub fn new(key: TenantKey, record: Record, since: Nanos, admitted: bool) -> Self {
        // An earlier daemon may have heard it call.
        let has_called = record.frozen.is_some();
        Self {
            is_kept_out: record.awaits_waking,
            has_earlier_order: record.awaits_waking,
            record,
            phase: Phase::Asking { since },
            key,
            clients: Vec::new(),
            holdings: Holdings { settles: since + SETTLING, has_called, ..Holdings::default() },
            told_terms: VramTerms::default(),
            unsuspendable: None,
            listed: Bytes::ZERO,
            admitted,
            is_new: !admitted,
            loaded: since,
            safe_until: since,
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
            leases: Leases::new(key.id),
            deferred: None,
            stopped: Vec::new(),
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

    pub fn is_gated(&self) -> bool {
        self.record.timing.is_some()
    }

    pub fn unloader(&self) -> Option<ClientId> {
        self.clients.iter().find(|client| client.unloads).map(|client| client.id)
    }

    pub fn has_deadline(&self) -> bool {
        self.record.timing.is_some_and(|timing| timing.deadline().is_some())
    }

    /// Whether its gates' counts are the figures to go by.
    pub fn is_counted(&self) -> bool {
        self.record.demand.is_counted && self.record.frozen.is_none() && !self.leaving
    }

    /// Why none of what it holds can be taken, if so.
    pub fn why_it_stays(&self) -> Option<&String> {
        // One that holds nothing has nothing to swap only because it has yet to allocate.
        let holds = self.record.reserved && !self.record.charge().is_zero();
        let cannot_swap = holds && self.holdings.movable().is_zero();
        self.pinned.as_ref().or(self.unsuspendable.as_ref().filter(|_| cannot_swap))
    }

    /// Since when it has had no work, if it can be idle.
    pub fn idle_since(&self) -> Option<Nanos> {
        let can_idle = self.told_terms.yield_after != Some(Nanos::MAX) && !self.has_deadline();
        self.holdings.told_busy.filter(|&(is_busy, _)| !is_busy && can_idle).map(|(_, since)| since)
    }

    pub fn swap(&self) -> Option<Swap> {
        if let Phase::Releasing(Release { stage: Stage::Swapping(swap), .. }) = self.phase {
            Some(swap)
        } else {
            None
        }
    }

    pub fn is_swapping_or_loading(&self) -> bool {
        self.swap().is_some() || matches!(self.phase, Phase::Loading)
    }

    /// Whether it can bring memory back while its victims are still moving theirs.
    pub fn may_borrow(&self) -> bool {
        matches!(self.phase, Phase::Absent) && self.is_counted()
    }

    /// Whether an eviction that is coming, or has come, is by the driver's suspension.
    pub fn is_for_suspension(&self) -> bool {
        match self.record.eviction {
            Eviction::Swap if self.is_releasing() => self.swap().is_none(),
            Eviction::Swap => self.record.frozen.is_some() || self.told_terms.movable.is_zero(),
            method => method == Eviction::Suspend,
        }
    }

    pub fn vram_terms(&self, rules: &Rules) -> VramTerms {
        let (is_pinned, is_suspendable) = (self.pinned.is_some(), self.unsuspendable.is_none());
        terms::vram(
            &self.record,
            &self.holdings,
            Standing { is_new: self.is_new, is_pinned, is_suspendable },
            rules,
        )
    }

    pub fn terms(&self, rules: &Rules) -> Terms {
        terms::of(self.key.id, &self.record, self.vram_terms(rules))
    }

    /// Its word in `status`.
    pub fn state(&self) -> &'static str {
        match self.phase {
            _ if self.leaving => "leaving",
            Phase::Asking { .. } | Phase::Absent if self.is_new => "waiting",
            Phase::Asking { .. } | Phase::Absent if self.record.frozen.is_some() => "suspended",
            Phase::Asking { .. } | Phase::Absent if self.record.demand.is_swapped => "swapped",
            Phase::Asking { .. } | Phase::Absent => "evicted",
            Phase::Releasing(_) => "releasing",
            Phase::Resident if self.draining.is_some() => "draining",
            Phase::Resident
                if self.record.frozen.is_none() && self.holdings.sum(Share::on_host).is_zero() =>
            {
                "resident"
            }
            Phase::Resident | Phase::Loading => "resuming",
        }
    }

    /// Tells the governor if its terms have changed.
    pub fn revise(&mut self, cx: &mut Context) {
        let vram = self.vram_terms(&cx.rules);
        if self.is_declared() && !self.leaving && vram != self.told_terms {
            self.told_terms = vram.clone();
            cx.events.push(Event::Revised { tenant: self.key.id, vram });
        }
    }

    /// Its footprint has changed by no grant of the governor's.
    pub fn resize(&mut self, bytes: Bytes, cx: &mut Context) {
        if std::mem::replace(&mut self.record.requested, bytes) != bytes {
            cx.unsaved = true;
            self.revise(cx);
        }
    }

    /// It has been seen to hold `bytes`.
    pub fn observe(&mut self, bytes: Bytes, cx: &mut Context) {
        let charge = self.record.charge();
        if std::mem::replace(&mut self.record.observed, bytes) != bytes && self.is_declared() {
            cx.events.push(Event::Observed { tenant: self.key.id, bytes });
        }
        cx.unsaved |= self.record.charge() != charge && !self.leaving;
    }

    /// Tells a scheduler that has not heard of the tenant where it stands.
    pub fn declare(&mut self, terms: Terms, cx: &mut Context) {
        (self.told_terms, self.holdings.told_busy, self.holdings.asked) = (terms.vram.clone(), None, None);
        (self.safe_until, cx.has_news) = (cx.now + terms.vram.min_residency, true);
        let (tenant, bytes) = (self.key.id, self.record.observed);
        cx.events.push(Event::Declared { tenant, terms: Box::new(terms) });
        let resident = self.record.reserved;
        cx.events.push(if self.is_new {
            Event::Joined { tenant }
        } else {
            Event::Adopted { tenant, resident }
        });
        cx.events.extend((!bytes.is_zero()).then_some(Event::Observed { tenant, bytes }));
        if self.is_kept_out {
            cx.events.push(if self.record.awaits_waking {
                Event::KeptOut { tenant }
            } else {
                Event::Evict { tenant }
            });
        }
    }

    pub fn ask_lease(&mut self, client: ClientId, cx: &mut Context) -> Result<(), String> {
        if !self.admitted || !self.is_declared() {
            return Err("a lease must wait for `admitted`".into());
        }
        self.leases.ask(client)?;
        // A draining tenant's job takes on no more leases, or a busy one would never end.
        let joins_job = self.leases.is_job_running() && self.draining.is_none();
        if joins_job || cx.rules.observe {
            self.leases.grant_waiters(cx);
        }
        if !joins_job {
            self.queue_job(cx);
        }
        Ok(())
    }

    pub fn queue_job(&mut self, cx: &mut Context) {
        if !self.is_gated() && !self.leaving {
            self.leases.queue_job(cx);
        }
    }

    /// Its memory is no longer needed, so the job in flight takes on leases again.
    pub fn spare(&mut self, cx: &mut Context) {
        self.draining = None;
        if self.leases.is_job_running() {
            self.leases.grant_waiters(cx);
        }
    }
}
