//! Where a process's jobs begin and end: where it says, or else where its use of the card does.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::MILLISECOND;
use crate::page::{Page, Span};

/// A pause longer than this, or than an eighth of the period, always parts two jobs.
const LONGEST_PAUSE: u64 = 4 * MILLISECOND;
/// The part of the learned pause that each job forgets.
const FORGETTING: u64 = 128;

/// The methods that can begin a job say whether they did.
#[derive(Debug, Default)]
pub struct Jobs {
    /// When the job under way began.
    began: Option<u64>,
    last: Option<Span>,
    /// The jobs that the program has begun and not yet ended; they count as one.
    declared: u32,
    /// Whether the program began the job under way.
    is_exact: bool,
    /// Whether the program has waited for all its work, and launched nothing since.
    has_waited: bool,
    /// The longest pause that has lately turned out to lie within a job.
    pause: u64,
}

impl Jobs {
    pub fn is_open(&self) -> bool {
        self.began.is_some()
    }

    /// A launch is about to be made; the work before it ended at `drained`, if it has.
    pub fn launching(&mut self, page: &Page, now: u64, drained: impl FnOnce() -> Option<u64>) -> bool {
        let period = page.orders.period.load(Relaxed);
        match (self.began, self.last) {
            _ if self.goes_on(page, now) => return false,
            (Some(_), _) => self.close(page, drained().unwrap_or(now)),
            (None, Some(last)) if period > 0 && !is_due(page, last.began, now) && !self.is_exact => {
                let pause = now.saturating_sub(last.ended);
                if pause <= LONGEST_PAUSE.min(period / 8) {
                    self.pause = self.pause.max(pause + pause / 2);
                }
            }
            (None, _) => {}
        }
        self.has_waited = false;
        self.open(page, now, false)
    }

    /// A launch is about to be made, which changes nothing if it belongs to the job under way; says if it does.
    #[inline]
    pub fn goes_on(&mut self, page: &Page, now: u64) -> bool {
        // A foreground that has fallen behind leaves no pause between its jobs.
        let is_over = |began| self.has_waited && self.declared == 0 && is_due(page, began, now);
        let goes_on = self.began.is_some_and(|began| !is_over(began));
        self.has_waited &= !goes_on;
        goes_on
    }

    /// How long the job under way can go unwatched: the less, the nearer it is to the length of the last.
    pub fn leeway(&self, now: u64) -> u64 {
        let expected = self.began.unwrap_or(now) + self.last.map_or(0, |last| last.ended - last.began);
        if now < expected { (expected - now) / 2 } else { (now - expected) / 8 }
    }

    /// The program has waited for the card; says whether it had launched anything since it last did.
    pub fn waited(&mut self) -> bool {
        !std::mem::replace(&mut self.has_waited, true)
    }

    /// The program begins a job; the work before it should end at `backlog`.
    pub fn begin(&mut self, page: &Page, now: u64, backlog: u64) -> bool {
        self.declared += 1;
        if self.declared > 1 {
            return false;
        }
        self.close(page, backlog);
        self.open(page, now, true)
    }

    pub fn end(&mut self) {
        self.declared = self.declared.saturating_sub(1);
    }

    /// For how long the card must be left alone for the job to be over; nothing while the program says it is not.
    pub fn linger(&self, page: &Page) -> Option<u64> {
        let is_foreground = page.orders.period.load(Relaxed) > 0;
        let linger =
            if self.is_exact && is_foreground { 0 } else { page.orders.linger.load(Relaxed).max(self.pause) };
        (self.declared == 0).then_some(linger)
    }

    pub fn close(&mut self, page: &Page, ended: u64) {
        let Some(began) = self.began.take() else { return };
        let span = Span { began, ended: ended.max(began) };
        (self.last, self.pause) = (Some(span), self.pause - self.pause / FORGETTING);
        page.reports.push(span);
        page.reports.job.store(0, SeqCst);
    }

    fn open(&mut self, page: &Page, now: u64, is_exact: bool) -> bool {
        (self.began, self.is_exact) = (Some(now), is_exact);
        page.reports.active.store(now, SeqCst);
        self.publish(page);
        true
    }

    pub fn publish(&self, page: &Page) {
        page.reports.job.store(self.began.unwrap_or(0), SeqCst);
    }
}

/// Whether the job after one that `began` could be beginning.
fn is_due(page: &Page, began: u64, now: u64) -> bool {
    let period = page.orders.period.load(Relaxed);
    period > 0 && now.saturating_sub(began) >= period / 4 * 3
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = MILLISECOND;

    fn foreground() -> (Box<Page>, Jobs) {
        let page = Page::blank();
        page.orders.period.store(32 * MS, Relaxed);
        page.orders.linger.store(MS / 5, Relaxed);
        (page, Jobs::default())
    }

    #[test]
    fn a_pause_within_a_job_is_learned_but_the_gap_between_jobs_is_not() {
        let (page, mut jobs) = foreground();
        for (began, ended, linger) in [(100, 105, MS / 5), (132, 137, MS / 5), (139, 142, 3 * MS)] {
            assert!(jobs.launching(&page, began * MS, || None));
            assert_eq!(jobs.linger(&page), Some(linger));
            jobs.close(&page, ended * MS);
        }
    }

    #[test]
    fn late_jobs_are_parted_where_the_program_waits() {
        let (page, mut jobs) = foreground();
        jobs.launching(&page, 100 * MS, || None);
        jobs.waited();
        assert!(!jobs.launching(&page, 110 * MS, || None), "too early to be the next");
        assert!(!jobs.launching(&page, 130 * MS, || None), "it has not waited");
        jobs.waited();
        assert!(jobs.launching(&page, 141 * MS, || Some(140 * MS)));
        let spans: Vec<_> = page.reports.take_spans(&mut 0).collect();
        assert_eq!(spans, [Span { began: 100 * MS, ended: 140 * MS }]);
    }

    #[test]
    fn a_job_is_watched_closely_only_about_its_usual_end() {
        let (page, mut jobs) = foreground();
        jobs.launching(&page, 100 * MS, || None);
        jobs.close(&page, 110 * MS);
        jobs.launching(&page, 132 * MS, || None);
        assert_eq!([134, 140, 142, 150].map(|now| jobs.leeway(now * MS)), [4 * MS, MS, 0, MS]);
    }

    #[test]
    fn declared_jobs_nest_and_outlast_pauses() {
        let (page, mut jobs) = foreground();
        assert!(jobs.begin(&page, MS, MS) && !jobs.begin(&page, MS, MS));
        jobs.end();
        jobs.waited();
        assert!(!jobs.launching(&page, 90 * MS, || Some(MS)));
        assert_eq!(jobs.linger(&page), None);
        jobs.end();
        assert_eq!(jobs.linger(&page), Some(0));
    }
}
