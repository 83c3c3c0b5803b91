//! Adds up a lone foreground's short kernels with no clock and no lock, for as long as its meter allows that.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use cotenant_meter::Key;

use crate::abi::{Handle, Shape};

const SLOTS: usize = 1024;
/// The total counts launches in so many low bits, and their work above those.
const COUNT_BITS: u32 = 12;
/// With this as the least cost, the count cannot overflow within the 2 ms of work that a meter allows.
const LEAST_COST: u64 = 1_000;
/// The bits of a slot that hold what a launch adds to the total; the others are those of its key.
const AMOUNT: u64 = u32::MAX as u64;

/// Threads that race may miscount launches, which the next event makes up for.
pub struct Sums {
    /// The launches added of late, and how far that may rise.
    total: AtomicU64,
    limit: AtomicU64,
    stream: AtomicUsize,
    /// The last kernel, which is part of the next one's key.
    pub previous: AtomicUsize,
    /// The launches that may be added.
    slots: [AtomicU64; SLOTS],
}

impl Sums {
    pub fn new() -> Self {
        Self {
            total: AtomicU64::new(0),
            limit: AtomicU64::new(0),
            stream: AtomicUsize::new(0),
            previous: AtomicUsize::new(0),
            slots: [const { AtomicU64::new(0) }; SLOTS],
        }
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.total.load(Relaxed) < self.limit.load(Relaxed)
    }

    #[inline(always)]
    pub fn key(&self, function: Handle, shape: &Shape) -> Key {
        Key::kernel(function, shape.threads(), self.previous.load(Relaxed))
    }

    /// Adds a launch if it is known to be short; says whether it did.
    #[inline(always)]
    pub fn add(&self, stream: Handle, function: Handle, key: Key) -> bool {
        let amount = self.slot(key).load(Relaxed) ^ (key.bits() & !AMOUNT);
        let adds = (1..=AMOUNT).contains(&amount) && stream == self.stream.load(Relaxed);
        if adds {
            self.total.store(self.total.load(Relaxed) + amount, Relaxed);
            self.previous.store(function, Relaxed);
        }
        adds
    }

    /// Lets launches with this `key`, and others that have been let, come to `room` of work on `stream`.
    pub fn open(&self, key: Key, cost: u64, stream: Handle, room: u64) {
        let amount = (cost.max(LEAST_COST) << COUNT_BITS | 1).min(AMOUNT);
        self.slot(key).store(key.bits() & !AMOUNT | amount, Relaxed);
        self.stream.store(stream, Relaxed);
        self.limit.store(self.total.load(Relaxed) + (room << COUNT_BITS), Relaxed);
    }

    pub fn close(&self) {
        self.limit.store(0, Relaxed);
    }

    pub fn forbid(&self, key: Key) {
        self.slot(key).store(0, Relaxed);
    }

    /// The launches and the work that have been added since the last call, if any.
    #[inline]
    pub fn take(&self) -> Option<(u64, u64)> {
        let added = Some(self.total.load(Relaxed)).filter(|&total| total > 0)?;
        self.limit.store(self.limit.load(Relaxed).saturating_sub(added), Relaxed);
        self.total.store(0, Relaxed);
        Some((added % (1 << COUNT_BITS), added >> COUNT_BITS))
    }

    #[inline(always)]
    fn slot(&self, key: Key) -> &AtomicU64 {
        &self.slots[key.bits() as usize % SLOTS]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHAPE: Shape = Shape { grid: [4, 1, 1], block: [32, 1, 1], shared: 0 };

    #[test]
    fn only_known_launches_on_one_stream_are_added_up_and_only_so_far() {
        let sums = Sums::new();
        sums.previous.store(7, Relaxed);
        let key = sums.key(7, &SHAPE);
        sums.open(key, 6_000, 1, 10_000);
        assert!(!sums.add(2, 7, key) && !sums.add(1, 8, sums.key(8, &SHAPE)));
        assert!(sums.add(1, 7, key) && sums.is_open() && sums.add(1, 7, key) && !sums.is_open());
        assert_eq!(sums.take(), Some((2, 12_000)));
        sums.forbid(key);
        assert!(!sums.add(1, 7, key) && sums.take().is_none());
    }
}
