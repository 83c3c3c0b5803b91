//! The earliest of a fixed set of timers.

use std::hint::select_unpredictable;

use cotenant_core::Nanos;

/// A time in the high bits and a slot in the low ones, so that one comparison orders both.
pub(crate) trait Key: Copy + Ord {
    fn new(at: Nanos, slot: usize) -> Self;
    fn time(self) -> Nanos;
    fn slot(self) -> usize;
}

/// For up to 256 slots. A timer more than two years off never runs out.
impl Key for u64 {
    #[inline]
    fn new(at: Nanos, slot: usize) -> Self {
        at.0.min(Self::MAX >> 8) << 8 | slot as u64
    }

    #[inline]
    fn time(self) -> Nanos {
        if self >> 8 == Self::MAX >> 8 { Nanos::MAX } else { Nanos(self >> 8) }
    }

    #[inline]
    fn slot(self) -> usize {
        usize::from(self as u8)
    }
}

impl Key for u128 {
    #[inline]
    fn new(at: Nanos, slot: usize) -> Self {
        Self::from(at.0) << 64 | slot as u128
    }

    #[inline]
    fn time(self) -> Nanos {
        Nanos((self >> 64) as u64)
    }

    #[inline]
    fn slot(self) -> usize {
        self as u32 as usize
    }
}

/// A tournament tree over one timer for each slot. Of equal timers, the lowest slot comes first.
#[derive(Clone, Debug)]
pub(crate) struct Agenda<K> {
    /// Node 1 is the root, the children of `n` are `2n` and `2n + 1`, and the second half holds the slots.
    nodes: Box<[K]>,
    earliest: K,
}

impl<K: Key> Agenda<K> {
    pub fn new(slots: usize) -> Self {
        let never = K::new(Nanos::MAX, 0);
        Self { nodes: vec![never; 2 * slots.next_power_of_two()].into(), earliest: never }
    }

    /// Sets a slot's timer; [`Nanos::MAX`] stops it.
    #[inline(always)]
    pub fn set(&mut self, slot: usize, at: Nanos) {
        // The mask changes no index, and shows the compiler that each is in bounds.
        let Some(mask) = self.nodes.len().checked_sub(1) else { return };
        let (mut node, mut earliest) = (self.nodes.len() / 2 + slot, K::new(at, slot));
        while node > 1 {
            self.nodes[node & mask] = earliest;
            let other = self.nodes[(node ^ 1) & mask];
            earliest = select_unpredictable(other < earliest, other, earliest);
            node /= 2;
        }
        self.earliest = earliest;
    }

    /// The earliest timer of all slots but this one.
    #[inline(always)]
    pub fn next_besides(&self, slot: usize) -> Nanos {
        let Some(mask) = self.nodes.len().checked_sub(1) else { return Nanos::MAX };
        let (mut node, mut earliest) = (self.nodes.len() / 2 + slot, K::new(Nanos::MAX, 0));
        while node > 1 {
            let other = self.nodes[(node ^ 1) & mask];
            earliest = select_unpredictable(other < earliest, other, earliest);
            node /= 2;
        }
        earliest.time()
    }

    /// The earliest timer.
    #[inline(always)]
    pub fn next(&self) -> Nanos {
        self.earliest.time()
    }

    /// The slot of the earliest timer, if it has run out by `now`.
    #[inline(always)]
    pub fn due(&self, now: Nanos) -> Option<usize> {
        (self.next() <= now && self.next() < Nanos::MAX).then_some(self.earliest.slot())
    }
}
