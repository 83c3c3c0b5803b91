//! One process's gate on one card, and what each hook does with it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Mutex, MutexGuard};

use cotenant_meter::{BRIEF_PAUSE, Key, Kind, Metering, NEVER, Request, Route};

use crate::abi::{Code, Handle, SUCCESS};
use crate::graphs::Graphs;
use crate::launch::{Kernel, Launch, Transfer, Work};
use crate::link::Link;
use crate::narrowing::Narrower;
use crate::page::Page;
use crate::recorder::Recorder;
use crate::state::State;
use crate::sums::Sums;
use crate::{calls, driver, os};

pub struct Gate {
    pub link: Link,
    /// Shared by the process's gates.
    pub graphs: &'static Graphs,
    /// The watcher sleeps on this.
    pub alarm: AtomicU32,
    pub sums: Sums,
    pub state: Mutex<State>,
    pub records: bool,
    narrower: Narrower,
}

impl Gate {
    pub fn new() -> Self {
        let mut state = State::default();
        state.events.recorder = Recorder::from_environment();
        state.meter.times_all = state.events.recorder.is_some();
        Self::with(Link::new(), Box::leak(Box::default()), state)
    }

    /// The same process's gate on the card with that UUID.
    pub fn for_card(&self, card: u128) -> Self {
        Self::with(self.link.for_card(card), self.graphs, State::default())
    }

