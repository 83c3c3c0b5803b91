//! A tenant's workload, compiled for the SMs that it runs on.

use cotenant_core::{Action, Bytes, Demand, Kernel, Math, Nanos, Op, PieceRun, Ratio, SmCount, Workload};
use cotenant_scenario::Profile;

use crate::cost::BlockCost;
use crate::engine::{SmSet, Work};
use crate::grid::Grid;
use crate::physics::{Reach, micros, nanos};
use crate::power::Draw;
use crate::stopwatch::{Lane, Stopwatch};
use crate::{tiles, traced};

/// What a stream does for one operation.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly all are kernels, and the engine reads them in place")]
pub(crate) enum Task {
    Kernel(Grid),
    Copy {
        to_host: bool,
    },
    /// Waits for the part of a host gap that earlier work does not hide.
    Pause,
}

/// One operation, with its times alone at the full clock.
#[derive(Clone, Debug)]
pub(crate) struct Instruction {
    pub task: Task,
    pub solo: Nanos,
    /// From its end to the start of the stream's next one.
    pub gap: Nanos,
    /// The part of such a gap that the card spends between any two launches of its kind.
    pub turnaround: Nanos,
    /// The host's time from issuing the one before to having issued this one.
    pub issue: Nanos,
    /// See [`Op::sync`]. `issue` then counts from the end of the wait.
    pub sync: Option<Nanos>,
    /// See [`Op::hidden_gap`].
    pub hidden: Nanos,
    /// How much longer than `solo` it takes at the clock that its job sustains.
    pub throttled: Nanos,
    /// The part of `issue` that is a call by the thread which launches for all of the process.
    pub call: Nanos,
    pub repeat: u32,
    /// Whether `solo` is given rather than worked out, so that no company can make it shorter.
    pub timed: bool,
    /// The SMs that it runs on when alone.
    pub visits: SmSet,
}

impl Instruction {
    /// What a meter would learn that a launch takes.
    pub fn learned(&self, size: Ratio) -> Nanos {
        (self.solo + self.throttled) * size + self.gap
    }

    pub fn grid(&self) -> Option<&Grid> {
        match &self.task {
            Task::Kernel(grid) => Some(grid),
            Task::Copy { .. } | Task::Pause => None,
        }
    }
}

/// An instruction for each operation of a workload.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    pub lane: Lane,
    pub instructions: Vec<Instruction>,
}

impl Program {
    /// Compiles `work`, whose kernels must be able to launch on `lane`.
    pub fn compile(work: &Workload, fits: &traced::Fits, lane: Lane, watch: &mut Stopwatch) -> Self {
        let profile = watch.profile.clone();
        let reading = traced::Reading::new(work, fits, &profile, watch, lane);
        // A trace's gaps hold its launch calls, and a graph makes none.
        let call =
            if work.ops.iter().any(is_traced) { Nanos::ZERO } else { micros(*watch.profile.launch.call_us) };
        let mut instructions: Vec<_> =
            work.ops.iter().enumerate().map(|op| instruction(op, lane, call, &reading, watch)).collect();
        if work.ops.iter().any(is_traced) {
            instructions[0].issue += reading.graph_launch(work);
        }
        Self { lane, instructions }
    }

    pub fn grids(&self) -> impl Iterator<Item = &Grid> {
        self.instructions.iter().filter_map(Instruction::grid)
    }

    pub fn loads_memory(&self) -> bool {
        self.grids().flat_map(Grid::costs).any(BlockCost::uses_memory)
    }

    pub fn uses_tensor_cores(&self) -> bool {
        self.grids().flat_map(Grid::costs).any(|cost| cost.pipe_reach == Reach::Tensor)
    }

    /// The most that one of its SMs can draw at the full clock.
    pub fn most_watts_per_sm(&self) -> f64 {
        let costs = self.grids().flat_map(Grid::costs);
        costs.map(|cost| cost.energy / cost.pipe.max(cost.port).max(1e-9)).fold(0.0, f64::max)
    }

    /// What each launch of each operation adds to a job that runs alone, over and over: the host's
    /// gaps count where the card waits for them, and the clock is the one that such a load sustains.
    /// Each instruction notes what that clock costs it.
    pub fn warm_up(&mut self, watch: &mut Stopwatch) -> Vec<Nanos> {
        let (clock, times) = self.sustained(watch);
        for each in self.instructions.iter_mut().filter(|_| clock < 1.0) {
            let slowed = each.grid().map(|grid| watch.time_under(grid, self.lane, clock, 0.0));
            each.throttled = slowed.unwrap_or_default() - each.solo;
        }
        times
    }

