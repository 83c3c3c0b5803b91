//! What a program's calls do to its meter.

use crate::backlog::{Backlog, Timing};
use crate::costs::{Costs, Key};
use crate::cuts::parts_for;
use crate::device::{Device, Kind, Launch, StreamName};
use crate::jobs::Jobs;
use crate::longest::Longest;
use crate::losses::Losses;
use crate::messages::{Job, Metering, Orders, Report};
use crate::narrowing::Trials;
use crate::request::Request;
use crate::sampling::Sampling;
use crate::stretches::Stretches;
use crate::time::{BRIEF_PAUSE, MICROSECOND, MILLISECOND, NEVER};

/// A pause that is expected to last this long is worth two changes of process, so others may have the card.
/// One that was not expected is taken to be such when it has lasted twice as long.
pub(crate) const LONG_PAUSE: u64 = 1_500 * MICROSECOND;
/// A call that takes longer has waited for something.
const PROMPT_CALL: u64 = 30 * MICROSECOND;

/// One process's launches.
///
/// Each goes through [`request`](Self::request), then [`ask`](Self::ask) until that lets it go, and then
/// [`launched`](Self::launched). Between the program's calls, somebody must [`look`](Self::look).
#[derive(Clone, Debug, Default)]
pub struct Meter {
    /// To be brought up to date before each use.
    pub orders: Orders,
    /// Whether every launch is timed, as a recording needs.
    pub times_all: bool,
    pub(crate) costs: Costs,
    pub(crate) longest: Longest,
    pub(crate) longest_whole: Longest,
    pub(crate) trials: Trials,
    pub(crate) losses: Losses,
    pub(crate) backlog: Backlog,
    pub(crate) jobs: Jobs,
    pub(crate) sampling: Sampling,
    pub(crate) stretches: Stretches,
    /// Launch calls under way, those among them that are held, and waits for the card.
    pub(crate) calls: u32,
    pub(crate) held: u32,
    pub(crate) waits: u32,
    waits_since: u64,
    /// The last launch, and when the program last came back from a call that put it to work or waited.
    pub(crate) last: Key,
    pub(crate) worked: u64,
    pub(crate) next_look: u64,
    /// Only the fields that no other part keeps.
    pub(crate) report: Report,
    /// What the card was last asked to notice: the job, a pause and a stretch to share; and a need and starving.
    told: (Option<u64>, bool, Option<u64>),
    told_need: (u64, bool, u64),
}

impl Meter {
    /// Takes such launches to last so long, as if they had been timed.
    pub fn assume(&mut self, launch: Launch, cost: u64, now: u64) {
        self.costs.assume(launch.key, cost);
        if launch.kind != Kind::Copy {
            self.longest.note(launch.key, cost, now);
        }
    }

    /// Whether its graphs may come to be cut. A foreground's never are.
    pub fn may_cut(&self) -> bool {
        self.orders.deadline == 0
    }

    /// In how many parts a graph should be launched now. It runs whole until it has been timed.
    pub fn parts(&mut self, graph: Key, now: u64, device: &mut impl Device) -> usize {
        if !self.may_cut() || self.orders.until == NEVER {
            return 1;
        }
        self.poll(now, device);
        self.costs.known(graph).map_or(1, parts_for)
    }

    /// A graph is launched in parts, so its length is no longer that of a launch.
    pub fn note_cut(&mut self, graph: Key) {
        self.longest.forget(graph);
        self.longest_whole.forget(graph);
    }

