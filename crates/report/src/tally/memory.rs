//! The account of memory, and the governor's decisions in words.

use std::collections::{BTreeMap, VecDeque};

use cotenant_core::{Bytes, Nanos, Note, Refusal, ReleaseCause, TenantId, VramConfig, VramTerms, WaitCause};

use super::events::{EventSink, RunEvent};
use super::tenant::{Account, Holding};
use crate::wording::count;
use crate::{Decision, VramAction, VramResults};

/// Decisions kept from the start of a run, and as many from its end.
const KEPT_DECISIONS: usize = 100;

#[derive(Clone, Debug)]
pub(super) struct Ledger {
    config: VramConfig,
    used: Bytes,
    peak: Bytes,
    /// What swaps under way are to free. Others fill it before it is seen free, so it would count twice.
    swapping: Bytes,
    pub(super) outsiders: Bytes,
    out_of_memory: u64,
    decisions: VecDeque<Decision>,
    omitted: u64,
    /// Evictions that may yet fail: each one's number among the decisions, and what it becomes if it does not.
    evictions: BTreeMap<TenantId, (u64, Decision)>,
    pub(super) sink: EventSink,
}

impl Ledger {
    pub(super) fn new(config: &VramConfig) -> Self {
        let (used, decisions) = (config.contexts, VecDeque::new());
        Self {
            config: config.clone(),
            used,
            peak: used,
            swapping: Bytes::ZERO,
            outsiders: Bytes::ZERO,
            out_of_memory: 0,
            decisions,
            omitted: 0,
            evictions: BTreeMap::new(),
            sink: EventSink::default(),
        }
    }

    fn update(&mut self, account: &mut Account, change: impl FnOnce(&mut Holding)) {
        let (before, swapping) = (account.holding.charge(), account.holding.swapping.unwrap_or_default());
        change(&mut account.holding);
        self.swapping = self.swapping - swapping + account.holding.swapping.unwrap_or_default();
        let (tenant, bytes) = (account.id, account.holding.charge());
        if bytes != before {
            self.sink.emit(|| RunEvent::Holds { tenant, bytes });
        }
        self.used = self.used - before + bytes;
        self.peak = self.peak.max(self.used - self.swapping);
    }

    fn record(&mut self, account: &Account, now: Nanos, action: VramAction, reason: String) {
        if self.decisions.len() == 2 * KEPT_DECISIONS {
            self.decisions.remove(KEPT_DECISIONS);
            self.omitted += 1;
        }
        let decision = decision(account, now, action, reason);
        self.sink.emit(|| RunEvent::Decided { tenant: account.id, decision: decision.clone() });
        self.decisions.push_back(decision);
    }

    /// Without the governor nothing is reserved, so memory counts only once the card has given it.
    pub(super) fn load(&mut self, account: &mut Account, bytes: Bytes, now: Nanos) {
        let VramConfig { governed, budget, capacity, .. } = self.config;
        let free = budget.min(capacity - self.outsiders) - self.used + account.holding.charge();
        let verb = if account.holding.evicted { "returns" } else { "is admitted" };
        account.terms.vram.bytes = bytes;
        let Holding { asked_at, evicted, .. } = account.holding;
        let (grows, held) = (account.resident, account.holding.charge());
        self.update(account, |it| {
            let charged = governed || grows;
            *it = Holding { reserved: bytes, charged, evicted: false, refused: false, loading: !grows, ..*it }
        });
        if grows {
            // Most allocations find room at once, and are no news.
            if asked_at.is_some_and(|at| at < now) {
                self.record(account, now, VramAction::Admitted, format!("grows to {bytes}"));
            }
            account.end_wait(now);
        } else if evicted && !account.terms.vram.movable.is_zero() {
            self.record(account, now, VramAction::Admitted, format!("returns, swapping in {}", bytes - held));
        } else if !bytes.is_zero() {
            let reason = match governed {
                true => format!("{verb}: its {bytes} fit in the {free} free{}", self.outsiders_share()),
                false => format!("loads {bytes} unchecked, as the governor is off"),
            };
            self.record(account, now, VramAction::Admitted, reason);
        }
    }

    /// Nothing unless it is outsiders that set the limit, and not the budget.
    fn outsiders_share(&self) -> String {
        match self.config.budget.min(self.config.capacity) > self.config.capacity - self.outsiders {
            true => format!("; other programs hold {}", self.outsiders),
            false => String::new(),
        }
    }

