//! One pass over the rules: who has claimed what so far, and when a grant may go out.

use super::queues::Queues;
use super::rivals::Rivals;
use crate::analysis::choices::{IN_FLIGHT, LEAVES_ROOM, MOST_PASSED_OVER};
use crate::lane::{Decision, Footprint, Lane, Tenant};
use crate::{Ground, Nanos, Ratio};

/// The parts of the card that earlier rules have given away. It outlives a round only to keep its memory.
#[derive(Debug, Default)]
pub(super) struct Claims {
    parts: Vec<Footprint>,
    /// Tenants that have had their say, and foregrounds that were held and so need the card for nothing.
    settled: Vec<usize>,
    held: Vec<usize>,
    /// Whether no further kernel can run.
    is_full: bool,
}

/// A tenant's next piece, which no claim is in the way of.
#[derive(Clone, Copy, Debug)]
pub(super) struct Offer {
    pub slot: usize,
    pub length: Nanos,
    pub footprint: Footprint,
    /// When it would start: after its tenant's grants in flight, and after the `rivals`.
    pub start: Nanos,
    pub rivals: Rivals,
}

/// How a grant treats its rivals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Entry {
    /// It waits for them to end.
    After,
    /// It waits for short slices and for floors, and is launched beside anything longer.
    Urgent,
    /// It runs beside them if it or they leave room, and otherwise as it would without that.
    Beside { is_urgent: bool },
    /// It runs beside them whatever they are, and keeps nobody out.
    AtOnce,
}

pub(super) struct Round<'a, 'b> {
    pub lane: &'a mut Lane,
    pub queues: &'a mut Queues,
    pub decision: &'a mut Decision<'b>,
    pub now: Nanos,
    /// When another round is needed.
    pub wake: Nanos,
    /// Whether jobs share the card, so that kernels which leave SMs free keep nobody out.
    pub is_crowded: bool,
    claims: &'a mut Claims,
}

impl<'a, 'b> Round<'a, 'b> {
    pub fn new(
        lane: &'a mut Lane,
        queues: &'a mut Queues,
        claims: &'a mut Claims,
        decision: &'a mut Decision<'b>,
    ) -> Self {
        claims.parts.clear();
        claims.settled.clear();
        claims.held.clear();
        claims.is_full = false;
        Self { lane, queues, now: decision.now, decision, wake: Nanos::MAX, is_crowded: false, claims }
    }

    pub fn is_full(&self) -> bool {
        self.claims.is_full
    }

    /// The latest that a grant which is made now could start.
    pub fn horizon(&self) -> Nanos {
        self.now + self.queues.plan.long * IN_FLIGHT as u64 + self.lane.config.handover
    }

    /// The long pieces that backgrounds have running in the foreground's time.
    pub fn overruns(&self) -> impl Iterator<Item = &Footprint> {
        let flights = self.lane.busy.iter().flat_map(|(_, slot)| &self.lane.tenant(slot).flights);
        flights.filter(|it| self.queues.is_overrun(it)).map(|it| &it.footprint)
    }

    /// Whether the `offer` would have to wait for one of those, so that holding the foreground would gain it little.
    pub fn is_behind_an_overrun(&self, offer: &Offer) -> bool {
        self.overruns().any(|it| it.hinders(&offer.footprint))
    }

    /// Calls `visit` with the slot that `nth` gives for each position, until it gives none, the card is full, or too
    /// many have been passed over.
    #[inline]
    pub fn walk(
        &mut self,
        nth: impl Fn(&Queues, usize) -> Option<usize>,
        mut visit: impl FnMut(&mut Self, usize),
    ) {
        let (settled, mut position) = (self.claims.settled.len(), 0);
        while !self.claims.is_full && position < MOST_PASSED_OVER + self.claims.settled.len() - settled {
            let Some(slot) = nth(self.queues, position) else { return };
            visit(self, slot);
            position += 1;
        }
    }

