//! When a foreground that is alone has its launches only added up.
//!
//! A program that the card keeps up with is bound by its host, and pays for every instruction of the gate. Its work
//! ends when its wait for the card does, so the short kernels between two waits need no clock and no lock.
//! Their estimates still reach the backlog, so a stretch that turns out to be heavy is seen to the end.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::MICROSECOND;
use crate::backlog::Stream;
use crate::costs::Key;
use crate::driver::{Handle, Shape};

/// A wait that is over this soon found little work in flight.
const BRIEF_WAIT: u64 = 250 * MICROSECOND;
/// So many of those in a row show the program's habit.
const HABIT: u32 = 8;
/// One stretch between waits in so many is still metered, to keep the launches' costs up to date. It is prime,
/// so as not to fall in step with a job's waits.
const METERED_ONCE_IN: u32 = 17;
const SLOTS: usize = 1024;
/// The bits of a slot that hold a cost; the others are those of its key.
const COST: u64 = (1 << 20) - 1;

/// What launches use without the lock. Threads that race may lose a cost, which the next mark makes up for.
pub struct Tally {
    /// The estimates of all skimmed launches so far, and how far that may rise.
    work: AtomicU64,
    limit: AtomicU64,
    stream: AtomicUsize,
    previous: AtomicUsize,
    /// The launches that may be skimmed.
    slots: [AtomicU64; SLOTS],
}

impl Tally {
    pub fn new() -> Self {
        Self {
            work: AtomicU64::new(0),
            limit: AtomicU64::new(0),
            stream: AtomicUsize::new(0),
            previous: AtomicUsize::new(0),
            slots: [const { AtomicU64::new(0) }; SLOTS],
        }
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.work.load(Relaxed) < self.limit.load(Relaxed)
    }

    /// Adds a launch if it is known to be short; says whether it did.
    #[inline(always)]
    pub fn add(&self, stream: Handle, function: Handle, shape: &Shape) -> bool {
        let key = Key::kernel(function, shape, self.previous.load(Relaxed));
        let cost = self.slot(key).load(Relaxed) ^ (key.bits() & !COST);
        let adds = (1..=COST).contains(&cost) && stream == self.stream.load(Relaxed);
        if adds {
            self.work.store(self.work.load(Relaxed) + cost, Relaxed);
            self.previous.store(function, Relaxed);
        }
        adds
    }

    pub fn allow(&self, key: Key, cost: u64) {
        self.slot(key).store((key.bits() & !COST) | cost.min(COST), Relaxed);
    }

    pub fn forbid(&self, key: Key) {
        self.slot(key).store(0, Relaxed);
    }

    #[inline(always)]
    fn slot(&self, key: Key) -> &AtomicU64 {
        &self.slots[key.bits() as usize % SLOTS]
    }
}

/// Launches that only the tally has seen.
#[derive(Debug, PartialEq, Eq)]
pub struct Skimmed {
    pub stream: Stream,
    /// The kernel of the last.
    pub function: Handle,
    pub work: u64,
    /// None was made before this.
    pub since: u64,
}

#[derive(Debug, Default)]
pub struct Skimming {
    brief_waits: u32,
    stretches: u32,
    is_on: bool,
    /// The one that was last skimmed.
    stream: Option<Stream>,
    /// The tally's work when the gate last looked, and the time.
    seen: (u64, u64),
}

impl Skimming {
    /// Whether the program's habit allows the present stretch to be skimmed.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.brief_waits >= HABIT && !self.stretches.is_multiple_of(METERED_ONCE_IN)
    }

    /// Lets up to `room` of work follow the kernel `function` on `stream`.
    pub fn start(&mut self, tally: &Tally, stream: Stream, function: Handle, room: u64, now: u64) {
        (self.is_on, self.stream, self.seen.1) = (true, Some(stream), now);
        tally.stream.store(stream.handle, Relaxed);
        tally.previous.store(function, Relaxed);
        tally.limit.store(self.seen.0 + room, Relaxed);
    }

    /// What has been skimmed since the last look.
    #[inline]
    pub fn collect(&mut self, tally: &Tally, now: u64) -> Option<Skimmed> {
        let total = tally.work.load(Relaxed);
        let (before, since) = std::mem::replace(&mut self.seen, (total, now));
        let stream = self.stream.filter(|_| total > before)?;
        Some(Skimmed { stream, function: tally.previous.load(Relaxed), work: total - before, since })
    }

    /// Says whether it was skimming.
    pub fn stop(&mut self, tally: &Tally) -> bool {
        tally.limit.store(0, Relaxed);
        std::mem::take(&mut self.is_on)
    }

    /// The program has waited for the card for so long. A second wait can end the habit, but does not add to it.
    pub fn waited(&mut self, time: u64, follows_launches: bool) {
        let count = self.brief_waits.saturating_add(follows_launches.into());
        self.brief_waits = if time <= BRIEF_WAIT { count } else { 0 };
        self.stretches = self.stretches.wrapping_add(follows_launches.into());
    }

    /// The program has left the card without waiting for it.
    pub fn break_habit(&mut self) {
        self.brief_waits = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHAPE: Shape = Shape { grid: [4, 1, 1], block: [32, 1, 1], shared: 0 };

    fn skimmed(waits: &[u64]) -> Vec<bool> {
        let mut skimming = Skimming::default();
        let after = |&micros: &u64| {
            skimming.waited(micros * MICROSECOND, true);
            skimming.is_due()
        };
        waits.iter().map(after).collect()
    }

    #[test]
    fn a_habit_of_brief_waits_is_skimmed_but_for_samples() {
        let metered: Vec<_> = (1..).zip(skimmed(&[40; 40])).filter(|it| !it.1).map(|it| it.0).collect();
        assert_eq!(metered, [1, 2, 3, 4, 5, 6, 7, 17, 34]);
    }

    #[test]
    fn one_long_wait_ends_it() {
        let waits = [&[40; 9][..], &[3000], &[40; 7]].concat();
        assert_eq!(skimmed(&waits)[8..], [&[true][..], &[false; 8]].concat());
    }

    #[test]
    fn the_stretch_before_a_long_wait_in_every_job_is_sampled_too() {
        let stretches = skimmed(&[&[40; 10][..], &[3000]].concat().repeat(17));
        assert_eq!(stretches.iter().skip(9).step_by(11).filter(|&&it| !it).count(), 1);
    }

    #[test]
    fn a_long_wait_behind_a_brief_one_ends_it_too() {
        let mut skimming = Skimming { brief_waits: HABIT, stretches: 1, ..Skimming::default() };
        assert!(skimming.is_due());
        skimming.waited(3000 * MICROSECOND, false);
        assert!(!skimming.is_due());
    }

    #[test]
    fn only_known_launches_on_one_stream_are_added_up_and_only_so_far() {
        let (tally, mut skimming, key) = (Tally::new(), Skimming::default(), Key::kernel(7, &SHAPE, 7));
        tally.allow(key, 600);
        let stream = Stream::numbered(1);
        skimming.start(&tally, stream, 7, 1000, 50);
        assert!(!tally.add(2, 7, &SHAPE) && !tally.add(1, 8, &SHAPE));
        assert!(tally.add(1, 7, &SHAPE) && tally.is_open() && tally.add(1, 7, &SHAPE) && !tally.is_open());
        assert_eq!(
            skimming.collect(&tally, 90),
            Some(Skimmed { stream, function: 7, work: 1200, since: 50 })
        );
        tally.forbid(key);
        assert!(!tally.add(1, 7, &SHAPE) && skimming.collect(&tally, 95).is_none());
    }
}