    pub(super) fn loaded(&mut self, account: &mut Account, now: Nanos) {
        if account.holding.loading {
            self.update(account, |it| (it.charged, it.loading) = (true, false));
            account.end_wait(now);
            account.set_resident(true, now);
        }
    }

    pub(super) fn adopted(&mut self, account: &mut Account, resident: bool) {
        let reserved = account.terms.vram.bytes;
        self.update(account, |it| *it = Holding { reserved, charged: resident, evicted: !resident, ..*it });
    }

    pub(super) fn revised(&mut self, account: &mut Account, terms: &VramTerms) {
        account.terms.vram = terms.clone();
        self.update(account, |it| it.reserved = terms.bytes);
    }

    pub(super) fn observed(&mut self, account: &mut Account, bytes: Bytes) {
        self.update(account, |it| it.observed = bytes);
    }

    pub(super) fn released(&mut self, account: &mut Account, now: Nanos) {
        if let Some(bytes) = account.holding.swapping {
            account.holding.swapped += bytes;
            account.counts.swaps += 1;
            account.counts.swapped_mib = account.holding.swapped.as_mib();
            let (tenant, from) = (account.id, account.holding.swap_began);
            self.sink.emit(|| RunEvent::Swapped { tenant, bytes, from, until: now });
        }
        self.freed(account);
    }

    pub(super) fn freed(&mut self, account: &mut Account) {
        self.update(account, |it| (it.charged, it.loading, it.swapping) = (false, false, None));
        let Some((number, decision)) = self.evictions.remove(&account.id) else { return };
        self.sink.emit(|| RunEvent::Decided { tenant: account.id, decision: decision.clone() });
        let kept = KEPT_DECISIONS as u64;
        let place = if number < kept {
            Some(number)
        } else {
            number.checked_sub(self.omitted).filter(|&it| it >= kept)
        };
        if let Some(asked) = place.and_then(|place| self.decisions.get_mut(place as usize)) {
            *asked = decision;
        }
    }

    pub(super) fn load_failed(&mut self, account: &mut Account, out_of_memory: bool, now: Nanos) {
        self.freed(account);
        self.out_of_memory += u64::from(out_of_memory);
        account.counts.out_of_memory += u64::from(out_of_memory);
        let why = if out_of_memory { "the card is out of memory" } else { "the allocation failed" };
        self.record(
            account,
            now,
            VramAction::Failed,
            format!("cannot load {}: {why}", account.holding.reserved),
        );
    }

    /// `other` describes a tenant.
    pub(super) fn release(
        &mut self,
        account: &mut Account,
        (cause, part): (ReleaseCause, Option<Bytes>),
        other: &str,
        now: Nanos,
    ) {
        let bytes = account.holding.charge();
        let other = if cause == ReleaseCause::Operator { "the operator" } else { other };
        self.update(account, |it| (it.swapping, it.swap_began, it.loading) = (part, now, false));
        account.holding.evicted = matches!(cause, ReleaseCause::EvictedFor(_) | ReleaseCause::Operator);
        account.counts.evictions += u64::from(account.holding.evicted && account.holding.charged);
        let (action, reason) = match cause {
            ReleaseCause::EvictedFor(_) | ReleaseCause::Operator => {
                let reason = match part {
                    Some(part) => format!("swaps out {part} of its {bytes} for {other}"),
                    None => format!("is evicted, freeing {bytes} for {other}"),
                };
                let number = self.omitted + self.decisions.len() as u64;
                self.evictions
                    .insert(account.id, (number, decision(account, now, VramAction::Evicted, reason)));
                (VramAction::Draining, format!("is asked to free {} for {other}", part.unwrap_or(bytes)))
            }
            ReleaseCause::Left if bytes.is_zero() => return,
            ReleaseCause::Left if account.counts.crashed => {
                (VramAction::Released, format!("crashed, freeing {bytes}"))
            }
            ReleaseCause::Left => (VramAction::Released, format!("leaves, freeing {bytes}")),
            ReleaseCause::LoadTimedOut => {
                (VramAction::Failed, "took too long to load; the load is undone".into())
            }
        };
        self.record(account, now, action, reason);
    }

    /// An eviction that failed is no eviction. Says whether this was one, so that the tenant can go on.
    pub(super) fn release_failed(&mut self, account: &mut Account, now: Nanos) -> bool {
        self.evictions.remove(&account.id);
        self.update(account, |it| it.swapping = None);
        let stays = account.holding.charged && std::mem::take(&mut account.holding.evicted);
        account.counts.evictions = account.counts.evictions.saturating_sub(stays.into());
        self.record(account, now, VramAction::Failed, "keeps its memory: the release failed".into());
        stays
    }