    /// The next piece of `slot`, unless it has none, a claim is in its way, or an earlier rule has dealt with it.
    pub fn offer(&self, slot: usize) -> Option<Offer> {
        let tenant = self.lane.tenant(slot);
        let piece = tenant.next_piece().filter(|_| !self.is_settled(slot))?;
        let footprint = piece.footprint;
        let taken: u64 = self.claims.parts.iter().map(|part| part.width_seen_by(&footprint)).sum();
        let is_in_way = |part: &Footprint| footprint.delays_copies_of(part);
        if footprint.uses_sms() && taken + footprint.width.0 > Ratio::ONE.0
            || self.claims.parts.iter().any(is_in_way)
        {
            return None;
        }
        let (rivals, handover) =
            (Rivals::of(self.lane, self.queues, slot, &footprint), self.lane.config.handover);
        let own =
            if tenant.flights.is_empty() { self.now + handover } else { tenant.busy_until.max(self.now) };
        let start = if rivals.until.is_zero() {
            own
        } else {
            own.max(self.now + handover) + (rivals.until - self.now)
        };
        Some(Offer { slot, length: piece.length, footprint, start, rivals })
    }

    pub fn is_settled(&self, slot: usize) -> bool {
        self.claims.settled.contains(&slot)
    }

    /// The tenants with grants in flight, but for the one in `slot`.
    pub fn others(&self, slot: usize) -> impl Iterator<Item = &Tenant> {
        self.lane.busy.iter().filter(move |&(_, other)| other != slot).map(|(_, it)| self.lane.tenant(it))
    }

    /// When a foreground, other than the one that has the `offer`, next needs something that it would hinder.
    pub fn foreground_needs(&self, offer: &Offer, counts: impl Fn(&Tenant) -> bool) -> Nanos {
        let mut first = Nanos::MAX;
        if !offer.footprint.can_hinder() {
            return first;
        }
        for (_, slot) in self.queues.pending.iter().take(MOST_PASSED_OVER) {
            let tenant = self.lane.tenant(slot);
            if slot != offer.slot && counts(tenant) && !self.claims.held.contains(&slot) {
                first = first.min(tenant.hindered_at(&offer.footprint, self.now));
            }
        }
        for (at, slot) in self.queues.expected.iter().filter(|&(_, slot)| slot != offer.slot) {
            if at >= first {
                break;
            }
            first = first.min(
                self.lane.tenant(slot).lead_in(&offer.footprint).map_or(Nanos::MAX, |lead_in| at + lead_in),
            );
        }
        first
    }

    /// The floor that first must have something that the `offer` would hinder, and when.
    pub fn floor_needs(&self, offer: &Offer) -> Option<(Nanos, usize)> {
        let mut floors = self.queues.latest_starts.iter().filter(|&(_, slot)| slot != offer.slot);
        let (at, slot) =
            floors.find(|&(_, slot)| offer.footprint.hinders(&self.lane.tenant(slot).work.phases.whole))?;
        Some((
            at.max(self.lane.tenant(slot).hindered_at(&offer.footprint, self.now))
                - self.lane.config.handover,
            slot,
        ))
    }

    /// How long slices may be: short while another tenant could need the card unannounced, or estimates are untried.
    pub fn slice(&self, offer: &Offer) -> Nanos {
        let tenant = self.lane.tenant(offer.slot);
        let is_untried = tenant.work.is_listed() && !tenant.estimator.is_tried();
        let is_wary = is_untried || self.queues.sudden > usize::from(tenant.is_sudden());
        if is_wary && offer.footprint.can_hinder() { self.queues.plan.short } else { self.queues.plan.long }
    }

    /// A background's slices halve towards the end of its `room`, so that one that runs slow does little harm.
    pub fn background_slice(&self, offer: &Offer, room: Nanos) -> Nanos {
        self.slice(offer).min((room / 2).max(self.queues.plan.short)).min(room)
    }

    /// Leaves a tenant out of the rest of this round.
    pub fn claim_nothing(&mut self, slot: usize) {
        self.claims.settled.push(slot);
    }

    /// Keeps from later rules what the tenant's grants in flight hold.
    pub fn claim_flights(&mut self, slot: usize) {
        if !self.is_settled(slot) && !self.lane.tenant(slot).flights.is_empty() {
            self.claim(slot, None);
        }
    }

    /// Records that a foreground does not run, so that nothing need make way for it.
    pub fn hold(&mut self, slot: usize) {
        self.claims.held.push(slot);
    }

