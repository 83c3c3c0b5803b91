//! One program: it makes its job's launches through a meter, waits for the card, and says that the job is over.

use cotenant_core::{Action, Cut, Grant, GrantId, JobId, Losses, Nanos, Ratio, TenantSetup};
use cotenant_meter::{
    BRIEF_PAUSE, Blocks, Device, Event, Key, Kind, Launch, Meter, Orders, Request, Route, SHARES, Stream,
    Work,
};

use super::events::Events;
use super::progress::{Position, Progress};
use crate::stream::{Order, State};
use crate::world::World;

const PAUSE: Nanos = Nanos(BRIEF_PAUSE);

/// What the host does for one operation.
#[derive(Clone, Copy, Debug)]
struct Step {
    /// Its work before it waits for the card, if it does.
    sync: Option<Nanos>,
    /// Its own work before each launch, and the call.
    gap: Nanos,
    call: Nanos,
    repeat: u32,
    /// Whether there is anything to launch, and what the gate would see of that.
    launches: bool,
    kind: Option<Kind>,
}

#[derive(Clone, Debug)]
enum Activity {
    Idle,
    /// Its next call comes then.
    Working(Nanos),
    Held(Request),
    /// It has waited since then for the card to reach this event.
    Waiting(Nanos, Event),
}

#[derive(Clone, Debug)]
pub(super) struct Host {
    pub meter: Meter,
    pub events: Events,
    /// Of the launches that have ended since a grant last did.
    pub losses: Losses,
    /// The job of its latest grant, and whether a grant for that has failed.
    pub job: Option<JobId>,
    pub has_failed: bool,
    pub failed_grants: Vec<GrantId>,
    index: usize,
    steps: Vec<Step>,
    /// Whether the whole job is one graph.
    is_graph: bool,
    activity: Activity,
    position: Position,
    /// Whether it has yet to wait for the card before the launch there.
    owes_wait: bool,
    /// The size of the job under way, and of one that waits for an abandoned job's work to end.
    size: Ratio,
    next_size: Option<Ratio>,
    slowdown: f64,
    is_abandoned: bool,
    progress: Progress,
    /// When it last made a call that the meter saw, and when the gate's thread next looks.
    worked: Nanos,
    look: Nanos,
}

impl Host {
    pub fn new(index: usize, setup: &TenantSetup, world: &World) -> Self {
        let stream = &world.streams[index];
        let step = |(op, instruction): (&cotenant_core::Op, &crate::program::Instruction)| Step {
            sync: op.sync,
            gap: if op.is_pause() { op.host_gap } else { instruction.issue - instruction.call },
            call: instruction.call,
            repeat: instruction.repeat,
            launches: !op.is_pause(),
            kind: match op.action {
                Action::Copy { bytes, .. } => (bytes.0 >= Kind::SMALLEST_COPY).then_some(Kind::Copy),
                _ => Some(Kind::Kernel),
            },
        };
        let mut host = Self {
            meter: Meter::default(),
            events: Events::default(),
            losses: Losses::default(),
            job: None,
            has_failed: false,
            failed_grants: Vec::new(),
            index,
            steps: setup.work.ops.iter().zip(&stream.program.instructions).map(step).collect(),
            is_graph: setup.cut == Cut::Never && stream.program.grids().next().is_some(),
            activity: Activity::Idle,
            position: (0, 0),
            owes_wait: false,
            size: Ratio::ONE,
            next_size: None,
            slowdown: 1.0,
            is_abandoned: false,
            progress: Progress::new(stream),
            worked: Nanos::ZERO,
            look: Nanos::ZERO,
        };
        host.warm_up(world);
        host
    }

    /// Gives the meter the lengths that it would have learned before the run, for jobs of this size.
    fn warm_up(&mut self, world: &World) {
        if self.is_graph {
            return self.meter.assume(
                launch(0, Kind::Graph),
                (self.progress.of_a_job() * self.size).0,
                world.now.0,
            );
        }
        for (op, (step, each)) in
            self.steps.iter().zip(&world.streams[self.index].program.instructions).enumerate()
        {
            if let Some(kind) = step.kind {
                self.meter.assume(launch(op, kind), each.learned(self.size).0, world.now.0);
            }
        }
    }

