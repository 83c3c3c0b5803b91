//! A program that knows nothing of cotenant, with the meter that its gate would have.

use cotenant_card::Access;
use cotenant_core::{Nanos, Queue as Waiting, Ratio, Rhythm, SmCount, Terms, VramTerms};
use cotenant_meter::{Blocks, Edge, Key, Kind, Launch, Meter, Metering, NEVER, Request, Route, Stream, cut};

use crate::device::{Item, MS, Queue, US};

/// What the host does, with times in microseconds.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    Kernel(u64),
    Copy(u64),
    /// One that is too small for the meter to see.
    SmallCopy,
    /// A chain of so many kernels.
    Graph(usize, u64),
    Host(u64),
    Wait,
    /// A small copy to pageable memory, which waits for the work before it.
    ReadBack,
    /// A wait that the meter does not see.
    Poll,
}

/// So many kernels of one length, and a wait for them.
pub fn kernels(count: usize, micros: u64) -> Vec<Op> {
    [vec![Op::Kernel(micros); count], vec![Op::Wait]].concat()
}

/// As an eager framework runs a model: so many `stages` of short kernels, each slower to launch than to run, with a
/// wait and a `pause` between stages.
pub fn eager(stages: usize, pause: u64) -> Vec<Op> {
    let stage = [[Op::Kernel(15), Op::Host(20)].repeat(30), vec![Op::Wait]].concat();
    vec![stage; stages].join(&Op::Host(pause))
}

#[derive(Default)]
enum State {
    #[default]
    Working,
    Held(Request),
    Waiting(u64),
}

#[derive(Default)]
pub struct Program {
    pub meter: Meter,
    /// Its jobs, taken in turn, and when each is due. With no times, each follows the last.
    pub jobs: Vec<Vec<Op>>,
    pub due: Vec<u64>,
    pub period: Option<u64>,
    pub deadline: Option<u64>,
    pub floor: Option<u64>,
    pub priority: i32,
    pub access: Access,
    pub declares: bool,
    /// Whether its kernels could be narrowed, and if so whether they pass a trial. The routes that they have taken.
    pub passes: Option<bool>,
    pub routes: Vec<Route>,
    /// From then on it does nothing, as if stopped by a signal.
    pub stops: Option<u64>,
    /// By its own account: when each job was due and how long it took, and when those that it dropped were due.
    pub done: Vec<(u64, u64)>,
    pub dropped: Vec<u64>,
    pub held: u64,
    /// The job under way, when that was due, and its next operation.
    job: usize,
    began: Option<u64>,
    op: usize,
    /// The lengths of the launches that are left of a graph.
    parts: Vec<(Key, u64)>,
    state: State,
    wake: u64,
    look: u64,
}

impl Program {
    pub fn background(job: Vec<Op>) -> Self {
        Self { jobs: vec![job], ..Self::default() }
    }

    /// It drops a frame that is a whole period stale, as a camera does.
    pub fn periodic(millis: u64, job: Vec<Op>) -> Self {
        let (period, due) = (Some(millis * MS), (1..10_000).map(|it| it * millis * MS).collect());
        Self { due, period, deadline: period, ..Self::background(job) }
    }

