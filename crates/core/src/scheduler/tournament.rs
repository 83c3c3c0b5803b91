//! A priority queue over numbered slots whose keys change in place, in logarithmic time.

use crate::Nanos;

/// An entry's place in the order: by rank, then time, then slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key(u128);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Node {
    key: Key,
    /// The least time that any entry below needs, so that a search skips those that cannot fit.
    need: Nanos,
}

impl Node {
    const EMPTY: Self = Self { key: Key(u128::MAX), need: Nanos::MAX };

    fn slot(self) -> usize {
        self.key.0 as u32 as usize
    }

    fn time(self) -> Nanos {
        Nanos((self.key.0 >> 32) as u64)
    }
}

/// Node 1 is the root, and the second half are the slots.
#[derive(Debug)]
pub(super) struct Tournament(Vec<Node>);

impl Default for Tournament {
    fn default() -> Self {
        Self(vec![Node::EMPTY; 2])
    }
}

impl Tournament {
    /// Enters `slot` by time alone; `Nanos::MAX` takes it out.
    pub fn set_time(&mut self, slot: usize, time: Nanos) {
        if time == Nanos::MAX { self.remove(slot) } else { self.set(slot, 0, time, Nanos::ZERO) }
    }

    pub fn set(&mut self, slot: usize, rank: u32, time: Nanos, need: Nanos) {
        while slot >= self.0.len() / 2 {
            self.grow();
        }
        let key = Key(u128::from(rank) << 96 | u128::from(time.0) << 32 | slot as u128);
        self.put(slot, Node { key, need });
    }

    pub fn remove(&mut self, slot: usize) {
        if slot < self.0.len() / 2 {
            self.put(slot, Node::EMPTY);
        }
    }

    /// The first entry's time, or `Nanos::MAX`.
    pub fn time(&self) -> Nanos {
        self.0[1].time()
    }

    /// The first entry, if its time is `limit` or earlier.
    pub fn due(&self, limit: Nanos) -> Option<usize> {
        (!self.is_empty() && self.time() <= limit).then(|| self.0[1].slot())
    }

    pub fn is_empty(&self) -> bool {
        self.0[1] == Node::EMPTY
    }

    /// The first entry whose time is at most `limit`, that needs at most `room` and that `accept` takes.
    /// A `limit` makes sense only where all entries have one rank.
    pub fn first(&self, limit: Nanos, room: Nanos, accept: impl Fn(usize) -> bool) -> Option<usize> {
        let mut best = Node::EMPTY;
        self.search(1, &|node| node.need <= room && node.time() <= limit, &accept, &mut best);
        (best != Node::EMPTY).then(|| best.slot())
    }

    fn search(
        &self,
        at: usize,
        open: &impl Fn(Node) -> bool,
        accept: &impl Fn(usize) -> bool,
        best: &mut Node,
    ) {
        let node = self.0[at];
        if node.key >= best.key || !open(node) {
            return;
        }
        let leaves = self.0.len() / 2;
        let winner = self.0[leaves + node.slot()];
        if open(winner) && accept(node.slot()) {
            *best = winner;
        } else if at < leaves {
            let first = 2 * at + usize::from(self.0[2 * at + 1].key != node.key);
            self.search(first, open, accept, best);
            self.search(first ^ 1, open, accept, best);
        }
    }

    fn put(&mut self, slot: usize, mut node: Node) {
        let mut at = self.0.len() / 2 + slot;
        while self.0[at] != node {
            self.0[at] = node;
            if at == 1 {
                return;
            }
            let sibling = self.0[at ^ 1];
            node = Node { key: node.key.min(sibling.key), need: node.need.min(sibling.need) };
            at /= 2;
        }
    }

    fn grow(&mut self) {
        let doubled = vec![Node::EMPTY; self.0.len() * 2];
        let old = std::mem::replace(&mut self.0, doubled);
        for (slot, &node) in old[old.len() / 2..].iter().enumerate() {
            self.put(slot, node);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_a_scan_finds() {
        let mut tree = Tournament::default();
        let mut plain = vec![None; 37];
        for round in 0..2_000u64 {
            let (slot, entry) =
                ((round * 7 % 37) as usize, ((round % 3) as u32, round * 31 % 101, round * 17 % 29));
            plain[slot] = (round % 5 > 0).then_some(entry);
            match plain[slot] {
                Some((rank, time, need)) => tree.set(slot, rank, Nanos(time), Nanos(need)),
                None => tree.remove(slot),
            }
            let room = round % 31;
            let fitting =
                (0..37).filter(|&slot| slot % 4 > 0 && plain[slot].is_some_and(|entry| entry.2 <= room));
            let expected = fitting.min_by_key(|&slot| plain[slot].map(|(rank, time, _)| (rank, time)));
            assert_eq!(tree.first(Nanos::MAX, Nanos(room), |slot| slot % 4 > 0), expected, "round {round}");
        }
    }
}
