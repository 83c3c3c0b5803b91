//! The earliest of a fixed set of timers.

use cotenant_core::Nanos;

/// A tournament tree over one timer for each slot. Of equal timers, the lowest slot comes first.
#[derive(Clone, Debug)]
pub(crate) struct Agenda {
    /// A time in the high half and a slot in the low half, so that one comparison orders both.
    nodes: Vec<u128>,
}

impl Agenda {
    pub fn new(slots: usize) -> Self {
        Self { nodes: vec![u128::MAX; 2 * slots.next_power_of_two()] }
    }

    /// Sets a slot's timer; [`Nanos::MAX`] stops it.
    #[inline]
    pub fn set(&mut self, slot: usize, at: Nanos) {
        let mut node = self.nodes.len() / 2 + slot;
        let mut earliest = u128::from(at.0) << 64 | slot as u128;
        self.nodes[node] = earliest;
        while node > 1 {
            earliest = earliest.min(self.nodes[node ^ 1]);
            node /= 2;
            self.nodes[node] = earliest;
        }
    }

    /// The earliest timer.
    #[inline]
    pub fn next(&self) -> Nanos {
        Nanos((self.nodes[1] >> 64) as u64)
    }

    /// The slot of the earliest timer, if it has run out by `now`.
    #[inline]
    pub fn due(&self, now: Nanos) -> Option<usize> {
        (self.next() <= now && self.next() < Nanos::MAX).then_some(self.nodes[1] as u32 as usize)
    }
}