    /// The program asks for a launch.
    pub fn request(&mut self, launch: Launch, now: u64, device: &mut impl Device) -> Request {
        let quiet = if self.calls + self.waits == 0 { now.saturating_sub(self.worked) } else { 0 };
        if quiet > BRIEF_PAUSE && self.backlog.free() < now {
            // The job may have been over before anybody came to look.
            self.poll(now, device);
            self.close_if_over(now);
        }
        if quiet > BRIEF_PAUSE {
            self.costs.learn_pause(self.last, quiet);
        }
        self.stretches.pause(self.worked, quiet);
        let has_polled = quiet > BRIEF_PAUSE && self.note_polling(now);
        if self.jobs.pause(quiet, launch.key, &self.orders)
            || self.jobs.is_overtaken(&self.orders, has_polled, now)
        {
            self.sampling.end_job(!self.jobs.waited());
            let ended = self.ended(now).filter(|_| self.jobs.has_usual_size());
            self.jobs.close(ended.unwrap_or(now), self.losses.total, None);
        }
        if self.jobs.began().is_none() {
            self.open(now);
            self.jobs.begins_with(launch.key);
        }
        let (estimate, is_copy) = (self.costs.launching(launch.key), launch.kind == Kind::Copy);
        if estimate.is_new && !is_copy {
            self.jobs.startup.add_kind();
        }
        let long = self.long_kernel(launch.key, estimate.cost).filter(|_| launch.kind == Kind::Kernel);
        if estimate.samples > 1 && !is_copy {
            self.longest.note(launch.key, estimate.cost, now);
        }
        if estimate.samples > 0 && !is_copy && long.is_none() {
            self.longest_whole.note(launch.key, estimate.cost, now);
        }
        // A copy from pageable memory keeps its caller until it has ended.
        if is_copy && self.waits == 0 {
            self.waits_since = now;
        }
        *(if is_copy { &mut self.waits } else { &mut self.calls }) += 1;
        if !is_copy {
            self.report.resumes = self.report.resumes.and(self.backlog.copying_until(now));
        }
        let due = self.backlog.end(now).max(self.backlog.free());
        let (was_held, wants_mark, timing) = (false, false, None);
        Request { launch, estimate, began: now, due, ready: now, was_held, wants_mark, timing, long }
    }

    /// Nothing if the launch is to be made now. Else how long to sleep before asking again, unless the orders change.
    pub fn ask(&mut self, request: &mut Request, now: u64, device: &mut impl Device) -> Option<u64> {
        let Launch { stream, key, kind } = request.launch;
        let (until, is_settled) = self.route(request, now);
        let orders = Orders { until, ..self.orders };
        if kind != Kind::Copy && (request.was_held || !request.is_clear(&orders, &self.backlog, now)) {
            // A kernel that awaits its trial will be timed then.
            if is_settled && self.costs.doubt(key, now - request.began) {
                request.estimate = self.costs.launching(key);
            }
            self.poll(now, device);
            if let Some(hold) = request.hold(&orders, &self.backlog, now) {
                self.held += u32::from(!std::mem::replace(&mut request.was_held, true));
                if hold.lacks_grant {
                    self.backlog.mark_end(stream, now, device);
                }
                self.report.need = if hold.lacks_grant { request.span() } else { 0 };
                (self.report.ready, self.report.active) = (request.ready, now);
                self.report.starved = self.backlog.drained(now).map(|_| request.ready);
                return Some(hold.sleep);
            }
        }
        if kind == Kind::Copy && self.orders.copies_until != NEVER {
            self.poll(now, device);
            if let Some(sleep) = request.hold_copy(&self.orders, &self.backlog, now) {
                self.held += u32::from(!std::mem::replace(&mut request.was_held, true));
                self.report.active = now;
                return Some(sleep);
            }
        }
        self.admit(request, now, device);
        None
    }

    fn admit(&mut self, request: &mut Request, now: u64, device: &mut impl Device) {
        let Launch { stream, key, kind } = request.launch;
        let (timed_as, estimate) = self.take_route(request, now).unwrap_or((key, request.estimate));
        self.losses.launching(now - request.began, now.saturating_sub(self.backlog.free()));
        self.held -= u32::from(request.was_held);
        self.report.starved = None;
        if self.held == 0 {
            self.report.need = 0;
        }
        let (is_copy, is_first) = (kind == Kind::Copy, estimate.samples == 0);
        if is_copy {
            self.backlog.mark_end(stream, now, device);
        }
        // A gate may open on a suspended process, where recording an event would block.
        let was_freed = request.was_held && self.orders.metering == Metering::Off;
        let is_timed = (estimate.wants_timing || is_copy) && !was_freed || self.times_all;
        request.timing = is_timed.then(|| device.record(stream, true)).flatten().map(|start| {
            // Once it has been uploaded, a graph starts to run long before its launch call returns.
            let starts_early = kind == Kind::Graph && !is_first;
            let free = self.backlog.free_on(stream).max(start.timed.unwrap_or(now));
            Timing { start, key: timed_as, kind, is_first, free: if starts_early { NEVER } else { free } }
        });
        request.wants_mark = self.backlog.add(stream, kind, estimate.cost, now) || is_timed;
        if is_copy {
            self.report.copied = self.backlog.free_on(stream);
        }
        // A launch that has never been timed counts once it has been.
        let busy = if is_copy || is_first { 0 } else { estimate.cost };
        self.jobs.add((!is_copy).into(), busy, is_copy, is_first);
        if self.orders.metering == Metering::On && self.orders.deadline > 0 && self.waits == 0 {
            self.stretches.launching(key, now - request.began, self.backlog.end(now) - now, now);
            self.stretches.add_busy(estimate.cost);
        } else {
            self.stretches.end(now);
        }
        self.last = key;
    }

