//! How long each launch should take, learned by timing some of them.

use std::hash::{BuildHasherDefault, Hasher};

use crate::driver::{Handle, Shape};
use crate::{MICROSECOND, MILLISECOND};

/// What a launch that has never been timed is taken to cost.
const GUESS: u64 = 50 * MICROSECOND;
/// Timing a launch costs about 6 us, and may take this part of its time.
const TIMED_ONCE_IN: u64 = 2_000 * MICROSECOND;
const MOST_UNTIMED: u64 = 512;
/// Two times agree if they differ by less than this and a quarter.
const NOISE: u64 = 30 * MICROSECOND;
/// A launch that seems too long for any gap is never timed again, though other processes may have slowed it.
/// So it is tried after each of these waits, and believed from then on.
const DOUBTS: [u64; 3] = [500 * MILLISECOND, 2_000 * MILLISECOND, 8_000 * MILLISECOND];
const DOUBTFUL: u64 = 2 * MILLISECOND;
const MOST_KEYS: usize = 1 << 16;

/// Launches that should take equally long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(u64);

impl Key {
    /// Library kernels keep one grid for problems of any size, so the kernel before tells their uses apart.
    /// Sizes within an eighth of each other share a key, so that shapes that never repeat are still learned.
    pub fn kernel(function: Handle, shape: &Shape, previous: Handle) -> Self {
        let threads = shape.threads();
        let dropped = (u64::BITS - threads.leading_zeros()).saturating_sub(4);
        Self::of([function as u64, threads >> dropped << dropped, previous as u64])
    }

    pub fn graph(serial: u64) -> Self {
        Self::of([serial, 0, 0])
    }

    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.0
    }

    fn of(words: [u64; 3]) -> Self {
        Self(
            words
                .into_iter()
                .fold(0, |hash, word| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)),
        )
    }
}

/// A key is a hash already.
#[derive(Default)]
struct Verbatim(u64);

impl Hasher for Verbatim {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.try_into().map_or(0, u64::from_ne_bytes);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub cost: u64,
    /// How many times it rests on, up to three.
    pub samples: u8,
    /// Whether this launch should be timed.
    pub wants_timing: bool,
}

#[derive(Debug, Default)]
struct History {
    /// The newest first.
    times: [u64; 3],
    samples: u8,
    /// Launches to go before the next is timed.
    untimed: u64,
    /// How often its cost has been doubted in a row, and what it was.
    doubts: (usize, u64),
}

impl History {
    /// Another process's turn can only lengthen a time, so one long time is not believed against a short one.
    fn cost(&self) -> u64 {
        let [a, b, c] = self.times;
        match self.samples {
            0 => GUESS,
            1 => a,
            2 => a.min(b),
            _ => a.min(b).max(a.max(b).min(c)),
        }
    }
}

#[derive(Debug, Default)]
#[allow(clippy::disallowed_types, reason = "it is never iterated")]
pub struct Costs(std::collections::HashMap<Key, History, BuildHasherDefault<Verbatim>>);

impl Costs {
    /// The estimate for a launch that is about to be made.
    pub fn launching(&mut self, key: Key) -> Estimate {
        if self.0.len() >= MOST_KEYS {
            self.0.clear();
        }
        let history = self.0.entry(key).or_default();
        let (cost, wants_timing) = (history.cost(), history.untimed == 0);
        history.untimed = match history.untimed {
            0 if history.samples < 3 => 0,
            0 => (TIMED_ONCE_IN / cost).min(MOST_UNTIMED),
            left => left - 1,
        };
        Estimate { cost, samples: history.samples, wants_timing }
    }

    /// As [`launching`](Self::launching), for a launch that need not be timed and whose cost `takes` accepts. Any
    /// other changes nothing.
    #[inline]
    pub fn launching_untimed(&mut self, key: Key, takes: impl FnOnce(u64) -> bool) -> Option<u64> {
        let history = self.0.get_mut(&key).filter(|history| history.untimed > 0)?;
        let cost = Some(history.cost()).filter(|&cost| takes(cost))?;
        history.untimed -= 1;
        Some(cost)
    }

    pub fn learn(&mut self, key: Key, took: u64) {
        let history = self.0.entry(key).or_default();
        if took.abs_diff(history.cost()) > NOISE + history.cost() / 4 {
            history.untimed = 0;
        }
        if took < history.doubts.1 / 4 * 3 {
            history.doubts = (0, 0);
        }
        history.times = [took.max(1), history.times[0], history.times[1]];
        history.samples = (history.samples + 1).min(3);
    }

    /// Forgets the cost of a launch that has `waited` so long that it deserves another try, and says if it did.
    pub fn doubt(&mut self, key: Key, waited: u64) -> bool {
        let Some(history) = self.0.get_mut(&key) else { return false };
        let (count, cost) = (history.doubts.0, history.cost());
        let is_due = cost > DOUBTFUL && DOUBTS.get(count).is_some_and(|&wait| waited > wait);
        if is_due {
            *history = History { doubts: (count + 1, cost), ..History::default() };
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = Key(1);

    fn after(micros: &[u64]) -> Costs {
        let mut costs = Costs::default();
        micros.iter().for_each(|&took| costs.learn(KEY, took * MICROSECOND));
        costs
    }

    #[test]
    fn one_long_time_is_ignored_and_two_are_believed() {
        let cost = |micros| after(micros).launching(KEY).cost / MICROSECOND;
        assert_eq!([cost(&[]), cost(&[2500, 300]), cost(&[300, 300, 2500])], [50, 300, 300]);
        assert_eq!(cost(&[300, 300, 900, 900]), 900);
    }

    #[test]
    fn short_kernels_are_seldom_timed_until_one_surprises() {
        let mut costs = after(&[5, 5, 5]);
        assert_eq!((0..1000).filter(|_| costs.launching(KEY).wants_timing).count(), 3);
        costs.learn(KEY, 900 * MICROSECOND);
        assert!(costs.launching(KEY).wants_timing);
    }

    #[test]
    fn a_long_launch_gets_three_more_tries_and_a_short_time_restores_them() {
        let mut costs = after(&[40_000; 3]);
        assert!(!costs.doubt(KEY, 100 * MILLISECOND));
        let tries = [40, 40, 20, 20, 20, 20, 20].map(|millis| {
            let is_tried = costs.doubt(KEY, 60_000 * MILLISECOND);
            costs.learn(KEY, millis * MILLISECOND);
            is_tried
        });
        assert_eq!(tries, [true, true, true, true, true, true, false]);
    }

    #[test]
    fn near_sizes_share_a_key() {
        let key = |blocks, previous| {
            Key::kernel(8, &Shape { grid: [blocks, 1, 1], block: [256, 1, 1], shared: 0 }, previous)
        };
        assert_eq!(key(1030, 16), key(1100, 16));
        assert_ne!(key(1030, 16), key(1300, 16));
        assert_ne!(key(1030, 16), key(1030, 24));
    }
}