    /// The clock that its load sustains, and the launch times at it.
    pub fn sustained(&self, watch: &mut Stopwatch) -> (f64, Vec<Nanos>) {
        let mut work = Work::default();
        for (instruction, grid) in self.instructions.iter().filter_map(|each| Some((each, each.grid()?))) {
            let blocks = f64::from(grid.blocks) * f64::from(instruction.repeat);
            work.energy += blocks * grid.energy();
            work.load += blocks * grid.load();
        }
        let (mut clock, mut times) = (1.0, self.launch_times_at(watch, 1.0));
        for _ in 0..2 {
            let job = self.job_time(&times);
            let sustained = Draw::of(&watch.profile, &watch.physics, work, job, clock).clock(&watch.profile);
            if sustained != clock {
                (clock, times) = (sustained, self.launch_times_at(watch, sustained));
            }
        }
        (clock, times)
    }

    pub fn job_time(&self, launch_times: &[Nanos]) -> Nanos {
        launch_times.iter().zip(&self.instructions).map(|(&time, each)| time * u64::from(each.repeat)).sum()
    }

    pub fn launch_times_at(&self, watch: &mut Stopwatch, clock: f64) -> Vec<Nanos> {
        // The card's time is counted from the first launch, so the first call is no part of it.
        let (mut issued, mut done) =
            (Nanos::ZERO, self.instructions.first().map_or(Nanos::ZERO, |first| first.call));
        let launch = &watch.profile.launch;
        let there_and_back = micros(*launch.round_trip_us) - micros(*launch.call_us);
        let time = |instruction: &Instruction| {
            if let Some(before) = instruction.sync {
                issued = (issued + before).max(done + there_and_back);
            }
            let slowed = instruction
                .grid()
                .filter(|_| clock < 1.0)
                .map(|grid| watch.time_under(grid, self.lane, clock, 0.0));
            let (period, repeat) =
                (slowed.unwrap_or(instruction.solo) + instruction.gap, u64::from(instruction.repeat.max(1)));
            let (before, first_start) = (done, done.max(issued + instruction.issue));
            issued += instruction.issue * repeat;
            done = (first_start + period * repeat).max(issued + period);
            Nanos((done - before).0.div_ceil(repeat))
        };
        self.instructions.iter().map(time).collect()
    }

    /// The blocks and the traffic of one launch of an operation.
    pub fn size_of(&self, index: usize, op: &Op, sm_rate: f64) -> PieceRun {
        let grid = self.instructions[index].grid();
        let blocks = grid.map_or(0, |grid| u64::from(grid.blocks));
        let traffic = match &op.action {
            Action::Kernel(Kernel {
                demand: Demand::Counted { bytes, .. } | Demand::Traced { bytes, .. },
                ..
            }) => *bytes,
            Action::Kernel(Kernel { demand: Demand::Tiles { tile, tiles, .. }, cluster, .. }) => {
                *tile * u64::from(*tiles) * (blocks / u64::from(*cluster).max(1))
            }
            _ => Bytes(grid.map_or(0.0, |grid| grid.cost.load * sm_rate * blocks as f64) as u64),
        };
        PieceRun { blocks, traffic, ..PieceRun::timed(1, Nanos::ZERO) }
    }
}

fn is_traced(op: &Op) -> bool {
    matches!(op.action, Action::Kernel(Kernel { demand: Demand::Traced { .. }, .. }))
}