    /// The launch call has returned, and the driver has taken the work or refused it.
    pub fn launched(&mut self, request: Request, is_taken: bool, now: u64, device: &mut impl Device) {
        *(if request.launch.kind == Kind::Copy { &mut self.waits } else { &mut self.calls }) -= 1;
        if now > request.began + BRIEF_PAUSE {
            self.note_blocked(request.began, now);
        }
        if request.wants_mark {
            match request.timing {
                Some(timing) if !is_taken => device.release(timing.start),
                timing => self.backlog.mark(request.launch.stream, timing, now, device),
            }
            self.poll(now, device);
        }
        self.work(now);
    }

    /// The program begins to wait for the card.
    pub fn begin_wait(&mut self) {
        self.begin_read_back();
        self.stretches.end(self.worked);
    }

    /// It begins a small copy to the host. That is a wait if the memory is pageable, which shows only afterwards.
    pub fn begin_read_back(&mut self) {
        // The real wait may have been in a call just before, which no hook sees.
        self.waits_since = if self.waits == 0 { self.worked } else { self.waits_since };
        self.waits += 1;
    }

    /// That call has come back. Says whether it was a wait.
    pub fn end_read_back(&mut self, began: u64, now: u64) -> bool {
        self.waits -= 1;
        let has_waited = now > began + BRIEF_PAUSE && self.jobs.began().is_some();
        if has_waited {
            self.stretches.end(self.worked);
            self.jobs.add_wait(self.waits_since, now);
            self.jobs.waited();
            self.work(now);
        }
        has_waited
    }

    /// Its wait for one stream, or for all, has come back. It sees work end sooner than a look can.
    pub fn end_wait(&mut self, stream: Option<StreamName>, began: u64, now: u64, device: &mut impl Device) {
        self.waits -= 1;
        if self.jobs.began().is_none() {
            return;
        }
        self.poll(now, device);
        // Another thread may have launched meanwhile.
        if self.calls == 0 && self.worked <= began {
            self.backlog.settle(stream, now);
        }
        self.losses.synchronized();
        self.jobs.add_wait(self.waits_since, now);
        self.sampling.waited(now - began, self.jobs.waited());
        if now - began > PROMPT_CALL {
            self.work(now);
        }
    }

    /// A call has kept the program since it `began`. Another thread may have been waiting for longer.
    pub fn note_blocked(&mut self, began: u64, now: u64) {
        self.jobs.add_wait(if self.waits > 0 { self.waits_since.min(began) } else { began }, now);
    }

    /// The program says that a job begins. Returns whether that is outside any other.
    pub fn begin_job(&mut self, now: u64, device: &mut impl Device) -> bool {
        let is_outermost = self.jobs.declare();
        if is_outermost {
            self.poll(now, device);
            let ended = self.ended(now).unwrap_or(self.backlog.end(now));
            self.jobs.add_wait(self.worked, ended);
            self.jobs.close(ended, self.losses.total, None);
            self.open(now);
            self.last = Key::default();
            self.work(now);
        }
        is_outermost
    }

    /// The program says that a job is over once its work has ended. Returns whether it is in no other.
    pub fn end_job(&mut self, now: u64) -> bool {
        self.stretches.end(self.worked);
        self.note_polling(now);
        self.work(now);
        self.jobs.end_declared()
    }

