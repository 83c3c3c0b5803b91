//! A tenant whose launches pass meters: its jobs as the scheduler hears of them, and its meters' orders.

use cotenant_core::{Command, DropCause, Event, JobId, Nanos, Note, Ratio, Rhythm, TenantId, Terms};
use cotenant_meter::{Job, Metering, NEVER, Orders, Report};

use crate::copies::Copies;
use crate::figures::Figures;
use crate::gaps::{Gap, Phase};
use crate::grants::Grants;
use crate::lateness::{Lateness, Outcome};
use crate::reading::{LONGEST, Processes, Reading};
use crate::space::{Access, BESIDE_DEPTH, Space, aim};
use crate::suspension::Suspension;
use crate::typical::TypicalJob;

/// The work that may be in flight ahead of a launch: enough to keep the card fed while a sleeper wakes. A
/// foreground's is bounded only so that wrong estimates do not add up before a floor's turn.
const BACKGROUND_DEPTH: Nanos = Nanos::micros(1500);
const FOREGROUND_DEPTH: Nanos = Nanos::millis(20);
/// A floor's account starts afresh with each job, so a background's job outlasts the host's work between steps.
const BACKGROUND_LINGER: Nanos = Nanos::millis(100);

/// Who tells the scheduler that a tenant's job has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrivals {
    /// The card, when a meter finds one.
    Found,
    /// A script. The program begins each job with its first grant, and declares it.
    Scripted,
}

/// How much attention a tenant's launches get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// They are only counted.
    Counted,
    /// Its jobs are found and reported, but it is never held.
    Watched,
    /// As `Watched`, and as cheaply as can be: it has the card to itself.
    Alone,
    /// They run beside the foreground's under MPS, unknown to the scheduler.
    Beside,
    /// They wait for grants.
    Scheduled,
    /// They are held, and unknown to the scheduler, for as long as it is suspended.
    Suspended,
}

/// One tenant, as its card sees it.
#[derive(Clone, Debug)]
pub struct Tenant {
    /// What the scheduler was told of it.
    pub terms: Terms,
    /// How much attention it gets now.
    pub mode: Mode,
    /// What has been seen of it.
    pub figures: Figures,
    pub(crate) space: Space,
    pub(crate) copies: Copies,
    pub(crate) lateness: Lateness,
    pub(crate) arrivals: Arrivals,
    pub(crate) lead: Nanos,
    pub(crate) processes: Processes,
    pub(crate) grants: Grants,
    pub(crate) typical: TypicalJob,
    pub(crate) suspension: Suspension,
    /// Whether its gates may stay shut for a suspension.
    pub(crate) may_shut: bool,
    pub(crate) is_on_sms: bool,
    /// Whether others may take the driver's turns with it while its host sets the pace.
    pub(crate) may_share: bool,
    /// When it next needs attention.
    pub(crate) wake: Nanos,
    id: TenantId,
    phase: Phase,
    /// When the job that the scheduler knows of began, and its number in the latest grant.
    job: Option<Nanos>,
    granted_job: Option<JobId>,
    /// No arrival is dated earlier than this.
    earliest: Nanos,
    ended: Vec<Job>,
}

impl Tenant {
    pub(crate) fn new(id: TenantId, terms: Terms, lead: Nanos, arrivals: Arrivals, handover: Nanos) -> Self {
        Self {
            terms,
            mode: if arrivals == Arrivals::Scripted { Mode::Scheduled } else { Mode::Counted },
            figures: Figures::default(),
            space: Space::default(),
            copies: Copies::default(),
            lateness: Lateness::default(),
            arrivals,
            lead,
            processes: Processes::default(),
            grants: Grants::new(id, handover),
            typical: TypicalJob::default(),
            suspension: Suspension::None,
            may_shut: true,
            is_on_sms: false,
            may_share: false,
            wake: Nanos::ZERO,
            id,
            phase: Phase::default(),
            job: None,
            granted_job: None,
            earliest: Nanos::ZERO,
            ended: Vec::new(),
        }
    }

    /// Its longest kernel or graph of late.
    pub fn longest_launch(&self) -> Nanos {
        self.processes.longest()
    }

    /// The share of the SMs that its long kernels are narrowed to, if they are.
    pub fn narrowed_to(&self) -> Option<Ratio> {
        (self.mode == Mode::Beside && self.space.is_narrowed)
            .then(|| Ratio::percent(self.space.narrowing.percent))
    }

    /// Whether its large copies keep to the foregrounds' gaps. A floor's never do.
    pub fn has_copies_held(&self) -> bool {
        self.copies.are_held() && matches!(self.mode, Mode::Scheduled | Mode::Beside)
    }

    /// How it reaches the card.
    pub fn access(&self) -> Access {
        self.space.access
    }