fn instruction(
    (index, op): (usize, &Op),
    lane: Lane,
    call: Nanos,
    reading: &traced::Reading,
    watch: &mut Stopwatch,
) -> Instruction {
    let profile = watch.profile.clone();
    let (grid, gap, call) = match op.action {
        Action::Kernel(ref kernel) => match reading.grid(index, watch, lane) {
            Some((grid, gap)) => (grid, gap, call),
            None => {
                let grid = synthetic(kernel, watch, lane);
                let ramp = if grid.cost.port_reach == Reach::Copy && grid.cost.uses_memory() {
                    nanos(*profile.constants.kernel_ramp_ns)
                } else {
                    Nanos::ZERO
                };
                (grid, micros(*profile.launch.gap_us) + ramp, call)
            }
        },
        Action::Wave { solo, memory } => {
            let (grid, gap) = wave(solo, memory, watch, lane);
            (grid, gap, call.min(solo))
        }
        Action::Copy { bytes, to_host, traced_gb_s } => {
            let bytes = reading.adapter.pinned_bytes(bytes, to_host, traced_gb_s);
            let (task, solo, call) = match op.is_pause() {
                true => (Task::Pause, Nanos::ZERO, Nanos::ZERO),
                false => (Task::Copy { to_host }, copy_time(&profile, bytes, to_host), call),
            };
            let issue = op.host_gap + call;
            return Instruction {
                task,
                solo,
                gap: Nanos::ZERO,
                turnaround: Nanos::ZERO,
                issue,
                sync: op.sync,
                hidden: Nanos::ZERO,
                throttled: Nanos::ZERO,
                call,
                repeat: op.repeat,
                timed: false,
                visits: SmSet::EMPTY,
            };
        }
    };
    let solo = watch.time(&grid, lane);
    let (task, issue) = (Task::Kernel(grid), op.host_gap + call);
    Instruction {
        task,
        solo,
        gap,
        turnaround: if is_traced(op) {
            nanos(*profile.constants.traced_gap_ns)
        } else {
            micros(*profile.launch.gap_us)
        },
        issue,
        sync: op.sync,
        hidden: Nanos::ZERO,
        throttled: Nanos::ZERO,
        call,
        repeat: op.repeat,
        timed: matches!(op.action, Action::Wave { .. }),
        visits: watch.visited(),
    }
}

fn synthetic(kernel: &Kernel, watch: &Stopwatch, lane: Lane) -> Grid {
    let (profile, physics, blocks) = (&*watch.profile, &*watch.physics, f64::from(kernel.blocks));
    let reused = match kernel.demand {
        Demand::Counted { bytes, working_set: Some(set), .. } if set < bytes => Some(set.0 as f64),
        _ => None,
    };
    let cost = match kernel.demand {
        Demand::Counted { flops, math, bytes, .. } => {
            let hits = reused.map_or(0.0, |set| physics.l2_hits(set));
            let cost = BlockCost::counted(
                profile,
                physics,
                flops.max(0.0) / blocks,
                math,
                bytes.0 as f64 / blocks,
                hits,
            );
            // The bandwidth curve has what GPCs do to misses.
            let crowding = if hits > 0.0 { 1.0 + hits * (watch.crowding(lane) - 1.0) } else { 1.0 };
            BlockCost { port: cost.port * crowding, ..cost }
        }
        Demand::Tiles { sharing, tile, tiles, reuse } => {
            tiles::cost(profile, physics, kernel, sharing, (tile, tiles, reuse))
        }
        Demand::Traced { .. } => unreachable!("traced kernels have a reading of their own"),
    };
    Grid { working_set: reused.unwrap_or(0.0), ..Grid::new(profile, physics, kernel, cost, lane.sms) }
}

/// The launch and the gap that together take `solo` on the whole card.
fn wave(solo: Nanos, memory: Ratio, watch: &mut Stopwatch, lane: Lane) -> (Grid, Nanos) {
    let (profile, physics) = (watch.profile.clone(), watch.physics.clone());
    let nothing = Demand::Counted { flops: 0.0, math: Math::Fp32, bytes: Bytes::ZERO, working_set: None };
    let mut kernel = Kernel::wave(SmCount(physics.sms), *profile.limits.threads, nothing);
    kernel.blocks = kernel.blocks.min(physics.sms * profile.occupancy(&kernel));
    let time = solo - micros(*profile.launch.gap_us).min(solo / 4);
    let on = |sms| Grid::wave(&profile, &physics, &kernel, time, memory, sms);
    (on(lane.sms), solo - watch.time(&on(physics.sms), watch.whole_card()))
}

pub(crate) fn copy_time(profile: &Profile, bytes: Bytes, to_host: bool) -> Nanos {
    let link = &profile.host_link;
    let rate = if to_host { *link.to_host_gb_s } else { *link.to_card_gb_s };
    micros(*link.latency_us) + nanos(bytes.0 as f64 / rate)
}
