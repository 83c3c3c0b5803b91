//! The earliest of a fixed set of timers.

use cotenant_core::Nanos;

/// A tournament tree over one timer for each slot. Of equal timers, the lowest slot comes first.
#[derive(Clone, Debug)]
pub(crate) struct Agenda {
    /// A time in the high bits and a slot in the low ones, so that one comparison orders both.
    nodes: Box<[u64]>,
    slot_bits: u32,
}

impl Agenda {
    pub fn new(slots: usize) -> Self {
        let leaves = slots.next_power_of_two();
        Self { nodes: vec![u64::MAX; 2 * leaves].into(), slot_bits: leaves.trailing_zeros() }
    }

    /// Sets a slot's timer. One too far off to be stored never runs out: with 256 slots, that is two years.
    #[inline]
    pub fn set(&mut self, slot: usize, at: Nanos) {
        let mut node = self.nodes.len() / 2 + slot;
        let mut earliest = at.0.min(self.never()) << self.slot_bits | slot as u64;
        let (pairs, _) = self.nodes.as_chunks_mut::<2>();
        for _ in 0..self.slot_bits {
            let pair = &mut pairs[node / 2];
            pair[node % 2] = earliest;
            earliest = earliest.min(pair[1 - node % 2]);
            node /= 2;
        }
        self.nodes[1] = earliest;
    }

    /// The earliest timer.
    #[inline]
    pub fn next(&self) -> Nanos {
        let at = self.nodes[1] >> self.slot_bits;
        if at == self.never() { Nanos::MAX } else { Nanos(at) }
    }

    /// The slot of the earliest timer, if it has run out by `now`.
    #[inline]
    pub fn due(&self, now: Nanos) -> Option<usize> {
        let at = self.nodes[1] >> self.slot_bits;
        (at <= now.0 && at != self.never()).then_some((self.nodes[1] ^ at << self.slot_bits) as usize)
    }

    #[inline]
    fn never(&self) -> u64 {
        u64::MAX >> self.slot_bits
    }
}