    /// What the meter would have measured of a job then.
    pub fn warm_up_job(&self, world: &World) -> Work {
        let (stream, time) = (&world.streams[self.index], self.progress.of_a_job().0);
        if self.is_graph {
            return Work { time, busy: time, launches: 1, pauses: 0 };
        }
        let (mut work, mut follows_copy) = (Work { time, ..Work::default() }, false);
        for (step, each) in self.steps.iter().zip(&stream.program.instructions).filter(|it| it.0.launches) {
            let (count, is_kernel) = (u64::from(step.repeat), step.kind == Some(Kind::Kernel));
            if is_kernel {
                work.pauses += u64::from(follows_copy && work.launches > 0);
                (work.launches, work.busy) =
                    (work.launches + count, work.busy + each.learned(Ratio::ONE).0 * count);
            }
            follows_copy = !is_kernel;
        }
        work
    }

    /// A job's first grant begins it. Faults strike grants, as they do those of listed pieces.
    pub fn grant(&mut self, grant: &Grant, world: &mut World) {
        if self.job.replace(grant.job) != Some(grant.job) {
            (self.next_size, self.has_failed) = (Some(grant.size), false);
        }
        let hazards = world.streams[self.index].hazards.as_mut();
        match hazards.map_or(Some(1.0), |faults| faults.grant(world.now)) {
            Some(slowdown) => self.slowdown = slowdown,
            None => {
                self.has_failed = true;
                self.failed_grants.push(grant.id);
                self.abandon();
            }
        }
    }

    /// Launches no more of the latest job.
    pub fn abandon(&mut self) {
        self.is_abandoned = true;
    }

