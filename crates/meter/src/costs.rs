//! How long each launch should take, learned by timing some of them, and how long the host pauses after it.

use std::hash::{BuildHasherDefault, Hasher};

use crate::time::{MICROSECOND, MILLISECOND};

/// What a launch that has never been timed is taken to cost.
pub const GUESS: u64 = 50 * MICROSECOND;
/// Timing a launch costs about 6 us, and may take this part of its time.
const TIMED_ONCE_IN: u64 = 2_000 * MICROSECOND;
const MOST_UNTIMED: u64 = 512;
/// Two times agree if they differ by less than this and a quarter.
const NOISE: u64 = 30 * MICROSECOND;
/// A launch that seems too long for any gap is never timed again, though other processes may have slowed it.
/// So it is offered again after each of these waits: first at half its time, which is what one other process explains,
/// and then as if it were new. Each such try can cost a deadline.
const DOUBTS: [u64; 3] = [500 * MILLISECOND, 8_000 * MILLISECOND, 32_000 * MILLISECOND];
const DOUBTFUL: u64 = 2 * MILLISECOND;
/// Other processes' turns are taken to explain a time up to so many times the usual one, and a round of turns more.
const MOST_STRETCH: u64 = 6;
const ROUND: u64 = 12 * MILLISECOND;
/// But the shortest of so many such times in a row is explained only as far as two other processes would.
const MOST_DISBELIEVED: u32 = 8;
const USUAL_STRETCH: u64 = 3;
const TURN: u64 = 2_500 * MICROSECOND;
const MOST_KEYS: usize = 1 << 16;

/// Launches that should take equally long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key(u64);

impl Key {
    /// Library kernels keep one grid for problems of any size, so the kernel before tells their uses apart.
    /// Sizes within an eighth of each other share a key, so that shapes that never repeat are still learned.
    #[inline(always)]
    pub fn kernel(function: usize, threads: u64, previous: usize) -> Self {
        let dropped = (u64::BITS - threads.leading_zeros()).saturating_sub(4);
        Self::of([function as u64, threads >> dropped << dropped, previous as u64])
    }

    /// A graph, by a number that no other has had.
    pub fn graph(serial: u64) -> Self {
        Self::of([serial, 0, 1])
    }

    /// One part of such a graph.
    pub fn part(serial: u64, number: usize) -> Self {
        Self::of([serial, number as u64 + 1, 1])
    }

    /// A copy of so many bytes.
    pub fn copy(bytes: u64, to_host: bool) -> Self {
        Self::kernel(to_host.into(), bytes, 2)
    }

    /// The same launch on so many `percent` of the SMs.
    pub(crate) fn narrowed(self, percent: u64) -> Self {
        Self::of([self.0, percent, 3])
    }

    /// A hash of it.
    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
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
    /// Whether none like it has been made before.
    pub is_new: bool,
}

#[derive(Clone, Debug, Default)]
struct History {
    /// The newest first.
    times: [u64; 3],
    samples: u8,
    /// Launches to go before the next is timed.
    untimed: u64,
    /// How often its cost has been doubted in a row, and what it was.
    doubts: (usize, u64),
    /// What it is taken to cost with no samples, if more than the usual guess.
    guess: u64,
    /// How many times in a row have been put down to other processes, and the shortest.
    stretched: (u32, u64),
    /// Its cost alone, if that was given; else zero.
    known: u64,
    /// The host's last two pauses after it.
    pauses: [u64; 2],
}

impl History {
    fn start_over(&mut self) {
        (self.times, self.samples, self.untimed) = ([self.known; 3], if self.known > 0 { 3 } else { 0 }, 0);
    }

