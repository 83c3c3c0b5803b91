//! Numbered slots in the order of keys that change in place.

use std::collections::VecDeque;

use crate::Nanos;

/// Ties go to the lower slot. Entries mostly leave from the front and come back near the end, which moves few others.
#[derive(Debug)]
pub(crate) struct Ranking<K> {
    order: VecDeque<(K, usize)>,
    keys: Vec<Option<K>>,
}

impl<K> Default for Ranking<K> {
    fn default() -> Self {
        Self { order: VecDeque::new(), keys: Vec::new() }
    }
}

impl<K: Copy + Ord> Ranking<K> {
    /// Enters or moves `slot`, or takes it out if it has no key. Returns the key that it had.
    #[inline]
    pub fn set(&mut self, slot: usize, key: Option<K>) -> Option<K> {
        let old = self.key(slot);
        if old != key {
            self.reorder(slot, old, key);
        }
        old
    }

    fn reorder(&mut self, slot: usize, old: Option<K>, new: Option<K>) {
        self.keys.resize(self.keys.len().max(slot + 1), None);
        self.keys[slot] = new;
        match old.map(|key| (key, slot)) {
            Some(entry) if self.first() == Some(entry) => _ = self.order.pop_front(),
            Some(entry) => _ = self.order.remove(self.order.partition_point(|it| *it < entry)),
            None => {}
        }
        match new.map(|key| (key, slot)) {
            Some(entry) if self.order.back().is_none_or(|last| *last < entry) => self.order.push_back(entry),
            Some(entry) => self.order.insert(self.order.partition_point(|it| *it < entry), entry),
            None => {}
        }
    }

    pub fn key(&self, slot: usize) -> Option<K> {
        self.keys.get(slot).copied().flatten()
    }

    pub fn first(&self) -> Option<(K, usize)> {
        self.get(0)
    }

    pub fn get(&self, position: usize) -> Option<(K, usize)> {
        self.order.get(position).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, usize)> {
        self.order.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }
}

impl Ranking<Nanos> {
    /// Enters `slot` at `time`; `Nanos::MAX` takes it out.
    #[inline]
    pub fn set_time(&mut self, slot: usize, time: Nanos) {
        self.set(slot, (time < Nanos::MAX).then_some(time));
    }

    /// The first time, or `Nanos::MAX`.
    pub fn time(&self) -> Nanos {
        self.first().map_or(Nanos::MAX, |(time, _)| time)
    }

    /// The first slot, if its time is `limit` or earlier.
    pub fn due(&self, limit: Nanos) -> Option<usize> {
        self.first().filter(|&(time, _)| time <= limit).map(|(_, slot)| slot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_order_that_sorting_gives() {
        let (mut ranking, mut keys) = (Ranking::default(), [None; 37]);
        for round in 0..2_000 {
            let slot = round * 7 % 37;
            keys[slot] = (round % 5 > 0).then_some(round * 31 % 23);
            ranking.set(slot, keys[slot]);
            let mut sorted: Vec<_> = (0..37).filter_map(|slot| Some((keys[slot]?, slot))).collect();
            sorted.sort_unstable();
            assert_eq!(ranking.iter().collect::<Vec<_>>(), sorted, "round {round}");
        }
    }
}
