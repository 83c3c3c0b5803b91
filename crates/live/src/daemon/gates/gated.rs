//! A tenant whose launches pass gates.

use cotenant_core::{Config, Event, Nanos, Queue, Ratio, Rhythm, TenantId, Terms};

use super::figures::Figures;
use super::floors::{self, SHARED_JOB};
use super::parking::Parking;
use super::port::{Counts, Orders, Port, Reading};
use super::turns::{self, Turns};
use crate::registry::ClientId;
use crate::{GateStatus, Timing};

/// The work that may be in flight ahead of a launch: enough to keep the card fed while a sleeper wakes. A
/// foreground's is bounded only so that wrong estimates do not add up before a floor's turn.
const BACKGROUND_DEPTH: Nanos = Nanos::micros(1500);
const FOREGROUND_DEPTH: Nanos = Nanos::millis(20);
/// How long a tenant must leave the card alone for its job to be over. A floor's account starts afresh with
/// each job, so its jobs outlast the host's work between steps.
const FOREGROUND_LINGER: Nanos = Nanos::micros(150);
const BACKGROUND_LINGER: Nanos = Nanos::millis(2);
const FLOOR_LINGER: Nanos = Nanos::millis(100);
/// Between revisions of what the scheduler plans by.
const RETIMING: Nanos = Nanos::millis(100);

/// How much of the daemon's attention a tenant's launches get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Regime {
    Counted,
    /// Its jobs are found and reported, but it is never held.
    Watched,
    /// As `Watched`, and as cheaply as can be: it has the card to itself.
    Alone,
    Scheduled,
    /// Held, and unknown to the scheduler, for as long as it is suspended.
    Parked,
}

impl Regime {
    /// Whether the scheduler hears of its jobs.
    fn is_followed(self) -> bool {
        !matches!(self, Self::Counted | Self::Parked)
    }
}

pub struct Gated {
    id: TenantId,
    pub timing: Timing,
    pub terms: Terms,
    pub ports: Vec<(ClientId, Port)>,
    pub turns: Turns,
    pub figures: Figures,
    /// What its processes that have ended had counted.
    pub counted: Counts,
    pub regime: Regime,
    pub parking: Parking,
    pub may_park: bool,
    /// The job and the longest launch that the scheduler plans by, and when to look at them again.
    planned: Option<[Nanos; 2]>,
    retime: Nanos,
    /// As the only background, no launch of its is planned for as shorter.
    least_piece: Nanos,
    /// Whether it has a floor and other background beside it; nothing until the scheduler has been told.
    has_company: Option<bool>,
    reading: Reading,
}

/// Makes `terms` those of a tenant that is granted spans of time. All such tenants share the first lane.
fn revise_terms(terms: Terms, timing: &Timing) -> Terms {
    let rhythm = match (timing.period, timing.deadline) {
        (Some(period), _) => Rhythm::Periodic { period, jitter: Nanos::ZERO, first: None },
        (None, Some(deadline)) => Rhythm::Random { gap: deadline },
        (None, None) => terms.rhythm,
    };
    Terms {
        deadline: timing.deadline(),
        floor: timing.floor(),
        window: timing.window(),
        rhythm,
        queue: Queue::default(),
        pieces: Vec::new(),
        lane: 0,
        ..terms
    }
}

impl Gated {
    pub fn new(id: TenantId, terms: Terms, timing: Timing, config: &Config) -> Self {
        let terms = revise_terms(terms, &timing);
        Self {
            id,
            timing,
            least_piece: floors::least_piece(&terms, config),
            has_company: None,
            terms,
            ports: Vec::new(),
            turns: Turns::new(id),
            figures: Figures::default(),
            counted: Counts::default(),
            regime: Regime::Counted,
            parking: Parking::None,
            may_park: true,
            planned: None,
            retime: Nanos::ZERO,
            reading: Reading::default(),
        }
    }

    /// For a scheduler that knows nothing of it yet. The job under way arrives anew.
    pub fn restart(&mut self, terms: Terms, now: Nanos) {
        self.terms = revise_terms(terms, &self.timing);
        (self.turns, self.planned, self.has_company, self.retime) = (Turns::new(self.id), None, None, now);
        self.turns.rest(now);
    }

    pub fn is_foreground(&self) -> bool {
        self.timing.deadline().is_some()
    }

    pub fn park(&mut self, is_wanted: bool, now: Nanos) {
        let is_working = || self.ports.iter().any(|(_, port)| port.is_working());
        self.parking = if is_wanted && self.may_park {
            self.parking.next(is_working(), self.figures.longest(), now)
        } else {
            Parking::None
        };
    }

    /// Time in which it is evicted is part of no window, and a job that outlasts it arrives anew.
    pub fn interrupt(&mut self, now: Nanos) {
        self.figures.forget_progress();
        self.turns.rest(now);
    }

    /// Reads the pages, tells the scheduler of jobs, and says whether a foreground job has just arrived.
    pub fn follow(&mut self, now: Nanos, events: &mut Vec<Event>) -> bool {
        self.retime(now, events);
        let longest = self.figures.longest();
        let readings = self.ports.iter_mut().map(|(_, port)| port.read(now, longest));
        self.reading = readings.reduce(Reading::with).unwrap_or_default();
        self.turns.lose(self.reading.starved, now);
        if self.regime == Regime::Scheduled || self.figures.progress.is_some() {
            self.figures.add_starved(self.reading.starved, now, self.timing.window());
        }
        self.take_ended_jobs(now, events);
        let job = self.reading.job.filter(|_| self.regime.is_followed());
        match (self.turns.job(), job) {
            (Some(_), None) => {
                self.turns.end_job(now, events);
                self.turns.rest(now);
            }
            (None, Some(began)) => self.turns.begin_job(began, now, events),
            (Some(known), Some(began)) if known != began && self.is_foreground() => {
                self.turns.begin_job(began, now, events);
            }
            _ => return false,
        }
        job.is_some() && self.is_foreground()
    }