    /// The part of its typical job in which its kernels run, once it has had a job.
    pub fn busy_share(&self) -> Option<Ratio> {
        let work = self.typical.median();
        (work.time > 0).then(|| Ratio::of(Nanos(work.busy.min(work.time)), Nanos(work.time)))
    }

    /// When the job that the scheduler knows of began.
    pub(crate) fn job_began(&self) -> Option<Nanos> {
        self.job
    }

    /// The time that it leaves free, if it is a foreground that has its memory.
    pub(crate) fn gap(&self, now: Nanos) -> Option<Gap> {
        let is_running = matches!(self.mode, Mode::Scheduled | Mode::Watched | Mode::Alone);
        (is_running && self.is_foreground())
            .then(|| self.phase.gap(self.job.is_some(), self.period(), self.lead, now))
    }

    /// Whether it has grants that have not ended.
    pub fn has_grants(&self) -> bool {
        !self.grants.are_over()
    }

    /// Whether the driver may lock its processes now, to suspend them.
    pub fn allows_lock(&self) -> bool {
        self.suspension.allows_lock()
    }

    pub(crate) fn is_foreground(&self) -> bool {
        self.terms.deadline.is_some()
    }

    /// Whether it has a deadline or a floor.
    pub fn is_promised(&self) -> bool {
        self.is_foreground() || self.terms.floor.is_some()
    }

    pub(crate) fn period(&self) -> Option<Nanos> {
        if let Rhythm::Periodic { period, .. } = self.terms.rhythm { Some(period) } else { None }
    }

    /// The latency that background may push its jobs to. One that outlasts the period keeps the next waiting.
    pub(crate) fn aim(&self) -> Nanos {
        aim(self.terms.deadline.unwrap_or_default().min(self.period().unwrap_or(Nanos::MAX)))
    }

    /// For a new scheduler, which knows nothing of it.
    pub(crate) fn restart(&mut self, terms: Terms, handover: Nanos, now: Nanos) {
        (self.terms, self.grants) = (terms, Grants::new(self.id, handover));
        (self.job, self.earliest, self.wake) = (None, now, now);
        self.typical.retell();
    }

    /// Time in which it is evicted is part of no window, and a job that outlasts it arrives anew.
    pub(crate) fn interrupt(&mut self, now: Nanos) {
        self.figures.forget_progress();
        self.earliest = now;
    }

    pub(crate) fn take_report(&mut self, process: usize, report: Report, ended: impl Iterator<Item = Job>) {
        let (known, lost) = self.processes.0.entry(process).or_default();
        if std::mem::replace(known, report).active == 0 {
            // It lost that under an earlier daemon.
            *lost = Nanos(report.lost);
        }
        self.ended.extend(ended);
        self.wake = Nanos::ZERO;
    }

    pub(crate) fn command(&mut self, command: &Command, now: Nanos) {
        let is_scripted = self.arrivals == Arrivals::Scripted;
        match *command {
            Command::Run(ref grant) => {
                self.grants.add(grant, now);
                if self.granted_job.replace(grant.job) != Some(grant.job) && is_scripted {
                    self.job = Some(now);
                }
            }
            Command::Note { note: Note::Unheld { until }, .. } => self.grants.set_unheld(until, now),
            Command::Note { note: Note::Dropped { job, cause, .. }, .. }
                if !is_scripted || self.granted_job == Some(job) =>
            {
                self.job = None;
                self.grants.forget_job();
                self.grants.cut_short(now);
                if cause == DropCause::TenantGone && !is_scripted {
                    self.grants.void();
                }
            }
            _ => return,
        }
        self.wake = now;
    }

    /// Tells the scheduler what its meters have reported, and ends the grants that are over. Returns whether a
    /// foreground job has just come to the SMs.
    pub(crate) fn tend(&mut self, now: Nanos, shared_until: Nanos, events: &mut Vec<Event>) -> bool {
        let mut reading = self.processes.read(self.arrivals == Arrivals::Found, now);
        reading.beside_until = match self.mode {
            // The scheduler does know of a scripted job. It is to keep no SMs for it.
            Mode::Beside => Some(now + LONGEST),
            _ => reading.beside_until.filter(|_| self.may_share && reading.need.is_zero()),
        };
        self.grants.lose(reading.lost, self.space.is_disturbed, now);
        if matches!(self.mode, Mode::Scheduled | Mode::Beside) || self.figures.progress.is_some() {
            self.figures.add_lost(reading.lost, now, self.terms.window);
        }
        let before = self.job.filter(|_| !self.grants.is_paused);
        self.follow_jobs(&mut reading, now, shared_until, events);
        if self.space.overlap.is_some() {
            self.space.follow_job(reading.work, reading.backlog.map_or(Nanos::ZERO, |end| end - now));
        }
        self.wake = Nanos::MAX;
        // A scripted job begins with a grant, which must not wait for the SMs if it is to run beside others.
        let is_announced =
            self.arrivals == Arrivals::Scripted && (self.mode == Mode::Beside || self.grants.is_paused);
        if self.job.is_some() || is_announced {
            self.wake =
                self.grants.follow_pause(&reading, self.is_foreground(), now, events).min(reading.stalls);
            self.grants.give_back(&reading, now, events);
        }
        self.wake = self.wake.min(self.grants.expire(&reading, now, events));
        self.wake = self.wake.min(self.space.watch_floor(&self.terms, reading.lost, now));
        if self.job.is_some() {
            self.grants.follow_need(&reading, now, events);
        }
        let running = self.job.filter(|_| !self.grants.is_paused);
        self.is_on_sms =
            running.is_some() && !reading.is_starved || self.may_share && self.grants.beside_until.is_some();
        self.is_foreground() && running.is_some() && running != before
    }

