//! How much delay each foreground tenant can absorb: a processor-demand test for earliest deadline
//! first within a priority, under the work of the priorities above.

use std::cmp::Reverse;

use super::load::Load;
use super::stream::{Line, Stream};
use crate::{Nanos, Ratio};

/// Past so many streams, or so many deadlines of one stream, a straight-line bound stands in.
const EXACT_STREAMS: usize = 32;
const EXACT_DEADLINES: u64 = 64;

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
            process: 0,
            periodic: true,
            longest: Nanos::ZERO,
            phase: None,
            on_sms: Ratio::ONE,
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