    /// How soon it notices new orders.
    pub fn reacts(&self, waking: Nanos) -> Nanos {
        match self.activity {
            Activity::Idle if self.next_size.is_some() => Nanos::ZERO,
            Activity::Held(_) | Activity::Working(_) if self.is_abandoned => Nanos::ZERO,
            Activity::Held(_) => waking,
            _ => Nanos::MAX,
        }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.activity, Activity::Waiting(..))
    }

    /// The true worth of a grant that the card has `measured`.
    pub fn credit(&mut self, measured: Nanos, world: &World) -> Nanos {
        self.progress.credit(measured, &world.streams[self.index], self.position, self.size)
    }

    /// Does what is due, and returns when more is.
    pub fn run(&mut self, world: &mut World) -> Nanos {
        let (now, index) = (world.now, self.index);
        let next = loop {
            match std::mem::replace(&mut self.activity, Activity::Idle) {
                Activity::Idle => {
                    let Some(size) = self.next_size.take() else { return Nanos::MAX };
                    self.begin(size, world);
                }
                Activity::Working(at) if at <= now || self.is_abandoned => self.call(world),
                Activity::Working(at) => {
                    self.activity = Activity::Working(at);
                    if at <= self.worked + PAUSE {
                        return at;
                    }
                    break at;
                }
                Activity::Held(mut request) => {
                    if self.is_abandoned {
                        self.meter.orders = Orders::default();
                    }
                    self.meter.examine(&mut request, |_| self.blocks(world));
                    match self.meter.ask(&mut request, now.0, &mut self.events.on(world, index)) {
                        None => self.launch(request, world),
                        Some(sleep) => {
                            self.activity = Activity::Held(request);
                            return now + Nanos(sleep);
                        }
                    }
                }
                Activity::Waiting(since, event) => {
                    let device = &mut self.events.on(world, index);
                    if device.is_pending(&event) {
                        self.activity = Activity::Waiting(since, event);
                        break Nanos::MAX;
                    }
                    device.release(event);
                    self.meter.end_wait(None, since.0, now.0, device);
                    if std::mem::take(&mut self.owes_wait) && !self.is_abandoned {
                        self.activity = Activity::Working(now + self.steps[self.position.0].gap);
                        continue;
                    }
                    self.meter.end_job(now.0);
                    self.meter.look(now.0, device);
                }
            }
        };
        if self.meter.wants_look(now.0) {
            self.look = now;
        }
        if self.look.max(self.worked) <= now {
            self.look = now + Nanos(self.meter.look(now.0, &mut self.events.on(world, index)));
        }
        next.min(self.look.max(self.worked))
    }

    /// Its next kernel has passed any trial while the program warmed up.
    fn blocks(&self, world: &World) -> Option<Blocks> {
        let grid = world.streams[self.index].narrowed.first()?.instructions[self.position.0].grid()?;
        (!grid.cooperative).then_some(Blocks { print: self.position.0 as u64, may_wait: false })
    }

    fn begin(&mut self, size: Ratio, world: &mut World) {
        if std::mem::replace(&mut self.size, size) != size {
            self.warm_up(world);
        }
        self.meter.begin_job(world.now.0, &mut self.events.on(world, self.index));
        (self.position, self.is_abandoned, self.worked) = ((0, 0), self.has_failed, world.now);
        self.progress.start_over();
        self.work_from(world.now);
    }

    /// The host turns to its next launch `at` that time.
    fn work_from(&mut self, at: Nanos) {
        let next = self.steps.get(self.position.0).filter(|_| !self.is_graph);
        self.owes_wait = next.is_some_and(|step| step.sync.is_some());
        self.activity =
            Activity::Working(at + next.map_or(Nanos::ZERO, |step| step.sync.unwrap_or(step.gap)));
    }

    fn call(&mut self, world: &mut World) {
        let (now, (op, made)) = (world.now, self.position);
        let device = &mut self.events.on(world, self.index);
        let Some(&step) = self.steps.get(op).filter(|_| !self.is_abandoned && !self.owes_wait) else {
            self.meter.begin_wait();
            let end = device.record(Stream::default(), false);
            return self.activity = end.map_or(Activity::Idle, |end| Activity::Waiting(now, end));
        };
        match if self.is_graph { Some(Kind::Graph) } else { step.kind } {
            Some(kind) => self.activity = Activity::Held(self.meter.request(launch(op, kind), now.0, device)),
            None => {
                let free =
                    self.enqueue(if step.gap > PAUSE { 1 } else { step.repeat - made }, Route::Whole, world);
                self.work_from(free);
            }
        }
    }

    fn launch(&mut self, mut request: Request, world: &mut World) {
        let (now, (op, made)) = (world.now, self.position);
        let Step { gap, call, repeat, .. } = self.steps[op];
        self.worked = match () {
            () if self.is_abandoned => now,
            () if self.is_graph => {
                (0..self.steps.len())
                    .for_each(|op| _ = self.enqueue(self.steps[op].repeat, Route::Whole, world));
                now
            }
            () => {
                let more = self.meter.repeat(&mut request, (repeat - made - 1).into(), (gap + call).0, now.0);
                self.enqueue(1 + more as u32, request.route(), world)
            }
        };
        self.meter.launched(request, !self.is_abandoned, now.0, &mut self.events.on(world, self.index));
        self.work_from(self.worked);
    }

    /// Puts the next `count` launches on the stream, and returns when the host is through with them.
    fn enqueue(&mut self, count: u32, route: Route, world: &mut World) -> Nanos {
        let (now, (op, made)) = (world.now, self.position);
        let (step, stream) = (self.steps[op], &mut world.streams[self.index]);
        self.position = if made + count == step.repeat { (op + 1, 0) } else { (op, made + count) };
        if (step.launches || self.is_graph) && !matches!(stream.state, State::Dead) {
            let narrowed = SHARES.iter().position(|&percent| route == Route::Narrowed(percent));
            let instruction = &narrowed.map_or(&stream.program, |it| &stream.narrowed[it]).instructions[op];
            stream.orders.push_back(Order {
                instruction: op,
                repeat: count,
                blocks: instruction.grid().map_or(0, |grid| grid.blocks),
                factor: Order::factor(self.size, self.slowdown),
                issue: instruction.issue,
                from: if self.is_graph { now } else { now - step.gap },
                syncs: self.is_graph && instruction.sync.is_some(),
                ends: None,
                fails: false,
                narrowed: narrowed.map(|it| it as u8),
            });
            if matches!(stream.state, State::Idle) {
                world.line_up(self.index);
                world.review_turns();
            }
        }
        now + step.call + (step.gap + step.call) * u64::from(count - 1)
    }
}

fn launch(op: usize, kind: Kind) -> Launch {
    Launch { stream: Stream::default(), key: Key::graph(op as u64), kind }
}