    /// Lets go of every event, since a context is about to take its own with it.
    pub fn end_context(&mut self, now: u64, device: &mut impl Device) {
        self.poll(now, device);
        self.backlog.clear(device);
    }

    /// The program exits.
    pub fn exit(&mut self) {
        self.jobs.close(self.worked, self.losses.total, None);
    }

    /// Ends the job if it is over, or else returns when it will be, unless the program goes on.
    pub(crate) fn close_if_over(&mut self, now: u64) -> u64 {
        let Some(ended) = self.ended(now).filter(|_| self.waits == 0) else { return NEVER };
        let pause = self.costs.pause_after(self.last);
        let Some(linger) = self.jobs.linger(&self.orders, self.last, [self.worked, ended], pause) else {
            return NEVER;
        };
        if ended.saturating_add(linger) <= now {
            self.sampling.end_job(!self.jobs.waited());
            self.jobs.add_wait(self.worked, ended);
            self.jobs.close(ended, self.losses.total, Some(self.last));
        }
        ended.saturating_add(linger)
    }

    fn open(&mut self, now: u64) {
        self.jobs.open(&self.orders, now, self.losses.total);
        self.losses.synchronized();
        (self.report.resumes, self.report.active) = (None, now);
    }

    /// A program that has been quiet until its work was all but over may have waited by polling. Says whether so.
    fn note_polling(&mut self, now: u64) -> bool {
        let ends = self.backlog.free();
        let has_polled = ends.abs_diff(now) < now.saturating_sub(self.worked) / 4;
        // It may also have gone on to other work after that.
        if has_polled || ends > self.worked + MILLISECOND {
            self.jobs.add_wait(self.worked, ends.min(now));
        }
        has_polled
    }

    pub(crate) fn work(&mut self, now: u64) {
        (self.worked, self.report.active) = (self.worked.max(now), now);
    }

    /// When the program's work ended, if it has.
    pub(crate) fn ended(&self, now: u64) -> Option<u64> {
        self.backlog.drained(now).map(|at| at.max(self.worked))
    }

    /// Catches up with the card.
    pub fn poll(&mut self, now: u64, device: &mut impl Device) {
        let learn = |key, took, is_contended, was_guessed| {
            self.costs.learn(key, took, is_contended);
            self.jobs.add_busy(if was_guessed { took } else { 0 });
        };
        let seen = self.backlog.poll(now, self.orders.contended, device, learn);
        self.losses.early(seen.early);
        if self.stretches.shared_until() < Some(now) {
            self.losses.late(seen.late);
        }
        if seen.has_moved {
            self.report.active = now;
        }
        let was_paused = self.report.resumes.is_some();
        match self.backlog.copying_until(now) {
            Some(until) if was_paused || until >= now + LONG_PAUSE => self.report.resumes = Some(until),
            _ if self.calls > 0 || self.backlog.has_kernels(now) => self.report.resumes = None,
            _ => {}
        }
    }

    /// Where the program stands.
    pub fn report(&self, now: u64) -> Report {
        let lost = self.report.starved.map_or(0, |since| now.saturating_sub(since)) + self.losses.total;
        Report {
            job: self.jobs.began(),
            work: self.jobs.work(now.max(self.backlog.free()), lost),
            active: self.report.active.max(self.worked),
            backlog: self.backlog.has_kernels(now).then(|| self.backlog.end(now)),
            host_bound: self.stretches.shared_until(),
            lost: self.losses.total,
            longest: self.longest.get(),
            longest_whole: self.longest_whole.get(),
            ..self.report
        }
    }

    /// The jobs that have ended since the last call.
    pub fn take_ended(&mut self) -> impl Iterator<Item = Job> {
        self.jobs.ended.drain(..)
    }

    /// Whether the card should read the report now, and not only when it next has reason to.
    pub fn take_news(&mut self) -> bool {
        let Report { resumes, need, starved, .. } = self.report;
        let job = (self.jobs.began(), resumes.is_some(), self.stretches.shared_until());
        let wants = (need, starved.is_some(), self.longest_whole.get());
        let is_new_need = std::mem::replace(&mut self.told_need, wants) != wants;
        std::mem::replace(&mut self.told, job) != job || need > 0 && is_new_need
    }
}
