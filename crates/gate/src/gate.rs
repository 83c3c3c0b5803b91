//! One process's gate, and what each hook does with it.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::backlog::{Stream, Timing};
use crate::driver::{self, Code, Handle, SUCCESS, Shape};
use crate::graphs::{Graph, Graphs};
use crate::link::Link;
use crate::page::{NEVER, Page};
use crate::recorder::Recorder;
use crate::skimming::Tally;
use crate::state::State;
use crate::{MICROSECOND, MILLISECOND, calls, os, turn, watcher};

/// How long the program's first call waits for the daemon's page.
const FIRST_CONTACT: u64 = 200 * MILLISECOND;
/// A call that takes longer has waited for something.
const PROMPT_CALL: u64 = 30 * MICROSECOND;

/// How late the watcher may see a job end. Waking it takes a system call.
const LATE_LOOK: u64 = 100 * MICROSECOND;

static GATE: AtomicPtr<Gate> = AtomicPtr::new(ptr::null_mut());

pub enum Work {
    Kernel(Handle, Shape),
    Graph(Arc<Graph>),
}

pub struct Launch {
    pub stream: Handle,
    pub work: Work,
}

/// A launch between the gate and the driver's answer.
struct Admission {
    stream: Stream,
    begins_job: bool,
    wants_mark: bool,
    timing: Option<Timing>,
}

pub struct Gate {
    pub link: Link,
    pub graphs: Graphs,
    /// The watcher sleeps on this.
    pub alarm: AtomicU32,
    /// Not zero once the watcher has tried the daemon.
    pub dialled: AtomicU32,
    pub tally: Tally,
    records: bool,
    state: Mutex<State>,
}