    /// A foreground with no period, whose requests come at these times.
    pub fn serving(deadline: u64, due: impl IntoIterator<Item = u64>, job: Vec<Op>) -> Self {
        let due = due.into_iter().map(|millis| millis * MS).collect();
        Self { due, deadline: Some(deadline * MS), ..Self::background(job) }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn terms(&self, index: usize) -> Terms {
        let random = Rhythm::Random { gap: Nanos(self.deadline.unwrap_or(1000 * MS)) };
        let periodic = |period| Rhythm::Periodic { period: Nanos(period), jitter: Nanos::ZERO, first: None };
        Terms {
            name: format!("p{index}"),
            priority: self.priority,
            deadline: self.deadline.map(Nanos),
            floor: self.floor.map(Ratio::percent),
            window: Nanos::seconds(1),
            rhythm: self.period.map_or(random, periodic),
            queue: Waiting::default(),
            pieces: Vec::new(),
            joins: Nanos::ZERO,
            leaves: None,
            lane: 0,
            process: if self.access == Access::Direct { index as u32 } else { u32::MAX },
            partition: 0,
            sms: SmCount::ZERO,
            vram: VramTerms::default(),
        }
    }

    /// New orders wake a launch that is held.
    pub fn notify(&mut self, at: u64) {
        if matches!(self.state, State::Held(_)) {
            self.wake = self.wake.min(at);
        }
    }

    /// Does what is due, and says whether that may have changed its report.
    pub fn run(&mut self, queue: &mut Queue) -> bool {
        let now = queue.now;
        if self.stops.is_some_and(|at| now >= at) {
            return false;
        }
        let mut has_acted = false;
        while self.wake <= now && (queue.items.is_empty() || !matches!(self.state, State::Waiting(_))) {
            self.step(queue);
            has_acted = true;
        }
        if has_acted && self.meter.wants_look(now) || self.look <= now {
            self.look = now.saturating_add(self.meter.look(now, queue));
            return true;
        }
        has_acted
    }

    fn step(&mut self, queue: &mut Queue) {
        let (now, is_metered) = (queue.now, self.meter.orders.metering != Metering::Off);
        let op = self.jobs[self.job % self.jobs.len()].get(self.op).copied();
        if let Some(Op::Graph(nodes, micros)) = op.filter(|_| self.parts.is_empty() && self.began.is_some()) {
            self.parts = self.cut(nodes, micros, queue);
        }
        let part = self.parts.last().copied();
        match (std::mem::take(&mut self.state), part.map(|it| Op::Kernel(it.1)).or(op)) {
            _ if self.began.is_none() => return self.begin(queue),
            (State::Held(mut request), Some(op)) => {
                if let Some(has_passed) = self.passes.filter(|_| queue.items.is_empty()) {
                    self.meter.tried(has_passed);
                }
                self.meter.examine(&mut request, |_| {
                    self.passes.map(|_| Blocks { print: self.op as u64, may_wait: true })
                });
                if let Some(sleep) = self.meter.ask(&mut request, now, queue) {
                    return (self.state, self.wake) = (State::Held(request), now + sleep);
                }
                self.held += u64::from(request.was_held());
                self.routes.push(request.route());
                match (op, request.route()) {
                    (Op::Kernel(micros), Route::Narrowed(percent) | Route::Trial(percent, _)) => {
                        self.enqueue(Op::Kernel(micros * 100 / percent), queue)
                    }
                    _ => self.enqueue(op, queue),
                }
                self.meter.launched(request, true, now, queue);
            }
            (State::Waiting(since), Some(Op::ReadBack)) => _ = self.meter.end_read_back(since, now),
            (State::Waiting(since), _) => self.meter.end_wait(None, since, now, queue),
            (_, Some(Op::Host(micros))) => self.wake = now + micros * US,
            (_, Some(Op::Poll)) if !queue.items.is_empty() => return self.wake = now + 5 * US,
            (_, Some(Op::ReadBack)) => {
                self.meter.begin_read_back();
                return self.state = State::Waiting(now);
            }
            (_, Some(Op::Wait)) => {
                self.meter.begin_wait();
                return self.state = State::Waiting(now);
            }
            (_, Some(op @ (Op::Kernel(micros) | Op::Copy(micros)))) if is_metered => {
                let kind = if matches!(op, Op::Copy(_)) { Kind::Copy } else { Kind::Kernel };
                let key = Key::kernel(micros as usize, 1, self.op % 64 * 4 + kind as usize);
                let (key, kind) = part.map_or((key, kind), |it| (it.0, Kind::Graph));
                let launch = Launch { stream: Stream::default(), key, kind };
                if kind != Kind::Kernel || self.meter.launch_known(launch.stream.name, key, now).is_none() {
                    return self.state = State::Held(self.meter.request(launch, now, queue));
                }
                self.enqueue(op, queue);
            }
            (_, Some(op)) => self.enqueue(op, queue),
            (_, None) => {
                self.done.extend(self.began.take().map(|due| (due, now - due)));
                self.job += 1;
                if self.declares {
                    self.meter.end_job(now);
                }
            }
        }
        self.parts.pop();
        self.op += usize::from(self.parts.is_empty());
    }

    fn cut(&mut self, nodes: usize, micros: u64, queue: &mut Queue) -> Vec<(Key, u64)> {
        let (whole, count) = (Key::graph(1), self.meter.parts(Key::graph(1), queue.now, queue));
        if count == 1 {
            return vec![(whole, micros * nodes as u64)];
        }
        self.meter.note_cut(whole);
        let chain: Vec<_> = (1..nodes).map(|to| Edge { from: to - 1, to, is_plain: true }).collect();
        let parts = cut(nodes, &chain, count).into_iter().enumerate();
        parts.map(|(number, part)| (Key::part(1, number), micros * part.len() as u64)).collect()
    }

    fn enqueue(&mut self, op: Op, queue: &mut Queue) {
        queue.items.extend(match op {
            Op::Kernel(micros) => Some(Item::Kernel(micros * US)),
            Op::Copy(micros) => Some(Item::Copy(micros * US)),
            Op::SmallCopy => Some(Item::Copy(5 * US)),
            _ => None,
        });
        self.wake = queue.now + 5 * US;
    }

    fn begin(&mut self, queue: &mut Queue) {
        let now = queue.now;
        while self.period.is_some() && self.due.get(self.job + 1).is_some_and(|&next| next < now) {
            self.dropped.push(self.due[self.job]);
            self.job += 1;
        }
        self.wake = if self.due.is_empty() { now } else { self.due.get(self.job).copied().unwrap_or(NEVER) };
        if self.wake <= now {
            (self.began, self.op) = (Some(self.wake), 0);
            if self.declares {
                self.meter.begin_job(now, queue);
            }
        }
    }

    /// By its own account, of the jobs that were due from then on.
    pub fn misses(&self, from: u64) -> u64 {
        let late = self.done.iter().filter(|it| Some(it.1) > self.deadline).map(|it| &it.0);
        late.chain(&self.dropped).filter(|&&due| due >= from).count() as u64
    }

    /// The latency in microseconds that so many `percent` of those jobs kept.
    pub fn latency(&self, from: u64, percent: usize) -> u64 {
        let mut all: Vec<_> = self.done.iter().filter(|it| it.0 >= from).map(|it| it.1 / US).collect();
        all.sort_unstable();
        all[(all.len() * percent).div_ceil(100) - 1]
    }
}
