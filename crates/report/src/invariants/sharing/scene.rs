//! What a lane's tenants are doing between two steps, and what that adds up to over a period.

use std::cmp::Reverse;
use std::ops::Range;

use cotenant_core::{Config, Nanos, Queue, Ratio, Rhythm, TenantId};

use crate::invariants::books::Lane;
use crate::invariants::tenant::{Activity, Memory, Tenant};
use crate::invariants::tenants::Tenants;

/// The longest slice that a scheduler may cut while it expects no job.
pub(super) const LONG_SLICE: Nanos = Nanos::millis(4);
/// After a miss, a scheduler may risk no other for so many times the late job's latency.
const CAUTION: u64 = 250;

/// Who has the better claim to the card; the greater does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Claim {
    #[default]
    Nobody,
    Background,
    Job {
        priority: i32,
        due: Reverse<Nanos>,
    },
    Floor,
}

impl Claim {
    pub(super) fn of(tenant: &Tenant) -> Self {
        let arrived = tenant.jobs.front().map_or(Nanos::ZERO, |job| job.arrived);
        match tenant.terms.deadline {
            _ if tenant.terms.floor.is_some() => Self::Floor,
            Some(deadline) => Self::Job { priority: tenant.terms.priority, due: Reverse(arrived + deadline) },
            None => Self::Background,
        }
    }
}

/// The two greatest of some tenants' values, so that each tenant can ask for the greatest among the others.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Best<T>(Option<TenantId>, T, T);

impl<T: Ord + Copy> Best<T> {
    fn add(&mut self, id: TenantId, value: T) {
        *self = if value > self.1 {
            Self(Some(id), value, self.1)
        } else {
            Self(self.0, self.1, self.2.max(value))
        };
    }