    /// `other` describes the tenant that the note names, if it names one.
    pub(super) fn note(&mut self, account: &mut Account, note: &Note, other: &str, now: Nanos) {
        let priority = account.terms.priority;
        let (action, reason) = match *note {
            Note::Waiting { cause: cause @ WaitCause::NoRoom { .. } } => {
                (VramAction::Waiting, waiting(cause, account, other) + &self.outsiders_share())
            }
            Note::Waiting { cause } => (VramAction::Waiting, waiting(cause, account, other)),
            Note::Refused { cause } => {
                (VramAction::Refused, format!("is refused: {}", self.refusal(cause, account)))
            }
            // With no job to finish it goes at once, and that is said.
            Note::Draining { .. } if account.jobs.is_empty() => return,
            Note::Draining { .. } if account.terms.vram.movable.is_zero() => {
                let bytes = account.terms.vram.bytes;
                let reason = format!(
                    "has priority {priority}, so it must give up {bytes} to {other} after its present job"
                );
                (VramAction::Draining, reason)
            }
            Note::Draining { .. } => (
                VramAction::Draining,
                format!("has priority {priority}, and must make room for {other} after its present job"),
            ),
            Note::Denied => {
                account.holding.asked_at = None;
                (VramAction::Refused, format!("cannot grow: no room can be made{}", self.outsiders_share()))
            }
            Note::Spared => (VramAction::Spared, "is spared: its memory is no longer needed".into()),
            Note::ReleaseOverdue => {
                let limit = self.config.timeouts.release;
                (
                    VramAction::Failed,
                    format!("has not freed its memory in {limit}; no request counts on it now"),
                )
            }
            Note::Renewed { .. }
            | Note::Completed { .. }
            | Note::Dropped { .. }
            | Note::Unheld { .. }
            | Note::Departed => return,
        };
        let no_room = matches!(note, Note::Waiting { cause: WaitCause::NoRoom { .. } });
        if no_room || action == VramAction::Refused {
            account.counts.refusals += u64::from(!std::mem::replace(&mut account.holding.refused, true));
        }
        self.record(account, now, action, reason);
    }

    fn refusal(&self, cause: Refusal, account: &Account) -> String {
        let vram = &account.terms.vram;
        match cause {
            Refusal::DuplicateName => "a tenant of that name is present".into(),
            Refusal::TooManyTenants => {
                format!("the limit of {} is reached", count(self.config.max_tenants.into(), "tenant"))
            }
            Refusal::TooLarge => {
                format!(
                    "its {} exceed the whole budget of {}",
                    vram.bytes,
                    self.config.budget - self.config.contexts
                )
            }
            Refusal::TimedOut => format!("no room came free within {}", vram.patience),
        }
    }

    pub(super) fn results(&self) -> VramResults {
        VramResults {
            budget_mib: self.config.budget.as_mib(),
            peak_mib: self.peak.as_mib(),
            governed: self.config.governed,
            out_of_memory: self.out_of_memory,
            decisions: self.decisions.iter().cloned().collect(),
            decisions_omitted: self.omitted,
        }
    }
}

fn decision(account: &Account, now: Nanos, action: VramAction, reason: String) -> Decision {
    Decision { at_s: now.as_seconds(), tenant: account.terms.name.clone(), action, reason }
}

fn waiting(cause: WaitCause, account: &Account, other: &str) -> String {
    match cause {
        WaitCause::Releases => "waits for memory that is being released".into(),
        WaitCause::Protected { .. } => {
            format!("waits for {other}, which has only just loaded or failed to give up its memory")
        }
        WaitCause::NoRoom { short } if account.terms.vram.may_evict => {
            format!("finds no room: it is {short} short even after every eviction open to it")
        }
        WaitCause::NoRoom { short } => format!("finds no room: it is {short} short and may not evict"),
        WaitCause::Busy { .. } => format!("waits for {other} to go idle or to have had its turn"),
        WaitCause::Retry => "will try its load again after a pause".into(),
    }
}

/// The other tenant that a note speaks of.
pub(super) fn named_in(note: &Note) -> Option<TenantId> {
    match *note {
        Note::Draining { by: other }
        | Note::Waiting {
            cause: WaitCause::Protected { victim: other } | WaitCause::Busy { holder: other },
        } => Some(other),
        _ => None,
    }
}
