//! The memory that one process's gate shares with the daemon. Any bit pattern is valid, and zeros are an open gate.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::{MILLISECOND, os};

/// Goes up with any change to [`Page`].
pub const LAYOUT: u32 = 2;
/// A time that never comes, or a length with no limit.
pub const NEVER: u64 = u64::MAX;
/// A gate opens when the daemon has been silent for this long.
const SILENCE: u64 = 500 * MILLISECOND;
const SPANS: usize = 256;

/// What the two sides tell each other.
#[derive(Debug)]
#[repr(C)]
pub struct Page {
    /// Written by the daemon.
    pub orders: Orders,
    /// Written by the gate.
    pub reports: Reports,
}

/// The daemon's half.
#[derive(Debug)]
#[repr(C, align(128))]
pub struct Orders {
    /// When the daemon last showed that it is alive.
    pub beat: AtomicU64,
    /// Zero while launches are only to be counted.
    pub metered: AtomicU32,
    /// Not zero while no other tenant uses the card, so that jobs are timed only to be reported.
    pub alone: AtomicU32,
    /// Changes with `until`; held launches sleep on it.
    pub(crate) turn: AtomicU32,
    /// Work may be launched if it should have ended by then.
    pub(crate) until: AtomicU64,
    /// When `until` was written.
    pub(crate) written: AtomicU64,
    /// How much work may be in flight ahead of a launch.
    pub depth: AtomicU64,
    /// How long the process must leave the card alone for its job to be over.
    pub linger: AtomicU64,
    /// The usual time between a foreground's jobs; zero for background.
    pub period: AtomicU64,
}

/// The gate's half.
#[derive(Debug)]
#[repr(C, align(128))]
pub struct Reports {
    /// Kernels launched by themselves.
    pub kernels: AtomicU64,
    /// Graphs launched.
    pub graphs: AtomicU64,
    /// The kernels in those.
    pub graph_kernels: AtomicU64,
    /// Launches that had to wait.
    pub held: AtomicU64,
    /// When the job under way began; zero if there is none.
    pub job: AtomicU64,
    /// When the process last launched, waited to, or saw work end.
    pub active: AtomicU64,
    /// When the work in flight should end; zero once it has been seen to.
    pub backlog: AtomicU64,
    /// How long the launch that waits for a grant should take; zero if none waits.
    pub need: AtomicU64,
    /// From when that launch could have had the card.
    pub ready: AtomicU64,
    /// The longest launch since the daemon last cleared this.
    pub longest: AtomicU64,
    /// A stopwatch in one word. Stopped: its reading, doubled. Running: when it read zero, doubled, plus one.
    starved: AtomicU64,
    ended: AtomicU64,
    spans: [[AtomicU64; 2]; SPANS],
}

/// A job that is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// Its first launch, or when the program said that it began.
    pub began: u64,
    /// When its work had ended.
    pub ended: u64,
}

impl Page {
    /// A page that no daemon writes to.
    pub fn blank() -> Box<Self> {
        // SAFETY: it holds only integers.
        Box::new(unsafe { std::mem::zeroed() })
    }
}

impl Orders {
    /// Lets the process launch what should have ended by `until`, and wakes its held launches if that is news.
    pub fn allow(&self, until: u64, now: u64) {
        if self.until.load(Relaxed) != until {
            self.written.store(now, SeqCst);
            self.until.store(until, SeqCst);
            os::wake(&self.turn);
        }
    }

    pub(crate) fn is_fresh(&self, now: u64) -> bool {
        self.beat.load(Relaxed).abs_diff(now) < SILENCE
    }

    pub(crate) fn is_binding(&self, now: u64) -> bool {
        self.metered.load(Relaxed) != 0 && self.is_fresh(now)
    }
}

impl Reports {
    pub(crate) fn counts(&self) -> [&AtomicU64; 4] {
        [&self.kernels, &self.graphs, &self.graph_kernels, &self.held]
    }

    pub(crate) fn note_length(&self, launch: u64) {
        if launch > self.longest.load(Relaxed) {
            self.longest.store(launch, Relaxed);
        }
    }

    /// For how long in all a launch has been held while the process had nothing in flight.
    pub fn starved(&self, now: u64) -> u64 {
        let word = self.starved.load(Relaxed);
        if word & 1 == 1 { now.saturating_sub(word >> 1) } else { word >> 1 }
    }

    /// Whether that is so now.
    pub fn is_starved(&self) -> bool {
        self.starved.load(Relaxed) & 1 == 1
    }

    pub(crate) fn set_starved(&self, starved: bool, at: u64) {
        if starved != self.is_starved() {
            let reading = self.starved(at);
            self.starved
                .store(if starved { at.saturating_sub(reading) << 1 | 1 } else { reading << 1 }, Relaxed);
        }
    }

    pub(crate) fn push(&self, span: Span) {
        let count = self.ended.load(Relaxed);
        let [began, ended] = &self.spans[count as usize % SPANS];
        began.store(span.began, Relaxed);
        ended.store(span.ended, Relaxed);
        self.ended.store(count.wrapping_add(1), Release);
    }

    /// The jobs that have ended since `cursor` was last passed, but for any that have been overwritten.
    pub fn take_spans(&self, cursor: &mut u64) -> impl Iterator<Item = Span> + use<'_> {
        let count = self.ended.load(Acquire);
        let first = std::mem::replace(cursor, count).max(count.saturating_sub(SPANS as u64 - 1));
        (first..count).map(|index| {
            let [began, ended] = self.spans[index as usize % SPANS].each_ref().map(|time| time.load(Relaxed));
            Span { began, ended }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stopwatch_adds_up_its_spells() {
        let reports = &Page::blank().reports;
        reports.set_starved(true, 100);
        assert_eq!(reports.starved(130), 30);
        reports.set_starved(false, 150);
        reports.set_starved(true, 400);
        reports.set_starved(true, 405);
        assert_eq!(reports.starved(410), 60);
    }

    #[test]
    fn a_slow_reader_gets_the_newest_spans() {
        let (reports, mut cursor) = (&Page::blank().reports, 0);
        (0..1000).for_each(|began| reports.push(Span { began, ended: began + 1 }));
        let began: Vec<_> = reports.take_spans(&mut cursor).map(|span| span.began).collect();
        assert_eq!(began, (745..1000).collect::<Vec<_>>());
        assert_eq!(reports.take_spans(&mut cursor).count(), 0);
    }
}
