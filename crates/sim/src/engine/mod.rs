//! One process's view of the SMs: the hardware queue, the blocks that are resident and when they end.
//!
//! The engine has a clock of its own, which stands still while the process is switched out.

mod bank;
mod cache;
mod clusters;
mod memory;
mod placement;
mod rates;
mod sharing;
mod skipping;
mod sm_set;

use std::sync::Arc;

use cotenant_core::Nanos;
use cotenant_scenario::Profile;

use self::bank::{Bank, Cohort, Room};
use self::memory::Memory;
pub(crate) use self::memory::{Offer, stretch_under};
pub(crate) use self::sm_set::SmSet;
use crate::agenda::Agenda;
use crate::cost::BlockCost;
use crate::grid::Grid;
use crate::physics::{Physics, float, nanos};

/// How the SMs are arranged for a run.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// The first SM of each partition, and of what follows it.
    pub borders: SmSet,
    /// The SMs of each GPC.
    pub gpcs: Arc<[SmSet]>,
    /// Whether like SMs move as one and steady waves are skipped. It changes the cost, not the result.
    pub shortcuts: bool,
}

/// A stream's kernel on the card. A stream has one at most.
#[derive(Clone, Debug, Default)]
struct Launch {
    grid: Grid,
    unplaced: u32,
    resident: u32,
    /// The blocks that are still to start their sequel.
    sequels: u32,
    priority: u32,
    /// The SMs that it may use.
    lane: SmSet,
    /// Those of them on which no other launch is ahead of it in the queue.
    first_in_line: SmSet,
    /// The SMs that the stream's blocks have run on.
    visited: SmSet,
    /// Whether it had a whole wave still to place at `judged`, before any of the blocks that ended then.
    before_last_wave: bool,
    judged: Nanos,
    /// While waves are skipped: the blocks that end in each nanosecond, and in one batch everywhere.
    flow: f64,
    batches: u32,
}

impl Launch {
    #[inline]
    fn cost(&self, in_sequel: bool) -> &BlockCost {
        self.grid.sequel.as_ref().filter(|_| in_sequel).unwrap_or(&self.grid.cost)
    }

    /// Decides which blocks of a cohort end next.
    #[inline]
    fn choose_batch(&self, cohort: &mut Cohort) {
        cohort.batch = if cohort.in_sequel {
            cohort.blocks.min(self.grid.exit.sequel_batch)
        } else {
            self.batch_of(cohort.blocks)
        };
        cohort.work = f64::from(cohort.batch);
        if cohort.straggling > 0.0 {
            (cohort.batch, cohort.work) = (cohort.blocks, std::mem::take(&mut cohort.straggling));
        } else if self.grid.exit.straggle > 0.0 && self.unplaced == 0 && cohort.blocks > 1 {
            let stragglers = cohort.blocks.div_ceil(8);
            cohort.straggling = f64::from(stragglers) * self.grid.exit.straggle;
            (cohort.batch, cohort.work) =
                (cohort.blocks - stragglers, f64::from(cohort.blocks) - cohort.straggling);
        }
    }

    #[inline]
    fn batch_of(&self, blocks: u32) -> u32 {
        if blocks >= self.grid.exit.batch.saturating_add(self.grid.exit.last_batch) {
            self.grid.exit.batch
        } else {
            blocks
        }
    }
}

/// Work, in the units of [`BlockCost`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    pub energy: f64,
    pub load: f64,
}

#[derive(Clone, Debug)]
pub(crate) struct Engine {
    physics: Arc<Physics>,
    gpcs: Arc<[SmSet]>,
    shortcuts: bool,
    now: Nanos,
    /// The share of the full clock that the power cap allows, and the one that the SMs have.
    allowed_clock: f64,
    clock: f64,
    memory: Memory,
    /// Sums over time: of memory's stretch, and of what the clock is short of the full one.
    stretch_time: f64,
    clock_loss: f64,

    banks: Vec<Bank>,
    ends: Agenda<u64>,
    borders: SmSet,
    /// Banks that may have room, have blocks, use memory, use tensor cores, and whose rates are out of date.
    open: SmSet,
    busy: SmSet,
    loaded: SmSet,
    tensor: SmSet,
    touched: SmSet,

    launches: Vec<Launch>,
    active: u32,
    /// Streams with blocks to place, by priority and then by arrival.
    queue: Vec<u32>,
    /// Streams whose kernels have just ended.
    finished: Vec<u32>,
    /// A stream whose blocks have just left the SMs, in truth one SM after another.
    drifter: Option<u32>,
    /// Work that has been launched and not yet metered.
    unmetered: Work,
    /// Scratch for placement: banks and their room, or SMs and theirs.
    rooms: Vec<(u32, u32)>,
}