    /// Gives the tenant its place, and grants up to `budget` as soon as that may be done. Returns whether it was.
    pub fn grant(&mut self, offer: &Offer, ground: Ground, entry: Entry, budget: Nanos) -> bool {
        let Rivals { until, are_forced, are_awaited, would_pack, .. } = offer.rivals;
        let (is_beside, is_urgent) = match entry {
            Entry::After => (false, false),
            Entry::Urgent | Entry::AtOnce => (false, true),
            Entry::Beside { is_urgent } => (true, is_urgent),
        };
        let (tenant, plan) = (self.lane.tenant(offer.slot), &self.queues.plan);
        let is_packed = would_pack && offer.length > plan.long && !is_urgent;
        let has_room =
            entry == Entry::AtOnce && !are_forced || is_beside && offer.rivals.leave_room() && !is_packed;
        let is_near = tenant.flights.is_empty() && until <= self.now + self.queues.plan.near || are_awaited;
        let opens = match () {
            _ if until.is_zero() || has_room => self.opens(tenant, offer, entry),
            _ if !is_urgent || are_forced => Nanos::MAX,
            // They end with an event, unless they overrun.
            _ if is_near => until + plan.short,
            _ => self.opens(tenant, offer, entry),
        };

        let changes_phase = tenant.flights.back().is_some_and(|last| last.footprint != offer.footprint);
        let leaves_room = is_beside && (until.is_zero() || has_room) && offer.footprint.fill < LEAVES_ROOM;
        match () {
            _ if entry == Entry::AtOnce || leaves_room && offer.footprint.uses_sms() => {
                self.claims.settled.push(offer.slot)
            }
            _ => {
                self.claim(offer.slot, Some(offer.footprint).filter(|_| opens <= self.now || !changes_phase))
            }
        }
        if opens > self.now {
            self.wake = self.wake.min(opens);
            return false;
        }

        let span = self.lane.grant(offer.slot, ground, budget, self.decision);
        let tenant = self.lane.tenant(offer.slot);
        if offer.footprint.can_hinder() {
            self.queues.granted(tenant, offer.slot, ground, span, offer.footprint.fill, self.now);
        }
        let frees_the_foreground = tenant.flights.back().is_some_and(|it| self.queues.is_overrun(it));
        if frees_the_foreground || ground == Ground::Slack {
            let Queues { plan, long_pieces, .. } = self.queues;
            long_pieces.overran = (self.now, tenant.busy_until, offer.slot);
            if offer.length > plan.near.max(plan.fits_gaps) && Some(offer.length) >= long_pieces.shortest() {
                long_pieces.spoil(offer.length, self.now);
            }
        }
        if frees_the_foreground || tenant.flights.len() < IN_FLIGHT && tenant.next_piece().is_some() {
            self.wake = self.now;
        }
        true
    }

    /// When a tenant may queue the `offer` behind its own grants. What is queued cannot be taken back, so where
    /// anything could change before it starts, that is as late as is safe.
    fn opens(&self, tenant: &Tenant, offer: &Offer, entry: Entry) -> Nanos {
        let Some(last) = tenant.flights.back() else { return self.now };
        // Nobody knows when a background's long piece ends once a foreground has run beside it.
        if tenant.flights.len() >= IN_FLIGHT || self.queues.is_overrun(last) && entry != Entry::AtOnce {
            return Nanos::MAX;
        }
        let is_quiet = self.queues.sudden <= usize::from(tenant.is_sudden())
            && last.footprint == offer.footprint
            && tenant.busy_until < self.queues.expected.time()
            && tenant.busy_until <= self.horizon();
        if is_quiet {
            self.now
        } else {
            tenant.busy_until - self.queues.plan.short - self.lane.config.handover
        }
    }

    fn claim(&mut self, slot: usize, next: Option<Footprint>) {
        let flights = self.lane.tenant(slot).flights.iter().map(|flight| flight.footprint);
        let flights = flights.filter(|it| !(self.is_crowded && it.is_narrow()));
        let widest = |a: Footprint, b: Footprint| Footprint {
            width: a.width.max(b.width),
            copies: [0, 1].map(|way| a.copies[way].max(b.copies[way])),
            ..a
        };
        self.claims.settled.push(slot);
        if let Some(part) = flights.chain(next).reduce(widest) {
            self.claims.is_full |= part.width >= Ratio::ONE && part.partition == 0;
            self.claims.parts.push(part);
        }
    }
}