    fn with(link: Link, graphs: &'static Graphs, state: State) -> Self {
        Self {
            link,
            graphs,
            alarm: AtomicU32::new(0),
            sums: Sums::new(),
            records: state.meter.times_all,
            state: Mutex::new(state),
            narrower: Narrower::default(),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        os::hold(&self.state)
    }

    /// Gets a page, unless the daemon that gave the present one is still there.
    pub fn find_daemon(&self, now: u64) {
        if let Some(offer) = self.link.dial(now) {
            let _state = self.lock();
            self.link.accept(offer);
        }
    }

    #[inline(always)]
    fn meters(&self, page: &Page) -> bool {
        self.records || !page.orders.is(Metering::Off)
    }

    /// The state with its meter up to date, and the time.
    pub fn enter(&self, page: &Page) -> (MutexGuard<'_, State>, u64) {
        let (mut state, now) = (self.lock(), os::now());
        self.sums.close();
        state.read_orders(page, now);
        state.take_sums(&self.sums, now);
        (state, now)
    }

    /// Reports what a call has done. A program that is alone leaves that to the watcher.
    fn leave(&self, mut state: MutexGuard<'_, State>, page: &Page, now: u64) {
        if state.meter.orders.metering != Metering::Alone {
            state.write_report(page, now);
        }
        if state.meter.orders.metering == Metering::On && state.meter.take_news() {
            self.link.ring();
        }
        state.events.recorder.iter_mut().for_each(Recorder::resume);
        self.rouse_watcher(state, now);
    }

    /// Wakes the watcher if its next look would come too late.
    #[inline(always)]
    fn rouse_watcher(&self, mut state: MutexGuard<'_, State>, now: u64) {
        if state.meter.wants_look(now) {
            drop(state);
            os::wake(&self.alarm);
        }
    }

    #[inline(always)]
    pub fn launch(&self, launch: Launch, call: impl FnOnce() -> Code) -> Code {
        if driver::is_capturing(launch.stream) {
            return call();
        }
        let page = self.link.page();
        let request = if self.meters(page) { self.admit(page, &launch) } else { None };
        let code = request.as_ref().and_then(|it| self.divert(it, &launch)).unwrap_or_else(call);
        if let Some(request) = request {
            self.launched(request, code);
        }
        if matches!(launch.work, Work::Kernel(..)) { self.count_kernel(code) } else { code }
    }

    /// Passes on what a kernel's launch has returned.
    #[inline(always)]
    pub fn count_kernel(&self, code: Code) -> Code {
        if code == SUCCESS {
            self.link.page().reports.kernels.fetch_add(1, Relaxed);
        }
        code
    }

    /// Makes a launch that is not to go as the program asked. If that cannot be done it still has to, and if
    /// the driver has refused, so do all like it.
    #[inline(never)]
    fn divert(&self, request: &Request, launch: &Launch) -> Option<Code> {
        let Work::Kernel(kernel) = launch.work else { return None };
        let outcome = match request.route() {
            Route::Whole => return None,
            // It takes three calls, and what another thread put on the stream between them would run beside it.
            Route::Narrowed(percent) => (kernel.memory)().alone(|| self.narrower.launch(kernel, percent))?,
            Route::Trial(percent, limit) => self.narrower.try_out(kernel, percent, limit),
        };
        if outcome.is_none() {
            self.lock().meter.refused(request);
        }
        outcome
    }

    /// Outside a recording, a copy matters only if others could use the SMs meanwhile.
    #[inline(always)]
    pub fn copy(&self, stream: Handle, what: Transfer, bytes: u64, call: impl FnOnce() -> Code) -> Code {
        let leaves_sms = bytes >= Kind::SMALLEST_COPY && matches!(what, Transfer::ToCard | Transfer::ToHost);
        if self.records || leaves_sms && self.link.page().orders.is(Metering::On) {
            return self.launch(Launch { stream, work: Work::Transfer(what, bytes) }, call);
        }
        if what == Transfer::ToHost && self.link.page().orders.is(Metering::On) {
            return self.read_back(call);
        }
        self.may_block(call)
    }

    /// No job ends while such a copy waits behind other tenants' turns, and one may end when it returns.
    #[inline(never)]
    fn read_back(&self, call: impl FnOnce() -> Code) -> Code {
        self.lock().meter.begin_read_back();
        let (began, code) = (os::now(), call());
        let (mut guard, now) = (self.lock(), os::now());
        if guard.meter.end_read_back(began, now) {
            self.leave(guard, self.link.page(), now);
        } else {
            self.rouse_watcher(guard, now);
        }
        code
    }

    /// A copy from or to pageable memory keeps its caller while it waits behind other tenants' work.
    #[inline(always)]
    pub fn may_block(&self, call: impl FnOnce() -> Code) -> Code {
        let began = self.link.page().orders.is(Metering::On).then(os::now);
        let code = call();
        if let Some((began, now)) = began.map(|it| (it, os::now())).filter(|it| it.1 > it.0 + BRIEF_PAUSE) {
            self.lock().meter.note_blocked(began, now);
        }
        code
    }

    /// Whether a copy of so many `bytes` to or from the host is to go in parts.
    pub fn cuts_copy(&self, stream: Handle, bytes: u64) -> bool {
        bytes > Kind::COPY_PART
            && !self.records
            && self.link.page().orders.read(os::now()).copies_until != NEVER
            && !driver::is_capturing(stream)
    }

    /// A copy that first waits for the work on `stream`.
    pub fn blocking_copy(
        &self,
        stream: Handle,
        what: Transfer,
        bytes: u64,
        call: impl FnOnce() -> Code,
    ) -> Code {
        if !self.records {
            return if what == Transfer::ToHost {
                self.synchronize(Some(stream), call)
            } else {
                self.may_block(call)
            };
        }
        let code = self.copy(stream, what, bytes, call);
        if code == SUCCESS {
            // The event behind the copy has yet to be passed.
            self.synchronize(Some(stream), || calls::cuStreamSynchronize(stream));
        }
        code
    }

    /// Whether a kernel need only be counted, or has now been taken into a foreground's job with no call to the driver.
    #[inline(always)]
    pub fn needs_no_meter(&self, &Kernel { function, config, .. }: &Kernel) -> bool {
        let (orders, stream) = (&self.link.page().orders, config.stream);
        if self.records || driver::is_capturing(stream) {
            return false;
        }
        if orders.is(Metering::Off) {
            return true;
        }
        let (key, is_alone) = (self.sums.key(function, &config.shape), orders.is(Metering::Alone));
        is_alone && self.sums.is_open() && self.sums.add(stream, function, key)
            || orders.holds_nothing() && self.knows(stream, function, key, is_alone)
    }

    #[inline(never)]
    fn knows(&self, stream: Handle, function: Handle, key: Key, is_alone: bool) -> bool {
        let (mut state, now, name) = (self.lock(), os::now(), driver::stream_name(stream));
        if is_alone != (state.meter.orders.metering == Metering::Alone) {
            return false;
        }
        state.take_sums(&self.sums, now);
        let Some(cost) = state.meter.launch_known(name, key, now) else { return false };
        self.sums.previous.store(function, Relaxed);
        if let Some((summed, room)) = state.meter.room_for_sums(name).filter(|_| is_alone) {
            state.summed.0 = summed;
            self.sums.open(key, cost, stream, room);
        }
        true
    }

    /// Holds a launch until the meter lets it go; nothing if there is nobody to meter it for.
    #[inline(never)]
    fn admit(&self, page: &Page, launch: &Launch) -> Option<Box<Request>> {
        let entered = self.records.then(os::now);
        calls::look_up();
        let (stream, mut turn) = (driver::stream(launch.stream), page.orders.turn.load(SeqCst));
        let (mut guard, mut now) = self.enter(page);
        let State { meter, events, .. } = &mut *guard;
        if events.is_shut || meter.orders.metering == Metering::Off && !self.records {
            return None;
        }
        let (key, kind) = match &launch.work {
            Work::Kernel(Kernel { function, config, .. }) => {
                let key = self.sums.key(*function, &config.shape);
                self.sums.previous.store(*function, Relaxed);
                (key, Kind::Kernel)
            }
            Work::Graph(graph) => (Key::graph(graph.serial), Kind::Graph),
            &Work::Part(key) => (key, Kind::Graph),
            &Work::Transfer(what, bytes) => (Key::copy(bytes, what == Transfer::ToHost), Kind::Copy),
        };
        // It may be about to be timed anew.
        self.sums.forbid(key);
        let call = events.recorder.as_mut().zip(entered).and_then(|(recorder, at)| recorder.note(launch, at));
        let mut request = Box::new(meter.request(cotenant_meter::Launch { stream, key, kind }, now, events));
        loop {
            let State { meter, events, .. } = &mut *guard;
            if let Work::Kernel(kernel) = launch.work {
                self.narrower.verdict().into_iter().for_each(|has_passed| meter.tried(has_passed));
                meter.examine(&mut request, |percent| self.narrower.examine(kernel, percent));
            }
            let Some(sleep) = meter.ask(&mut request, now, events) else { break };
            guard.write_report(page, now);
            if guard.meter.take_news() {
                self.link.ring();
            }
            drop(guard);
            os::sleep(&page.orders.turn, turn, sleep);
            turn = page.orders.turn.load(SeqCst);
            (guard, now) = self.enter(page);
        }
        guard.events.calls.extend(request.start_event().zip(call));
        if request.was_held() {
            page.reports.held.fetch_add(1, Relaxed);
            guard.write_report(page, now);
        }
        guard.events.recorder.iter_mut().for_each(Recorder::resume);
        Some(request)
    }

    /// The daemon hears of a new job only now, so that its first launch is not kept waiting.
    #[inline(never)]
    #[allow(clippy::boxed_local, reason = "a box keeps the path of a launch that is only counted short")]
    fn launched(&self, request: Box<Request>, code: Code) {
        let (mut guard, now) = (self.lock(), os::now());
        let State { meter, events, .. } = &mut *guard;
        events.recorder.iter_mut().for_each(|recorder| recorder.returned(now));
        meter.launched(*request, code == SUCCESS, now, events);
        self.leave(guard, self.link.page(), now);
    }

    /// The program waits for the work on `stream`, or on all.
    pub fn synchronize(&self, stream: Option<Handle>, call: impl FnOnce() -> Code) -> Code {
        if !self.meters(self.link.page()) {
            return call();
        }
        let (mut guard, began) = (self.lock(), os::now());
        self.sums.close();
        guard.take_sums(&self.sums, began);
        guard.meter.begin_wait();
        let recorded = guard.events.recorder.as_mut().map(|recorder| recorder.begin_wait(began));
        drop(guard);
        let (code, page) = (call(), self.link.page());
        let (mut guard, now) = self.enter(page);
        let State { meter, events, .. } = &mut *guard;
        // A wait that failed says nothing of any stream.
        let waited_for = if code == SUCCESS { stream } else { Some(0) };
        meter.end_wait(waited_for.map(driver::stream_name), began, now, events);
        if let Some((recorder, began)) = events.recorder.as_mut().zip(recorded) {
            recorder.end_wait(began, now, events.calls.is_empty());
        }
        self.leave(guard, page, now);
        code
    }

    /// Returns once no query is under way that began before this call, and so may not know of a capture.
    pub fn await_queries(&self) {
        drop(self.lock());
    }

    pub fn end_context(&self, is_reset: bool, call: impl FnOnce() -> Code) -> Code {
        let (mut guard, now) = self.enter(self.link.page());
        let State { meter, events, .. } = &mut *guard;
        if !events.is_shut {
            meter.end_context(now, events);
            events.destroy_spares();
        }
        let is_shut = guard.events.is_shut;
        drop(guard);
        // Clearing waits for the card, which would break a capture. A context that has one is not released for good.
        if !is_shut && (is_reset || !driver::may_be_capturing()) {
            self.narrower.clear();
        }
        call()
    }

    pub fn begin_job(&self) {
        let page = self.link.page();
        let (mut guard, now) = self.enter(page);
        let State { meter, events, .. } = &mut *guard;
        if meter.begin_job(now, events) {
            events.recorder.iter_mut().for_each(|recorder| recorder.begin_job(now));
        }
        self.leave(guard, page, now);
    }

    pub fn end_job(&self) {
        let page = self.link.page();
        let (mut guard, now) = self.enter(page);
        if guard.meter.end_job(now) {
            guard.events.recorder.iter_mut().for_each(|recorder| recorder.end_job(now));
        }
        self.leave(guard, page, now);
    }
}