impl Engine {
    pub fn new(profile: &Profile, physics: Arc<Physics>, layout: &Layout) -> Self {
        let sms = physics.sms;
        let borders = if layout.shortcuts { layout.borders | SmSet::of(0..1) } else { !SmSet::EMPTY }
            & SmSet::of(0..sms);
        let mut banks = vec![Bank::default(); sms as usize];
        let firsts: Vec<usize> = borders.iter().chain([sms as usize]).collect();
        for (index, pair) in firsts.windows(2).enumerate() {
            let (sms, previous) = ((pair[1] - pair[0]) as u32, firsts[index.saturating_sub(1)] as u32);
            let zone = layout.borders.iter().filter(|&border| 0 < border && border <= pair[0]).count() as u32;
            let room = Room::of_empty_sm(profile);
            banks[pair[0]] =
                Bank { sms, previous, zone, room, port_delay: 1.0, cohorts: Vec::new(), end: Nanos::MAX };
        }
        Self {
            physics,
            gpcs: layout.gpcs.clone(),
            shortcuts: layout.shortcuts,
            now: Nanos::ZERO,
            allowed_clock: 1.0,
            clock: 1.0,
            memory: Memory::new(layout, sms),
            stretch_time: 0.0,
            clock_loss: 0.0,
            ends: Agenda::new(banks.len()),
            banks,
            borders,
            open: borders,
            busy: SmSet::EMPTY,
            loaded: SmSet::EMPTY,
            tensor: SmSet::EMPTY,
            touched: SmSet::EMPTY,
            launches: Vec::new(),
            active: 0,
            queue: Vec::new(),
            finished: Vec::new(),
            drifter: None,
            unmetered: Work::default(),
            rooms: Vec::new(),
        }
    }

    /// Adds a stream and returns its number.
    pub fn add_stream(&mut self, lane: SmSet, priority: u32) -> u32 {
        self.launches.push(Launch { lane, priority, ..Launch::default() });
        self.launches.len() as u32 - 1
    }

    /// Moves an idle stream to other SMs and forgets where it has run.
    pub fn reseat(&mut self, stream: u32, lane: SmSet) {
        self.launches[stream as usize] = Launch { lane, ..Launch::default() };
    }

    pub fn is_idle(&self) -> bool {
        self.active == 0
    }

    pub fn visited(&self, stream: u32) -> SmSet {
        self.launches[stream as usize].visited
    }

    /// The stretch of memory summed over the engine's time; the difference of two readings gives its mean.
    pub fn stretch_time(&self) -> f64 {
        self.stretch_time
    }

    /// The time that a lowered clock has cost, summed likewise.
    pub fn clock_loss(&self) -> f64 {
        self.clock_loss
    }

    pub fn set_clock(&mut self, clock: f64) {
        self.allowed_clock = clock;
        self.touched |= self.busy;
    }

    pub fn set_outside_load(&mut self, load: f64) {
        self.memory.outside_load = load;
    }

    /// Puts so many blocks of `grid`, each with `factor` times its work, in the hardware queue for an idle stream.
    #[inline]
    pub fn start(&mut self, stream: u32, grid: &Grid, blocks: u32, factor: f64) {
        if self.active == 0 {
            self.now = Nanos::ZERO;
        }
        self.active += 1;
        let launch = &mut self.launches[stream as usize];
        launch.grid = *grid;
        launch.grid.resize(blocks, factor);
        if grid.working_set > 0.0 {
            self.displace(stream);
        }
        let launch = &mut self.launches[stream as usize];
        (launch.unplaced, launch.sequels, launch.judged) =
            (blocks, blocks.saturating_sub(grid.early), Nanos::ZERO);
        self.unmetered.energy += f64::from(blocks) * launch.grid.energy();
        self.unmetered.load += f64::from(blocks) * launch.grid.load();
        let priority = launch.priority;
        let behind = self.queue.iter().rposition(|&other| self.launches[other as usize].priority >= priority);
        self.queue.insert(behind.map_or(0, |position| position + 1), stream);
        self.place();
    }

    /// Takes a stream's kernel off the card, as the driver does when its program dies.
    pub fn abort(&mut self, stream: u32) {
        let launch = &mut self.launches[stream as usize];
        for first in self.busy.iter() {
            let bank = &mut self.banks[first];
            for cohort in bank.cohorts.extract_if(.., |cohort| cohort.stream == stream) {
                bank.room.give_back(&launch.grid.footprint, cohort.blocks);
                self.touched.set(first, true);
                self.open.set(first, true);
            }
        }
        self.unmetered.energy -= f64::from(launch.unplaced) * launch.grid.energy();
        self.unmetered.load -= f64::from(launch.unplaced) * launch.grid.load();
        (launch.unplaced, launch.resident) = (0, 0);
        self.active -= 1;
        self.queue.retain(|&other| other != stream);
        self.place();
        self.settle();
    }