    /// Another process's turn can only lengthen a time, so one long time is not believed against a short one.
    fn cost(&self) -> u64 {
        let [a, b, c] = self.times;
        match self.samples {
            0 => GUESS.max(self.guess),
            1 => a,
            2 => a.min(b),
            _ => a.min(b).max(a.max(b).min(c)),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Costs {
    #[allow(clippy::disallowed_types, reason = "it is never iterated")]
    histories: std::collections::HashMap<Key, History, BuildHasherDefault<Verbatim>>,
}

impl Costs {
    /// The estimate for a launch that is about to be made.
    pub fn launching(&mut self, key: Key) -> Estimate {
        if self.histories.len() >= MOST_KEYS && !self.histories.contains_key(&key) {
            self.histories.clear();
        }
        let known = self.histories.len();
        let history = self.histories.entry(key).or_default();
        let (cost, wants_timing) = (history.cost(), history.untimed == 0);
        history.untimed = match history.untimed {
            0 if history.samples < 3 => 0,
            0 => (TIMED_ONCE_IN / cost).min(MOST_UNTIMED),
            left => left - 1,
        };
        Estimate { cost, samples: history.samples, wants_timing, is_new: self.histories.len() > known }
    }

    /// As [`launching`](Self::launching), for launches that need not be timed. `take` is given their cost and how
    /// many they may be, and says how many it takes. Returns the cost and that number.
    #[inline]
    pub fn launching_untimed(&mut self, key: Key, take: impl FnOnce(u64, u64) -> u64) -> Option<(u64, u64)> {
        let history = self.histories.get_mut(&key).filter(|history| history.untimed > 0)?;
        let count = take(history.cost(), history.untimed);
        history.untimed -= count;
        (count > 0).then(|| (history.cost(), count))
    }

    pub fn learn(&mut self, key: Key, took: u64, is_contended: bool) {
        let history = self.histories.entry(key).or_default();
        let cost = history.cost();
        let is_stretched =
            is_contended && history.samples > 0 && (cost..cost * MOST_STRETCH + ROUND).contains(&took);
        let (count, least) = std::mem::take(&mut history.stretched);
        let least = if count == 0 { took } else { least.min(took) };
        let may_have_grown = least / USUAL_STRETCH > cost + TURN / USUAL_STRETCH;
        let took = match is_stretched {
            true if history.samples == 3 && !may_have_grown => return,
            true if count + 1 == MOST_DISBELIEVED => {
                history.times = [(least - TURN) / USUAL_STRETCH; 3];
                history.times[0]
            }
            true if history.samples == 3 => {
                (history.stretched, history.untimed) = ((count + 1, least), history.untimed.min(8));
                return;
            }
            true => cost,
            false => took,
        };
        if took.abs_diff(cost) > NOISE + cost / 4 {
            history.untimed = 0;
        }
        if took < history.doubts.1 / 4 * 3 {
            history.doubts = (0, 0);
        }
        history.times = [took.max(1), history.times[0], history.times[1]];
        history.samples = (history.samples + 1).min(3);
    }

    /// Takes a launch to cost so much until it has been timed.
    pub fn guess(&mut self, key: Key, cost: u64) {
        self.histories.entry(key).or_default().guess = cost;
    }

    pub fn assume(&mut self, key: Key, cost: u64) {
        let history = self.histories.entry(key).or_default();
        history.known = cost.max(1);
        history.start_over();
        history.untimed = (TIMED_ONCE_IN / history.known).min(MOST_UNTIMED);
    }

    /// Forgets the times of a launch that has `waited` so long that it deserves another try, and says if it did.
    pub fn doubt(&mut self, key: Key, waited: u64) -> bool {
        let Some(history) = self.histories.get_mut(&key).filter(|_| waited > DOUBTS[0]) else { return false };
        let (count, cost) = (history.doubts.0, history.cost());
        let is_doubtful = cost > DOUBTFUL.max(history.known / 3 * 4);
        let is_due = is_doubtful && DOUBTS.get(count).is_some_and(|&wait| waited > wait);
        if is_due {
            (history.doubts, history.guess) = ((count + 1, cost), if count == 0 { cost / 2 } else { 0 });
            history.start_over();
        }
        is_due
    }

    /// Its cost, if it has been timed.
    pub fn known(&self, key: Key) -> Option<u64> {
        self.histories.get(&key).filter(|history| history.samples > 0).map(History::cost)
    }

    pub fn learn_pause(&mut self, key: Key, pause: u64) {
        let history = self.histories.entry(key).or_default();
        history.pauses = [pause, history.pauses[0]];
    }

    /// If the host pauses after this launch, how long that should last at least; zero until it has twice.
    pub fn pause_after(&self, key: Key) -> u64 {
        self.histories.get(&key).map_or(0, |history| history.pauses[0].min(history.pauses[1]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = Key(1);

    fn after(micros: &[u64]) -> Costs {
        let mut costs = Costs::default();
        micros.iter().for_each(|&took| costs.learn(KEY, took * MICROSECOND, false));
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
        costs.learn(KEY, 900 * MICROSECOND, false);
        assert!(costs.launching(KEY).wants_timing);
    }

    #[test]
    fn a_long_launch_gets_three_more_tries_and_a_short_time_restores_them() {
        let mut costs = after(&[40_000; 3]);
        assert!(!costs.doubt(KEY, 100 * MILLISECOND));
        let tries = [40, 40, 20, 20, 20, 20, 20].map(|millis| {
            let is_tried = costs.doubt(KEY, 60_000 * MILLISECOND);
            costs.learn(KEY, millis * MILLISECOND, false);
            is_tried
        });
        assert_eq!(tries, [true, true, true, true, true, true, false]);
    }

    #[test]
    fn the_first_try_is_no_blind_one() {
        let mut costs = after(&[40_000]);
        let tries = [1, 9]
            .map(|seconds| (costs.doubt(KEY, seconds * 1_000 * MILLISECOND), costs.launching(KEY).cost));
        assert_eq!(tries, [(true, 20 * MILLISECOND), (true, GUESS)]);
    }

    #[test]
    fn another_processs_turns_do_not_lengthen_a_known_launch() {
        let mut costs = after(&[5_000; 3]);
        (0..3).for_each(|_| costs.learn(KEY, 9 * MILLISECOND, true));
        assert_eq!(costs.launching(KEY).cost, 5 * MILLISECOND);
        (0..2).for_each(|_| costs.learn(KEY, 50 * MILLISECOND, true));
        assert_eq!(costs.launching(KEY).cost, 50 * MILLISECOND);
    }

    #[test]
    fn a_launch_that_has_grown_is_noticed_though_it_never_runs_alone() {
        let cost = |alone, beside| {
            let mut costs = after(&[alone; 3]);
            (0..40).for_each(|_| costs.learn(KEY, beside * MICROSECOND, true));
            costs.launching(KEY).cost / MICROSECOND
        };
        assert_eq!([cost(10, 2_300), cost(2_200, 6_600), cost(10, 11_500)], [10, 2_200, 3_000]);
    }

    #[test]
    fn near_sizes_share_a_key() {
        let key = |blocks: u64, previous| Key::kernel(8, blocks * 256, previous);
        assert_eq!(key(1030, 16), key(1100, 16));
        assert_ne!(key(1030, 16), key(1300, 16));
        assert_ne!(key(1030, 16), key(1030, 24));
    }
}