    /// A foreground's job can come and go between two readings, and still tells its phase.
    pub fn take_ended_jobs(&mut self, now: Nanos, events: &mut Vec<Event>) {
        let is_reported = self.is_foreground() && self.regime.is_followed() && self.ports.len() == 1;
        for (began, latency) in self.ports.iter_mut().flat_map(|(_, port)| port.take_jobs()) {
            self.figures.add_job(latency, &self.timing);
            // The job that the reading shows may have ended just after it.
            if self.reading.job == Some(began) && is_reported {
                self.reading.job = None;
            }
            if is_reported {
                if self.turns.job() != Some(began) {
                    self.turns.begin_job(began, now, events);
                }
                self.turns.end_job(now, events);
            }
        }
    }

    fn retime(&mut self, now: Nanos, events: &mut Vec<Event>) {
        if now < self.retime || !self.regime.is_followed() {
            return;
        }
        self.retime = now + RETIMING;
        let longest = self.ports.iter().map(|(_, port)| port.take_longest()).max().unwrap_or_default();
        self.figures.add_launch(longest, now);
        self.describe(now, events);
    }

    pub fn set_company(&mut self, is_shared: bool, now: Nanos, events: &mut Vec<Event>) {
        if self.timing.floor().is_some() && self.has_company.replace(is_shared) != Some(is_shared) {
            self.describe(now, events);
        }
    }

    /// Tells the scheduler what to plan by, if that has changed.
    fn describe(&mut self, now: Nanos, events: &mut Vec<Event>) {
        let longest = self.figures.longest();
        let (job, longest) = match self.has_company {
            _ if self.is_foreground() => (self.figures.typical_job().max(self.turns.age(now)), longest),
            Some(true) => (SHARED_JOB, longest),
            _ => (Nanos::ZERO, longest.max(self.least_piece)),
        };
        let seen = [job.max(longest), longest];
        let has_moved =
            |(planned, seen): (Nanos, Nanos)| planned.max(seen) - planned.min(seen) > planned / 16;
        if self.planned.is_none_or(|planned| planned.into_iter().zip(seen).any(has_moved)) {
            self.planned = Some(seen);
            let (first, rest) = (turns::pieces(1, longest), turns::pieces(1, Nanos::ZERO));
            let rest = turns::pieces((job - first.estimate).0 / rest.estimate.0, Nanos::ZERO);
            let pieces = [first, rest].into_iter().filter(|run| run.count > 0).collect();
            events.push(Event::Retimed { tenant: self.id, pieces, lead: self.timing.lead() });
        }
    }

    /// Moves its grants along, writes its pages, and returns when to be called again.
    pub fn advance(&mut self, now: Nanos, events: &mut Vec<Event>) -> Nanos {
        let wake = self.turns.advance(&self.reading, now, events);
        let orders = self.orders();
        self.ports.iter().for_each(|(_, port)| port.write(orders, now));
        wake
    }

    fn orders(&self) -> Orders {
        let until = match self.regime {
            Regime::Scheduled => self.turns.until(),
            Regime::Parked => Nanos::ZERO,
            Regime::Counted | Regime::Watched | Regime::Alone => Nanos::MAX,
        };
        let (depth, linger) = match (self.is_foreground(), self.timing.floor()) {
            (true, _) => (FOREGROUND_DEPTH, FOREGROUND_LINGER),
            (false, Some(_)) => (BACKGROUND_DEPTH, FLOOR_LINGER),
            (false, None) => (BACKGROUND_DEPTH, BACKGROUND_LINGER),
        };
        Orders {
            metered: self.regime != Regime::Counted,
            alone: self.regime == Regime::Alone,
            until,
            depth: if until == Nanos::MAX { Nanos::MAX } else { depth },
            linger,
            period: self.timing.period.or(self.timing.deadline).unwrap_or_default(),
        }
    }

    pub fn status(&self) -> GateStatus {
        let counts = self.ports.iter().map(|(_, port)| port.counts()).fold(self.counted, Counts::plus);
        let percent = |share: Option<Ratio>| share.map(|share| (share.as_f64() * 1e4).round() / 1e2);
        let (figures, is_foreground) = (&self.figures, self.is_foreground());
        GateStatus {
            period_ms: self.timing.period.map(Nanos::as_millis),
            deadline_ms: self.timing.deadline().map(Nanos::as_millis),
            floor_pct: percent(self.timing.floor()),
            processes: self.ports.len(),
            scheduled: self.regime == Regime::Scheduled,
            launches: counts.launches,
            kernels: counts.kernels,
            held: counts.held,
            jobs: is_foreground.then_some(figures.jobs),
            deadline_misses: is_foreground.then_some(figures.misses),
            latency_ms: figures.latency().filter(|_| is_foreground),
            progress_pct: percent(figures.progress),
            min_window_progress_pct: percent(figures.least_progress),
            longest_launch_ms: Some(figures.longest()).filter(|it| !it.is_zero()).map(Nanos::as_millis),
        }
    }
}