impl Gate {
    /// Made at the program's first use of the driver: until then the gate has no thread, file or socket.
    #[inline]
    pub fn get() -> &'static Self {
        Self::current().unwrap_or_else(Self::start)
    }

    fn current() -> Option<&'static Self> {
        // SAFETY: a gate that has been published is never freed.
        unsafe { GATE.load(Acquire).as_ref() }
    }

    #[cold]
    fn start() -> &'static Self {
        static HANDLES_FORKS: AtomicBool = AtomicBool::new(false);
        let recorder = Recorder::from_environment();
        let gate: &'static Self = Box::leak(Box::new(Self {
            link: Link::new(),
            graphs: Graphs::default(),
            alarm: AtomicU32::new(0),
            dialled: AtomicU32::new(0),
            tally: Tally::new(),
            records: recorder.is_some(),
            state: Mutex::new(State::new(recorder)),
        }));
        if GATE.compare_exchange(ptr::null_mut(), ptr::from_ref(gate).cast_mut(), AcqRel, Acquire).is_err() {
            return Self::get();
        }
        if !HANDLES_FORKS.swap(true, Relaxed) {
            os::pthread_atfork(None, None, Some(start_afresh));
        }
        os::atexit(shut);
        if os::spawn(|| watcher::watch(gate)) {
            os::sleep(&gate.dialled, 0, FIRST_CONTACT);
        } else {
            gate.lock().is_shut = true;
        }
        gate
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn meters(&self, page: &Page) -> bool {
        self.records || page.orders.metered.load(Relaxed) != 0
    }

    /// Whether jobs are timed only to be reported, so that nothing is worth the program's time to learn sooner.
    pub fn is_alone(&self, page: &Page) -> bool {
        !self.records && page.orders.alone.load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn launch(&self, launch: Launch, call: impl FnOnce() -> Code) -> Code {
        if driver::is_capturing(launch.stream) {
            return call();
        }
        let page = self.link.page();
        let needs_turn = self.meters(page) && !self.skims(page, &launch) && !self.coasts(page, &launch);
        let admission = if needs_turn { self.admit(page, &launch) } else { None };
        let code = call();
        if let Some(admission) = admission {
            self.launched(page, admission, code);
        }
        match &launch.work {
            _ if code != SUCCESS => {}
            Work::Kernel(..) => _ = page.reports.kernels.fetch_add(1, Relaxed),
            Work::Graph(graph) => {
                page.reports.graphs.fetch_add(1, Relaxed);
                page.reports.graph_kernels.fetch_add(graph.kernels, Relaxed);
            }
        }
        code
    }

    #[inline(always)]
    fn skims(&self, page: &Page, launch: &Launch) -> bool {
        let Work::Kernel(function, shape) = &launch.work else { return false };
        self.tally.is_open() && self.is_alone(page) && self.tally.add(launch.stream, *function, shape)
    }

    #[inline(never)]
    fn coasts(&self, page: &Page, launch: &Launch) -> bool {
        let may = matches!(launch.work, Work::Kernel(..)) && self.is_alone(page);
        may && self.lock().coast(&self.tally, page, launch, os::now())
    }

    /// Holds a launch until its turn, and counts it as in flight; nothing if there is nobody to meter it for.
    fn admit(&self, page: &Page, launch: &Launch) -> Option<Admission> {
        calls::look_up();
        let (stream, mut state, mut now) = (Stream::of(launch.stream), self.lock(), os::now());
        if state.is_shut || !(self.records || page.orders.is_fresh(now)) {
            return None;
        }
        state.stop_skimming(&self.tally, page, now);
        let key = state.key(&launch.work);
        // It may be about to be timed anew.
        self.tally.forbid(key);
        let mut estimate = state.costs.launching(key);
        if estimate.samples > 1 {
            page.reports.note_length(estimate.cost);
        }
        if self.is_alone(page) {
            state.catch_up(page, now);
        }
        let State { jobs, backlog, worked, .. } = &mut *state;
        let mut begins_job = jobs.launching(page, now, || backlog.drained(now).map(|at| at.max(*worked)));
        state.calls += 1;
        if !turn::is_open(&state, page, estimate, now) {
            if std::mem::take(&mut begins_job) {
                self.link.ring();
            }
            state = turn::wait(self, state, page, key, &mut estimate);
            now = os::now();
            // A gate may open on a suspended process, where an event would block with the lock taken.
            estimate.wants_timing &= page.orders.is_binding(now);
        }
        let is_timed = (estimate.wants_timing || self.records) && !state.is_shut;
        let timing = is_timed.then(|| state.start_timing(launch, stream, key, estimate)).flatten();
        let wants_mark = state.backlog.add(stream, estimate.cost, now) || timing.is_some();
        page.reports.backlog.store(state.backlog.end(now), Relaxed);
        Some(Admission { stream, begins_job, wants_mark, timing })
    }

    /// The daemon hears of a new job only now, so that its first launch is not kept waiting.
    fn launched(&self, page: &Page, admission: Admission, code: Code) {
        let (mut state, now) = (self.lock(), os::now());
        state.calls -= 1;
        if admission.wants_mark && !state.is_shut {
            match admission.timing {
                Some(timing) if code != SUCCESS => state.backlog.recycle(timing.start),
                timing => state.backlog.mark(admission.stream, timing, now),
            }
            state.poll(page, now);
        }
        if admission.begins_job && self.is_alone(page) {
            (state.has_news, state.next_look) = (true, NEVER);
        } else if admission.begins_job {
            self.link.ring();
        }
        self.work(state, page, now, self.late_look(page));
    }

    fn late_look(&self, page: &Page) -> u64 {
        LATE_LOOK + if self.is_alone(page) { watcher::LONGEST_SLEEP } else { 0 }
    }

    /// Notes that the program is at work, and wakes the watcher if it would see the job end more than `late`.
    fn work(&self, mut state: MutexGuard<'_, State>, page: &Page, now: u64, late: u64) {
        state.worked = now;
        page.reports.active.store(now, Relaxed);
        let Some(linger) = state.jobs.linger(page) else { return };
        if state.next_look > state.backlog.end(now).saturating_add(linger).saturating_add(late) {
            state.next_look = now;
            drop(state);
            os::wake(&self.alarm);
        }
    }

    /// A program that waits for the work on `stream`, or on all, sees it end sooner than the watcher can.
    pub fn synchronize(&self, stream: Option<Handle>, call: impl FnOnce() -> Code) -> Code {
        let page = self.link.page();
        if !self.meters(page) {
            return call();
        }
        let (is_alone, began) = (self.is_alone(page), os::now());
        if is_alone {
            let mut state = self.lock();
            state.waits += 1;
            state.stop_skimming(&self.tally, page, began);
        }
        let code = call();
        let (mut state, now) = (self.lock(), os::now());
        state.waits -= u32::from(is_alone);
        if let Some(recorder) = &mut state.recorder {
            recorder.waited(began, now);
        }
        if code == SUCCESS && !state.is_shut && state.jobs.is_open() {
            state.poll(page, now);
            // Another thread may have launched meanwhile.
            if is_alone && state.calls == 0 && state.worked <= began {
                state.backlog.settle(stream, now);
            }
            state.stop_skimming(&self.tally, page, now);
            let follows_launches = state.jobs.waited();
            state.skimming.waited(now - began, follows_launches);
            if now - began > PROMPT_CALL {
                self.work(state, page, now, self.late_look(page));
            }
        }
        code
    }

    pub fn instantiated(&self, executable: Handle, source: Handle) {
        calls::look_up();
        self.graphs.add(executable, source, self.records);
    }

    /// Under the lock, so that no query is under way that does not know of the capture.
    pub fn begin_capture(&self) {
        calls::look_up();
        let _state = self.lock();
        driver::begin_capture();
    }

    pub fn end_context(&self, call: impl FnOnce() -> Code) -> Code {
        let mut state = self.lock();
        if !state.is_shut {
            state.poll(self.link.page(), os::now());
            state.backlog.clear();
        }
        drop(state);
        call()
    }

    pub fn begin_job(&self) {
        let (mut state, page, now) = (self.lock(), self.link.page(), os::now());
        if self.meters(page) && !state.is_shut {
            state.stop_skimming(&self.tally, page, now);
            state.poll(page, now);
        }
        let before = state.ended(now).unwrap_or(state.backlog.end(now));
        if state.jobs.begin(page, now, before) {
            if let Some(recorder) = &mut state.recorder {
                recorder.begin_job(now);
            }
            if self.meters(page) {
                self.link.ring();
            }
        }
    }

    pub fn end_job(&self) {
        let (mut state, page, now) = (self.lock(), self.link.page(), os::now());
        state.jobs.end();
        if state.jobs.linger(page).is_some() {
            state.recorder.iter_mut().for_each(|recorder| recorder.end_job(now));
        }
        self.work(state, page, now, LATE_LOOK);
    }
}

/// A forked child has neither the watcher nor its parent's contexts, and may have been born with the lock taken.
extern "C" fn start_afresh() {
    if let Some(parents) = Gate::current() {
        GATE.store(ptr::null_mut(), Release);
        parents.link.hang_up();
    }
}

/// Runs before the driver's own exit handlers, after which a query could crash.
extern "C" fn shut() {
    let Some(gate) = Gate::current() else { return };
    // A signal handler may call `exit` on a thread that has the lock.
    let began = os::now();
    while os::now() - began < FIRST_CONTACT {
        if let Ok(mut state) = gate.state.try_lock() {
            if !std::mem::replace(&mut state.is_shut, true) {
                if gate.records {
                    state.poll(gate.link.page(), os::now());
                }
                let ended = state.worked;
                state.jobs.close(gate.link.page(), ended);
                state.recorder.iter_mut().for_each(Recorder::flush);
            }
            return;
        }
        std::thread::yield_now();
    }
}
