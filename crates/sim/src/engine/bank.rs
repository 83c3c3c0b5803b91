//! Neighbouring SMs in the same state, and the blocks on each of them.

use cotenant_core::Nanos;
use cotenant_scenario::Profile;
use cotenant_scenario::profile::Footprint;

use super::sharing::Needs;
use super::{Engine, Launch};
use crate::physics::float;

/// What is free on an SM.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Room {
    blocks: u32,
    warps: u32,
    registers: u32,
    shared_memory: u32,
}

impl Room {
    pub fn of_empty_sm(profile: &Profile) -> Self {
        let limits = &profile.limits;
        let shared_memory = limits.shared_memory.0 as u32;
        Self {
            blocks: *limits.blocks,
            warps: *limits.threads / 32,
            registers: *limits.registers,
            shared_memory,
        }
    }

    /// How many such blocks fit.
    #[inline(always)]
    pub fn holds(&self, block: &Footprint) -> u32 {
        // Only a limit that binds costs a division.
        let within = |count: u32, free: u32, each: u32| {
            if u64::from(count) * u64::from(each) > u64::from(free) { free / each } else { count }
        };
        let count = within(self.blocks >> block.slots_log2, self.warps, block.warps);
        within(within(count, self.registers, block.registers), self.shared_memory, block.shared_memory)
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.blocks == 0 || self.warps == 0 || self.registers == 0
    }

    #[inline(always)]
    pub fn take(&mut self, block: &Footprint, count: u32) {
        self.blocks -= count << block.slots_log2;
        self.warps -= count * block.warps;
        self.registers -= count * block.registers;
        self.shared_memory -= count * block.shared_memory;
    }

    #[inline(always)]
    pub fn give_back(&mut self, block: &Footprint, count: u32) {
        self.blocks += count << block.slots_log2;
        self.warps += count * block.warps;
        self.registers += count * block.registers;
        self.shared_memory += count * block.shared_memory;
    }
}

/// Blocks of one launch that came to an SM one after the other. All of them set the rate at which
/// they get through their work, and the oldest `batch` end next.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cohort {
    pub stream: u32,
    pub blocks: u32,
    /// Zero until the next batch has been timed.
    pub batch: u32,
    /// The work until it ends, in whole blocks, and what is then left of the blocks that straggle.
    pub work: f64,
    pub straggling: f64,
    /// The part of the next batch's work that was done before its youngest blocks came.
    pub head_start: f64,
    /// The share of its blocks that only round it up to the same number on each SM of the bank, and do no work.
    pub padding: f64,
    pub in_sequel: bool,
    pub end: Nanos,
    /// What the whole batch takes at the present rates.
    pub span: f64,
    /// What its share of the execution units allows, where other kernels are on the SM.
    pub least: f64,
    pub needs: Needs,
    /// Whether its share of the SM has changed since it was timed.
    pub stale: bool,
}

impl Cohort {
    /// Gives up the batch under way but keeps its progress, so that blocks which join can end with it.
    #[inline]
    pub fn reopen(&mut self, now: Nanos) {
        let left = self.work * float(self.end - now) / self.span;
        (self.head_start, self.batch) = (f64::from(self.batch) - left, 0);
    }

    fn is_like(&self, other: &Self) -> bool {
        let state = |c: &Self| (c.end, c.stream, c.blocks, c.batch, c.in_sequel, c.work, c.padding);
        state(self) == state(other)
    }
}

/// A run of SMs with equal cohorts, oldest first. It is stored at the position of its first SM.
#[derive(Clone, Debug, Default)]
pub(super) struct Bank {
    pub sms: u32,
    /// The first SM of the bank before it.
    pub previous: u32,
    /// The partition that it lies in, or the stretch of SMs between two.
    pub zone: u32,
    pub room: Room,
    /// How many times as long its traffic takes because its cohorts share the SM's port.
    pub port_delay: f64,
    /// How many times as long as alone its cohorts take, if that is the same for all; zero if they do not contend.
    pub slowdown: Option<f64>,
    pub cohorts: Vec<Cohort>,
    /// The earliest end of a batch.
    pub end: Nanos,
}

impl Engine {
    /// Kernels that contend without pause would in time leave every SM in a state of its own, and each
    /// event would cost a hundred times as much. So past a few banks in a zone, odd blocks are spread over a whole one.
    #[inline]
    pub(super) fn may_split(&self, first: usize) -> bool {
        let runs_here =
            |launch: &&Launch| launch.unplaced + launch.resident > 0 && launch.lane.contains(first);
        self.splits[self.banks[first].zone as usize] < self.spare_banks + self.active as i32
            || self.launches.iter().filter(runs_here).nth(1).is_none()
    }

    /// Makes the SMs of a bank past its first `keep` a bank of their own.
    pub(super) fn split(&mut self, first: usize, keep: u32) {
        let second = first + keep as usize;
        let [old, new] = self.banks.get_disjoint_mut([first, second]).expect("a split leaves two banks");
        (new.sms, new.previous, new.room, new.end) = (old.sms - keep, first as u32, old.room, old.end);
        (new.zone, new.port_delay, new.slowdown) = (old.zone, old.port_delay, old.slowdown);
        new.cohorts.clone_from(&old.cohorts);
        old.sms = keep;
        self.splits[old.zone as usize] += 1;
        let (after, end) = (second + new.sms as usize, new.end);
        if let Some(bank) = self.banks.get_mut(after) {
            bank.previous = second as u32;
        }
        for set in [&mut self.open, &mut self.busy, &mut self.loaded, &mut self.tensor] {
            set.set(second, set.contains(first));
        }
        if self.touched.contains(first) {
            self.touched.insert(second);
        }
        self.ends.set(second, end);
    }

    /// Joins a bank to those on either side that have come to be like it.
    #[inline(always)]
    pub(super) fn merge_around(&mut self, first: usize) {
        let bank = &self.banks[first];
        if bank.sms > 0 {
            let previous = bank.previous as usize;
            let (end, next) = (bank.end, first + bank.sms as usize);
            if self.banks.get(next).is_some_and(|next| next.end == end) {
                self.merge(first, next);
            }
            if self.banks[previous].end == end {
                self.merge(previous, first);
            }
        }
    }

    fn merge(&mut self, first: usize, second: usize) {
        let (Some(a), Some(b)) = (self.banks.get(first), self.banks.get(second)) else { return };
        if self.borders.contains(second) || a.cohorts.len() != b.cohorts.len() {
            return;
        }
        if !a.cohorts.iter().zip(&b.cohorts).all(|(a, b)| a.is_like(b)) {
            return;
        }
        let sms = std::mem::take(&mut self.banks[second].sms);
        self.banks[first].sms += sms;
        self.splits[self.banks[first].zone as usize] -= 1;
        if let Some(bank) = self.banks.get_mut(second + sms as usize) {
            bank.previous = first as u32;
        }
        for set in [&mut self.open, &mut self.busy, &mut self.loaded, &mut self.tensor] {
            set.set(second, false);
        }
        self.ends.set(second, Nanos::MAX);
    }
}