    /// Runs for `span`, or until some kernel ends, and returns the time that passed.
    #[inline]
    pub fn run(&mut self, span: Nanos) -> Nanos {
        let (start, limit) = (self.now, self.now + span);
        while self.finished.is_empty() {
            self.settle();
            let next = self.ends.next().min(limit);
            self.stretch_time += self.memory.stretch * float(next - self.now);
            self.clock_loss += (1.0 - self.clock) * float(next - self.now);
            self.now = next;
            if self.ends.due(next).is_none() {
                return span;
            }
            while let Some(first) = self.ends.due(next) {
                self.end_batches(first);
            }
            if self.touched.is_empty() {
                self.skip_waves(limit);
            } else if !self.queue.is_empty() {
                self.place();
            }
            self.drifter = None;
        }
        if self.active == 0 {
            self.settle();
        }
        self.now - start
    }

    /// A stream whose kernel has just ended.
    #[inline]
    pub fn take_finished(&mut self) -> Option<u32> {
        if self.finished.len() > 1 {
            self.finished.sort_unstable_by(|a, b| b.cmp(a));
        }
        self.finished.pop()
    }

    /// Ends the batches of a bank that are due now.
    #[inline]
    fn end_batches(&mut self, first: usize) {
        let mut index = 0;
        while let Some(offset) =
            self.banks[first].cohorts[index..].iter().position(|c| c.end <= self.now && c.batch > 0)
        {
            index += offset;
            self.end_batch(first, index);
        }
        let bank = &mut self.banks[first];
        let steady = !self.touched.contains(first);
        bank.end = if steady {
            bank.cohorts.iter().fold(Nanos::MAX, |end, cohort| end.min(cohort.end))
        } else {
            Nanos::MAX
        };
        self.ends.set(first, bank.end);
    }

    #[inline]
    fn end_batch(&mut self, first: usize, index: usize) {
        let bank = &mut self.banks[first];
        let youngest = index + 1 == bank.cohorts.len();
        let cohort = &mut bank.cohorts[index];
        let (stream, ended) = (cohort.stream, cohort.batch);
        let launch = &mut self.launches[stream as usize];
        if launch.grid.sequel.is_some() && !cohort.in_sequel && launch.sequels >= cohort.blocks {
            let sms = bank.sms.min(launch.sequels / cohort.blocks);
            launch.sequels -= sms * cohort.blocks;
            if sms < bank.sms {
                self.split(first, sms);
            }
            let cohort = &mut self.banks[first].cohorts[index];
            (cohort.in_sequel, cohort.batch) = (true, 0);
            return self.touched.set(first, true);
        }
        // Before its last wave, a launch that is first in line gets back the very room that it frees.
        if launch.judged != self.now {
            (launch.judged, launch.before_last_wave) = (self.now, launch.unplaced > launch.resident);
        }
        let refills = launch.before_last_wave && launch.first_in_line.contains(first);
        if refills
            && self.shortcuts
            && youngest
            && launch.repeats(cohort)
            && launch.unplaced > ended * bank.sms
        {
            launch.unplaced -= ended * bank.sms;
            cohort.end += period(cohort);
            return;
        }
        (cohort.blocks, cohort.batch) = (cohort.blocks - ended, 0);
        if cohort.blocks == 0 {
            bank.cohorts.remove(index);
        }
        bank.room.give_back(&launch.grid.footprint, ended);
        launch.resident -= ended * bank.sms;
        if launch.grid.exit.drifts {
            self.drifter = Some(stream);
        }
        self.open.set(first, true);
        self.touched.set(first, true);
        if refills && launch.grid.cluster > 1 {
            self.admit(stream, first, ended);
        } else if launch.resident == 0 && launch.unplaced == 0 {
            self.active -= 1;
            self.finished.push(stream);
        }
    }

    /// The work done since the last call.
    pub fn meter(&mut self) -> Work {
        self.settle();
        let mut left = Work::default();
        for launch in self.queue.iter().map(|&stream| &self.launches[stream as usize]) {
            left.energy += f64::from(launch.unplaced) * launch.grid.energy();
            left.load += f64::from(launch.unplaced) * launch.grid.load();
        }
        for bank in self.busy.iter().map(|first| &self.banks[first]) {
            for cohort in &bank.cohorts {
                let launch = &self.launches[cohort.stream as usize];
                let done = f64::from(cohort.batch) * (1.0 - (cohort.end - self.now).0 as f64 / cohort.span);
                let (cost, sms) = (launch.cost(cohort.in_sequel), f64::from(bank.sms));
                let to_come = if cohort.in_sequel { 0.0 } else { launch.grid.energy() - cost.energy };
                left.energy +=
                    sms * (f64::from(cohort.blocks) * (cost.energy + to_come) - done * cost.energy);
                let to_come = if cohort.in_sequel { 0.0 } else { launch.grid.load() - cost.load };
                left.load += sms * (f64::from(cohort.blocks) * (cost.load + to_come) - done * cost.load);
            }
        }
        let launched = std::mem::replace(&mut self.unmetered, left);
        Work { energy: (launched.energy - left.energy).max(0.0), load: (launched.load - left.load).max(0.0) }
    }
}

/// The whole nanoseconds from one batch's end to the next one's, while nothing changes.
#[inline]
fn period(cohort: &Cohort) -> Nanos {
    nanos(cohort.span)
}
