//! The stretches of a run that are kept in full: its start, its worst misses, and an even sample of the others.

use std::collections::VecDeque;

use cotenant_core::Nanos;
use serde_json::{Value, json};

use crate::wording::micros;

/// Marks kept from the start of the run, and as many around sampled misses.
const MARKS: usize = 40_000;
/// Marks that an excerpt around a miss can reach back for.
const RECENT_MARKS: usize = 1024;
/// Excerpts kept for the lateness of their misses.
const WORST: usize = 12;

#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    Ran = 0,
    RanAhead = 1,
    Job = 2,
    MissedJob = 3,
}

/// One bar of the timeline.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub(super) row: usize,
    pub(super) shape: Shape,
    pub(super) caption: usize,
    pub(super) from: Nanos,
    pub(super) until: Nanos,
}

/// Every stretch between two instants.
#[derive(Clone, Debug, Default)]
struct Excerpt {
    from: Nanos,
    until: Nanos,
    marks: Vec<Mark>,
    /// Its place among the excerpts around misses.
    number: u64,
    /// How far past its deadline its latest job ended.
    lateness: Nanos,
}

#[derive(Debug, Default)]
pub(super) struct Excerpts {
    opening: Excerpt,
    opening_closed: bool,
    recent: VecDeque<Mark>,
    /// The latest end of any mark that is no longer recent.
    forgotten_until: Nanos,
    /// The excerpt around a miss that waits for its end to come.
    pending: Option<Excerpt>,
    begun: u64,
    /// Every `2^thinnings`-th excerpt.
    sampled: Vec<Excerpt>,
    sampled_marks: usize,
    thinnings: u32,
    /// Latest first.
    worst: Vec<Excerpt>,
}

impl Excerpts {
    pub(super) fn add(&mut self, mark: Mark) {
        if !self.opening_closed && self.opening.marks.len() < 2 * MARKS {
            self.opening.marks.push(mark);
        }
        if self.recent.len() == RECENT_MARKS {
            self.forgotten_until =
                self.recent.pop_front().map_or(Nanos::ZERO, |old| old.until).max(self.forgotten_until);
        }
        self.recent.push_back(mark);
    }

    /// Keeps what lies within a deadline of a job that missed it.
    pub(super) fn missed(&mut self, job: Mark, deadline: Nanos) {
        let around = Excerpt { from: job.from - deadline, until: job.until + deadline, ..Excerpt::default() };
        let pending = self.pending.get_or_insert(Excerpt { number: self.begun, ..around });
        pending.lateness = pending.lateness.max(job.until - job.from - deadline);
    }

    /// Whether an excerpt has reached its end.
    pub(super) fn is_due(&self, now: Nanos) -> bool {
        self.is_opening_full() || self.pending.as_ref().is_some_and(|pending| pending.until <= now)
    }

    fn is_opening_full(&self) -> bool {
        !self.opening_closed && self.opening.marks.len() >= MARKS
    }

    /// Ends what is due. `pending` are the stretches that are still going on.
    pub(super) fn cut(&mut self, now: Nanos, pending: Vec<Mark>) {
        if self.is_opening_full() {
            self.opening.marks.extend(&pending);
            (self.opening.until, self.opening_closed) = (now, true);
        }
        let Some(mut excerpt) = self.pending.take_if(|pending| pending.until <= now) else { return };
        self.begun += 1;
        let sampled = excerpt.number.trailing_zeros() >= self.thinnings;
        let place = self.worst.partition_point(|it| it.lateness >= excerpt.lateness);
        if !sampled && place >= WORST {
            return;
        }
        (excerpt.from, excerpt.until) = (excerpt.from.max(self.forgotten_until), now);
        let marks = self.recent.iter().copied().chain(pending.into_iter().take(RECENT_MARKS));
        excerpt.marks = marks.filter(|mark| mark.until > excerpt.from).collect();
        self.worst.insert(place, excerpt.clone());
        self.worst.truncate(WORST);
        if sampled {
            self.sample(excerpt);
        }
    }

    fn sample(&mut self, excerpt: Excerpt) {
        self.sampled_marks += excerpt.marks.len() + 1;
        self.sampled.push(excerpt);
        while self.sampled_marks > MARKS {
            self.thinnings += 1;
            self.sampled.retain(|it| it.number.trailing_zeros() >= self.thinnings);
            self.sampled_marks = self.sampled.iter().map(|it| it.marks.len() + 1).sum();
        }
    }

    pub(super) fn finish(&mut self, end: Nanos) {
        if let Some(pending) = &mut self.pending {
            pending.until = end;
        }
        self.cut(end, Vec::new());
        if !self.opening_closed {
            self.opening.until = end;
        }
    }

    /// The excerpts that fit in a `sharers`-th of a page, in order of time.
    pub(super) fn to_json(&self, sharers: usize) -> Value {
        let mut opening = self.opening.clone();
        if let Some(last) = opening.marks.get(MARKS / sharers).filter(|_| sharers > 1) {
            opening.until = last.until;
            opening.marks.retain(|mark| mark.from < opening.until);
        }
        let beyond = |it: &&Excerpt| it.until > opening.until;
        let sampled = self.sampled.iter().step_by(sharers);
        let mut kept: Vec<_> =
            sampled.chain(self.worst.iter().take(WORST.div_ceil(sharers))).filter(beyond).collect();
        kept.sort_by_key(|it| it.number);
        kept.dedup_by_key(|it| it.number);
        [&opening].into_iter().chain(kept).map(Excerpt::to_json).collect()
    }
}

impl Excerpt {
    /// Five numbers a mark: its row, shape and caption, its start after the previous mark's, and its length.
    fn to_json(&self) -> Value {
        let mut previous = micros(self.from) as i64;
        let numbers = |mark: &Mark| {
            let (from, until) = (micros(mark.from) as i64, micros(mark.until) as i64);
            [
                mark.row as i64,
                mark.shape as i64,
                mark.caption as i64,
                from - std::mem::replace(&mut previous, from),
                until - from,
            ]
        };
        json!({"from": micros(self.from), "until": micros(self.until), "marks": self.marks.iter().flat_map(numbers).collect::<Value>()})
    }
}