    fn follow_jobs(
        &mut self,
        reading: &mut Reading,
        now: Nanos,
        shared_until: Nanos,
        events: &mut Vec<Event>,
    ) {
        let is_found = self.arrivals == Arrivals::Found;
        let is_followed = !is_found || !matches!(self.mode, Mode::Counted | Mode::Beside | Mode::Suspended);
        // A foreground's job can come and go between two readings, and still tells its phase.
        let tells_each = is_found && is_followed && self.is_foreground() && self.processes.0.len() == 1;
        for index in 0..self.ended.len() {
            let job = self.ended[index];
            self.figures.add_job(&job, self.terms.deadline.unwrap_or(Nanos::MAX));
            self.phase.add(&job, now);
            let (mut outcome, was_shared) = (Outcome::OnTime, Nanos(job.began) < shared_until);
            if let Some(deadline) = self.terms.deadline {
                outcome = self.lateness.judge(&job, deadline, !was_shared && self.mode != Mode::Alone);
                self.space.add_job(&job, deadline, self.aim(), outcome);
            }
            self.typical.add(&job, self.is_foreground() && was_shared);
            if tells_each {
                self.begin_job(Nanos(job.began), now, events);
                self.end_job(Some(Nanos(job.ended)), outcome == Outcome::LateAnyway, now, events);
                // The job that the report shows may have ended just after it.
                reading.job = reading.job.filter(|began| began.0 != job.began);
            }
        }
        self.ended.clear();
        if is_followed && let Some(pieces) = self.typical.revise(reading.work, self.longest_launch(), now) {
            events.push(Event::Retimed { tenant: self.id, pieces, lead: self.lead });
        }
        match (self.job, reading.job.filter(|_| is_followed)) {
            (Some(_), None) => {
                self.end_job(None, false, now, events);
                self.earliest = now;
            }
            (known, Some(began)) if is_found && (known.is_none() || self.is_foreground()) => {
                self.begin_job(began, now, events);
            }
            _ => {}
        }
    }

    fn begin_job(&mut self, began: Nanos, now: Nanos, events: &mut Vec<Event>) {
        if self.job != Some(began) {
            self.end_job(None, false, now, events);
            self.job = Some(began);
            let at = began.clamp(self.earliest.min(now), now);
            events.push(Event::Arrived { tenant: self.id, at, size: Ratio::ONE });
        }
    }

    fn end_job(&mut self, at: Option<Nanos>, late_anyway: bool, now: Nanos, events: &mut Vec<Event>) {
        if self.job.take().is_some() {
            self.grants.finish_all(now, events);
            self.grants.forget_job();
            events.push(Event::JobEnded { tenant: self.id, at: at.filter(|&at| at < now), late_anyway });
        }
    }

    pub(crate) fn orders(&self, contended: Nanos, gap_ends: Option<Nanos>) -> Orders {
        let (metering, until) = match self.mode {
            Mode::Counted => (Metering::Off, NEVER),
            Mode::Watched => (Metering::On, NEVER),
            Mode::Alone => (Metering::Alone, NEVER),
            Mode::Beside => (Metering::On, self.space.until.0),
            Mode::Scheduled => (Metering::On, self.grants.until().0),
            Mode::Suspended => (Metering::On, 0),
        };
        let depth = match self.mode {
            _ if self.is_foreground() => FOREGROUND_DEPTH,
            Mode::Beside => BESIDE_DEPTH,
            _ => BACKGROUND_DEPTH,
        };
        let lingers = !self.is_foreground() && self.arrivals == Arrivals::Found;
        Orders {
            metering,
            until,
            granted: self.grants.granted.0,
            depth: if until == NEVER { NEVER } else { depth.0 },
            linger: if lingers { BACKGROUND_LINGER.0 } else { 0 },
            period: self.period().filter(|_| self.is_foreground()).unwrap_or_default().0,
            deadline: self.terms.deadline.unwrap_or_default().0,
            contended: contended.0,
            narrowing: self.space.narrowing,
            copies_until: gap_ends.filter(|_| self.has_copies_held()).map_or(NEVER, |it| it.0.min(NEVER / 2)),
        }
    }
}