    pub(super) fn besides(&self, id: TenantId) -> T {
        if self.0 == Some(id) { self.2 } else { self.1 }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Scene {
    pub(super) time: Range<Nanos>,
    pub(super) slice: Nanos,
    pub(super) handover: Nanos,
    /// The lane's lost time so far, and when its oldest grant in flight was made.
    pub(super) lost: Nanos,
    pub(super) oldest_grant: Nanos,
    /// The part of `lost` by which this very time is too long.
    pub(super) stall: Nanos,
    /// How many tenants run kernels, and the best claims among all that run.
    pub(super) on_sms: u32,
    pub(super) running: Best<Claim>,
    /// Whether background without a floor runs kernels.
    spare_runs: bool,
    /// Whether all the tenants' kernels fit on the SMs at once, and none copies.
    pub(super) all_fit: bool,
    pub(super) copiers: u32,

    pub(super) foregrounds: u32,
    pub(super) priorities: Best<Option<i32>>,
    /// One job of each foreground; whether any has a job now, and whether any is periodic or has a queue.
    pub(super) jobs: Nanos,
    pub(super) foreground_works: bool,
    pub(super) passes_delays_on: bool,
    /// Whether a launch of theirs has just failed, so that the card is idle where nobody could have expected it.
    pub(super) foreground_failed: bool,
    /// The least time that any job, present or to come, has to spare.
    pub(super) slack: Nanos,
    /// For how long before a job comes the card may be kept free for it.
    pub(super) uncertainty: Nanos,
    pub(super) foreground_piece: Nanos,
    /// Since when a foreground has been held, unless that could be for another foreground's sake.
    pub(super) held_since: Nanos,

    /// The longest piece of any background, and a turn of each.
    pub(super) background_piece: Nanos,
    pub(super) background_turns: Nanos,
    /// The floors: the share of the card that they need, one piece of each, their shortest window and their longest.
    pub(super) floors: Ratio,
    pub(super) floor_pieces: Nanos,
    pub(super) window: Nanos,
    pub(super) windows: Best<Nanos>,
}

impl Scene {
    pub(super) fn new(config: &Config, lane: &Lane, tenants: &Tenants, time: Range<Nanos>) -> Self {
        let (slice, handover, lost, never) = (config.slice, config.handover, lane.lost, Nanos::MAX);
        let mut scene = Self {
            stall: if lane.stall.0 == time.end { lane.stall.1 } else { Nanos::ZERO },
            time,
            slice,
            handover,
            lost,
            oldest_grant: never,
            held_since: never,
            slack: never,
            window: never,
            floors: Ratio::ZERO,
            ..Self::default()
        };
        let (mut width, mut process) = (0, None);
        for tenant in lane.members.iter().map(|id| &tenants[id]) {
            let is_apart = *process.get_or_insert(tenant.terms.process) != tenant.terms.process;
            width += if is_apart { Ratio::ONE } else { tenant.table.width.min(Ratio::ONE) }.0;
            scene.add(tenant);
        }
        if scene.foregrounds > 1 && scene.foreground_piece > slice {
            scene.held_since = never;
        }
        scene.all_fit = width < Ratio::ONE.0 && scene.copiers == 0;
        scene
    }

    fn add(&mut self, tenant: &Tenant) {
        let (activity, lengths, terms) = (tenant.activity(self.time.start), tenant.lengths, &tenant.terms);
        if matches!(activity, Activity::Kernels | Activity::OffSms) {
            self.running.add(tenant.id, Claim::of(tenant));
            self.oldest_grant =
                self.oldest_grant.min(tenant.flights.front().map_or(Nanos::MAX, |it| it.granted));
        }
        self.on_sms += u32::from(activity == Activity::Kernels);
        self.spare_runs |= activity == Activity::Kernels && !tenant.has_promise();
        self.copiers += u32::from(tenant.table.has_copies);
        if terms.floor.is_some() {
            self.floors.0 = self.floors.0.saturating_add(lengths.share.0);
            self.floor_pieces += lengths.piece + self.handover * 2;
            self.window = self.window.min(terms.window);
            self.windows.add(tenant.id, terms.window);
        }
        let Some(mut deadline) = terms.deadline else {
            self.background_piece = self.background_piece.max(lengths.piece);
            self.background_turns += lengths.piece.max(LONG_SLICE * 2).max(self.handover * 200);
            return;
        };
        if let Rhythm::Periodic { period, jitter, first } = terms.rhythm {
            self.passes_delays_on = true;
            // A phase that is learned can be off, and a job that is awaited may not come at all.
            self.uncertainty = self.uncertainty.max(if first.is_some() { jitter } else { period / 8 });
            let places = if let Queue::Fifo(places) = terms.queue { places.max(1) } else { 1 };
            deadline = deadline.min(period * u64::from(places));
        }
        if tenant.memory == Memory::Loading {
            self.uncertainty = Nanos::MAX;
        }
        let arrived = tenant.jobs.front().map(|job| job.arrived);
        self.slack = self.slack.min(deadline - arrived.map_or(Nanos::ZERO, |at| self.time.end - at));
        self.foreground_works |= arrived.is_some();
        self.passes_delays_on |= tenant.jobs.len() > 1;
        self.foreground_failed |= tenant.rests_until > self.time.start;
        self.foregrounds += 1;
        self.priorities.add(tenant.id, Some(terms.priority));
        self.jobs += lengths.job + self.handover * 2;
        self.foreground_piece = self.foreground_piece.max(lengths.piece);
        if activity == Activity::Held {
            self.held_since = self.held_since.min(tenant.began.max(arrived.unwrap_or_default()));
        }
    }

    pub(super) fn length(&self) -> Nanos {
        self.time.end - self.time.start
    }

    /// How long a job that comes unannounced may wait for work that is cut into such pieces: one runs, and one is queued.
    pub(super) fn blocking(&self, piece: Nanos) -> Nanos {
        (piece.max(self.slice) + self.handover * 2) * 2
    }
}

/// A lane's sums since they were last judged, and what it remembers for longer.
#[derive(Clone, Debug, Default)]
pub(super) struct Period {
    pub(super) length: Nanos,
    pub(super) lost: Nanos,
    lost_before: Nanos,
    /// How long some foreground had a job, and how long background without a floor ran.
    pub(super) busy: Nanos,
    pub(super) spare: Nanos,
    /// When a tenant with a floor last ran, when background without one did, and when any did.
    pub(super) floor_ran: Option<Nanos>,
    pub(super) spare_ran: Nanos,
    pub(super) anyone_ran: Nanos,
    /// Until when the scheduler may be wary because of a miss.
    pub(super) cautious_until: Nanos,
}

impl Period {
    pub(super) fn add(&mut self, scene: &Scene) {
        let during = |holds: bool| if holds { scene.length() } else { Nanos::ZERO };
        self.length += scene.length();
        self.lost = scene.lost - self.lost_before;
        self.busy += during(scene.foreground_works);
        self.spare += during(scene.spare_runs);
        if scene.spare_runs {
            self.spare_ran = scene.time.end;
        }
        if scene.running.1 > Claim::Nobody {
            self.anyone_ran = scene.time.end;
        }
        if scene.running.1 == Claim::Floor {
            self.floor_ran = Some(scene.time.end);
        }
    }

    pub(super) fn missed(&mut self, arrived: Nanos, now: Nanos) {
        self.cautious_until = self.cautious_until.max(now + (now - arrived) * CAUTION);
    }

    pub(super) fn start_over(&mut self) {
        self.lost_before += std::mem::take(&mut self.lost);
        [self.length, self.busy, self.spare] = [Nanos::ZERO; 3];
    }
}
