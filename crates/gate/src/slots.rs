//! Which of the driver's entry points each hook that has been handed out stands for.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// One call has several entry points: by version, and by which stream is the default.
pub const SLOTS: usize = 16;

/// One of the driver's entry points.
#[derive(Clone, Copy)]
pub struct Entry {
    pub address: usize,
    /// Whether it takes the null stream to be the calling thread's own.
    pub per_thread: bool,
}

/// The entry points that one family's hooks stand for, each as its address doubled plus `per_thread`.
pub struct Slots([AtomicUsize; SLOTS]);

impl Slots {
    pub const fn new() -> Self {
        Self([const { AtomicUsize::new(0) }; SLOTS])
    }

    pub fn get(&self, slot: usize) -> Entry {
        let word = self.0[slot].load(Acquire);
        Entry { address: word >> 1, per_thread: word & 1 == 1 }
    }

    pub fn claim(&self, entry: Entry) -> Option<usize> {
        let word = entry.address << 1 | usize::from(entry.per_thread);
        let takes = |slot: &AtomicUsize| {
            slot.compare_exchange(0, word, AcqRel, Acquire).err().is_none_or(|it| it == word)
        };
        self.0.iter().position(takes)
    }
}

#[inline]
pub fn is_per_thread(name: &[u8]) -> bool {
    name.ends_with(b"_ptsz") || name.ends_with(b"_ptds")
}
