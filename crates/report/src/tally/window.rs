//! The least progress in any sliding window.
//!
//! Work counts when the host sees it finish. As a window `(s, s + length]` slides, its sum falls only
//! when `s` reaches a finish, so the least is among the windows that start at a finish or at the start
//! of a stretch of waiting.

use std::collections::VecDeque;

use cotenant_core::Nanos;

/// Starts kept one by one. Further ones that lie within a `FINENESS`-th of a window are merged, in a
/// way that can only understate progress.
const EXACT_STARTS: usize = 1 << 14;
const FINENESS: u64 = 1 << 15;

#[derive(Clone, Debug)]
pub(super) struct Windows {
    length: Nanos,
    /// All work so far.
    done: Nanos,
    /// The windows still open: when each started, and `done` by then.
    starts: VecDeque<(Nanos, Nanos)>,
    /// When the tenant last stopped being resident with work, unless it is so now.
    paused: Option<Nanos>,
    least: Option<Nanos>,
    /// The least since it was last taken.
    recent: Option<Nanos>,
    /// When work last began to wait or was credited, and the longest that it has gone uncredited before.
    stalled_since: Nanos,
    longest_stall: Nanos,
}

impl Windows {
    pub(super) fn new(length: Nanos) -> Self {
        Self {
            length,
            done: Nanos::ZERO,
            starts: VecDeque::new(),
            paused: Some(Nanos::ZERO),
            least: None,
            recent: None,
            stalled_since: Nanos::ZERO,
            longest_stall: Nanos::ZERO,
        }
    }

    pub(super) fn done(&self) -> Nanos {
        self.done
    }

    /// The tenant has been resident with work since `from`. A pause of no length is no pause.
    #[inline]
    pub(super) fn resume(&mut self, from: Nanos) {
        let Some(paused) = self.paused.take() else { return };
        if from > paused || self.starts.is_empty() {
            self.starts.clear();
            self.stalled_since = from.max(paused);
            self.starts.push_back((from.max(paused), self.done));
        }
    }

    #[inline]
    pub(super) fn pause(&mut self, now: Nanos) {
        if self.paused.is_none() {
            self.close_before(now + Nanos(1));
            (self.longest_stall, self.paused) = (self.longest_stall(now), Some(now));
        }
    }

    #[inline]
    pub(super) fn credit(&mut self, now: Nanos, work: Nanos) {
        if self.paused.is_some() {
            self.done += work;
            return;
        }
        self.close_before(now);
        self.done += work;
        if !work.is_zero() {
            (self.longest_stall, self.stalled_since) = (self.longest_stall(now), now);
        }
        let crowded = self.starts.len() >= EXACT_STARTS;
        match self.starts.back_mut() {
            Some((at, done)) if *at == now || (crowded && now - *at < self.length / FINENESS) => {
                *done = self.done
            }
            _ => self.starts.push_back((now, self.done)),
        }
    }

    #[inline]
    fn close_before(&mut self, now: Nanos) {
        while let Some(&(_, done)) = self.starts.front().filter(|(at, _)| *at + self.length < now) {
            let lesser = |least: Option<Nanos>| Some(least.unwrap_or(Nanos::MAX).min(self.done - done));
            (self.least, self.recent) = (lesser(self.least), lesser(self.recent));
            self.starts.pop_front();
        }
    }

    /// The longest that the tenant has been resident with work and done none, up to `now`.
    #[inline]
    pub(super) fn longest_stall(&self, now: Nanos) -> Nanos {
        self.longest_stall.max(self.paused.map_or(now - self.stalled_since, |_| Nanos::ZERO))
    }

    pub(super) fn take_recent(&mut self) -> Option<Nanos> {
        self.recent.take()
    }

    /// The least work in a whole window, if the run ends at `now`.
    pub(super) fn least(&self, now: Nanos) -> Option<Nanos> {
        let ended =
            self.starts.iter().take_while(|(at, _)| self.paused.is_none() && *at + self.length <= now);
        ended.map(|&(_, done)| self.done - done).chain(self.least).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn credited(length: u64, credits: &[(u64, u64)]) -> Windows {
        let mut windows = Windows::new(Nanos(length));
        windows.resume(Nanos::ZERO);
        credits.iter().for_each(|&(at, work)| windows.credit(Nanos(at), Nanos(work)));
        windows
    }

    #[test]
    fn it_agrees_with_trying_every_window() {
        for seed in 1..200u64 {
            let gaps = (0..40u64).map(|n| (seed * 7919 + n * n * seed * 31) % 23);
            let times = gaps.scan(1, |at, gap| Some(std::mem::replace(at, *at + gap)));
            let credits: Vec<_> = times.map(|at| (at, at * seed % 11)).collect();
            let (length, end) = (5 + seed % 60, credits[39].0 + seed % 9);
            let within =
                |s: u64| credits.iter().filter(|(at, _)| s < *at && *at <= s + length).map(|it| it.1).sum();
            let least = (0..end).filter(|s| s + length <= end).map(within).min().map(Nanos);
            assert_eq!(credited(length, &credits).least(Nanos(end)), least, "seed {seed}");
        }
    }

    #[test]
    fn windows_span_an_instant_without_work_but_not_a_pause() {
        for (back_at, least) in [(60, Some(Nanos(7))), (61, None)] {
            let mut windows = credited(100, &[(60, 7)]);
            windows.pause(Nanos(60));
            windows.resume(Nanos(back_at));
            assert_eq!(windows.least(Nanos(150)), least);
        }
    }

    #[test]
    fn a_huge_window_takes_bounded_memory_and_is_never_overstated() {
        let credits: Vec<_> = (1..600_000).map(|at| (at, 1)).collect();
        let windows = credited(400_000, &credits);
        assert!(windows.starts.len() < 60_000);
        assert!((399_950..=400_000).contains(&windows.least(Nanos(599_999)).unwrap().0));
    }
}
