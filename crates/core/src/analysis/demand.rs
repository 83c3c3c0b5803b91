//! How much delay each foreground tenant can absorb: a processor-demand test for earliest deadline
//! first within a priority, under the work of the priorities above.

use std::cmp::Reverse;

use super::Load;
use crate::{Nanos, Ratio};

/// Past so many streams, or so many deadlines of one stream, a straight-line bound stands in.
pub(super) const EXACT_STREAMS: usize = 32;
const EXACT_DEADLINES: u64 = 64;

/// Jobs of `cost` that come one a `period`, each up to `jitter` late.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream {
    /// Card time for one job.
    pub cost: Nanos,
    /// Above zero.
    pub period: Nanos,
    /// A jitter of several periods describes a burst.
    pub jitter: Nanos,
}

impl Stream {
    /// Its share of the card in the long run, rounded up.
    pub fn share(&self) -> Ratio {
        Ratio(Ratio::of(self.cost, self.period).0.saturating_add(1))
    }

    /// Jobs after the first that can arrive within `span` of it.
    fn followers(&self, span: Nanos) -> u64 {
        (span + self.jitter).0 / self.period.0.max(1)
    }

    /// The most that it can run in a span at whose start it has nothing waiting.
    pub(super) fn work_within(&self, span: Nanos) -> Nanos {
        let followers = self.followers(span);
        let last_arrival = self.period * followers - self.jitter;
        self.cost * followers + self.cost.min(span - last_arrival)
    }

    /// The most work that can both arrive and fall due within `span`.
    fn due_within(&self, deadline: Nanos, span: Nanos) -> Nanos {
        if span < deadline { Nanos::ZERO } else { self.cost * self.followers(span - deadline) + self.cost }
    }
}

/// A straight line above the work of some streams: `burst + share * span`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Line {
    pub share: Ratio,
    pub burst: Nanos,
}

impl Line {
    pub const FLAT: Self = Self { share: Ratio::ZERO, burst: Nanos::ZERO };

    pub fn with(self, stream: &Stream) -> Self {
        Self {
            share: Ratio(self.share.0.saturating_add(stream.share().0)),
            burst: self.burst + (stream.cost - stream.cost * stream.share()) + stream.jitter * stream.share(),
        }
    }

    /// The share of the card that the streams leave.
    pub fn left(self) -> Ratio {
        Ratio(Ratio::ONE.0.saturating_sub(self.share.0))
    }

    fn slack_at(self, span: Nanos, not_due: Nanos) -> Option<Nanos> {
        (span * self.left() + not_due).0.checked_sub(self.burst.0).map(Nanos)
    }
}

/// For each of `loads`, the longest that less urgent work may hold the card without making it miss,
/// while `above` runs ahead of them all. `None` for background, and for a tenant that can miss anyway.
pub fn tolerances(loads: &[Load], above: &[Stream]) -> Vec<Option<Nanos>> {
    let mut order: Vec<usize> = (0..loads.len()).filter(|&index| loads[index].deadline.is_some()).collect();
    order.sort_by_key(|&index| Reverse(loads[index].priority));
    let mut result = vec![None; loads.len()];
    let mut above = above.to_vec();
    let mut line = above.iter().fold(Line::FLAT, Line::with);
    for class in order.chunk_by(|&a, &b| loads[a].priority == loads[b].priority) {
        let peers: Vec<_> =
            class.iter().filter_map(|&i| Some((loads[i].stream, loads[i].deadline?))).collect();
        line = peers.iter().map(|(stream, _)| stream).fold(line, Line::with);
        if line.share > Ratio::ONE {
            break;
        }
        let level = Level { above: &above, peers: &peers, line };
        let exact = above.len() + peers.len() <= EXACT_STREAMS;
        let not_due = level.not_due(peers.iter().map(|&(_, deadline)| deadline).min().unwrap_or_default());
        for (&index, &(_, deadline)) in class.iter().zip(&peers) {
            result[index] =
                if exact { level.least_slack_from(deadline) } else { line.slack_at(deadline, not_due) };
        }
        above.extend(peers.iter().map(|&(stream, _)| stream));
    }
    result
}

/// One priority: its streams with their deadlines, the streams above it, and a line over both.
struct Level<'a> {
    above: &'a [Stream],
    peers: &'a [(Stream, Nanos)],
    line: Line,
}

impl Level<'_> {
    /// The least slack at any deadline that falls `earliest` or later into a busy period.
    fn least_slack_from(&self, earliest: Nanos) -> Option<Nanos> {
        let mut least = self.slack_at(earliest)?;
        let not_due = self.not_due(earliest);
        for &(stream, deadline) in self.peers {
            let first = if earliest < deadline { 0 } else { stream.followers(earliest - deadline) + 1 };
            for job in first..=first.saturating_add(EXACT_DEADLINES) {
                let span = deadline + (stream.period * job - stream.jitter);
                let bound = self.line.slack_at(span, not_due);
                if bound >= Some(least) {
                    break;
                }
                least = least.min(if job - first < EXACT_DEADLINES { self.slack_at(span)? } else { bound? });
            }
        }
        Some(least)
    }

    /// The line counts all that can arrive in a `span` or longer, but what arrives within a deadline of
    /// the end is not yet due.
    fn not_due(&self, span: Nanos) -> Nanos {
        let part = |&(stream, deadline): &(Stream, Nanos)| {
            (deadline.min(span) - stream.cost) * Ratio::of(stream.cost, stream.period)
        };
        self.peers.iter().map(part).sum()
    }

    fn slack_at(&self, span: Nanos) -> Option<Nanos> {
        let above: Nanos = self.above.iter().map(|stream| stream.work_within(span)).sum();
        let due: Nanos = self.peers.iter().map(|(stream, deadline)| stream.due_within(*deadline, span)).sum();
        span.0.checked_sub((above + due).0).map(Nanos)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(priority: i32, cost: u64, period: u64, deadline: u64) -> Load {
        Load {
            priority,
            deadline: Some(Nanos::millis(deadline)),
            stream: Stream { cost: Nanos::millis(cost), period: Nanos::millis(period), jitter: Nanos::ZERO },
            periodic: true,
            longest: Nanos::ZERO,
            phase: None,
            backlogged: false,
            floor: None,
        }
    }

    fn millis(loads: &[Load]) -> Vec<Option<u64>> {
        tolerances(loads, &[]).into_iter().map(|slack| slack.map(|slack| slack.0 / 1_000_000)).collect()
    }

    #[test]
    fn lower_priorities_bear_the_work_above() {
        let loads = [load(3, 15, 33, 33), load(2, 4, 33, 33), load(1, 8, 66, 66)];
        assert_eq!(millis(&loads), [Some(18), Some(14), Some(20)]);
    }

    #[test]
    fn within_a_priority_later_deadlines_do_not_count() {
        assert_eq!(millis(&[load(0, 2, 10, 5), load(0, 30, 100, 100)]), [Some(3), Some(50)]);
    }

    #[test]
    fn overload_leaves_the_lowest_without_a_promise() {
        assert_eq!(millis(&[load(1, 20, 33, 33), load(0, 20, 33, 500)]), [Some(13), None]);
    }
}
