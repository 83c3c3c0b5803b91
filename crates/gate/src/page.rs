//! The memory that one process's gate shares with the daemon. Any bit pattern is valid, and zeros are an open gate.
//!
//! Times on it are those of the gates' clock. The daemon's clock reads zero at its `epoch`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use cotenant_meter::{Job, MILLISECOND, Metering, NEVER, Narrowing, Orders, Report, Work};

use crate::memory_page::MemoryPage;
use crate::os;

/// Goes up with any change to [`Page`].
pub const LAYOUT: u32 = 7;
/// A gate opens when the daemon has been silent for this long.
const SILENCE: u64 = 500 * MILLISECOND;
const JOBS: usize = 256;

/// What the two sides tell each other.
#[derive(Debug)]
#[repr(C)]
pub struct Page {
    /// Written by the daemon.
    pub orders: OrdersHalf,
    /// Written by the gate.
    pub reports: ReportsHalf,
    /// Written by both.
    pub memory: MemoryPage,
}

/// The daemon's half.
#[derive(Debug)]
#[repr(C, align(128))]
pub struct OrdersHalf {
    /// When the daemon last showed that it is alive.
    beat: AtomicU64,
    pub(crate) metering: AtomicU32,
    /// Changes with what may be launched; held launches sleep on it.
    pub(crate) turn: AtomicU32,
    words: Words<10>,
}

/// The gate's half.
#[derive(Debug)]
#[repr(C, align(128))]
pub struct ReportsHalf {
    /// Kernels launched by themselves.
    pub kernels: AtomicU64,
    /// Graphs launched.
    pub graphs: AtomicU64,
    /// The kernels in those.
    pub graph_kernels: AtomicU64,
    /// Launches that had to wait.
    pub held: AtomicU64,
    words: Words<16>,
    ended: AtomicU64,
    jobs: [Words<9>; JOBS],
}

/// Written first to last and read last to first, so that a reader who sees a new word sees all those before it.
#[derive(Debug)]
#[repr(C)]
struct Words<const N: usize>([AtomicU64; N]);

impl<const N: usize> Words<N> {
    fn write(&self, values: [u64; N]) {
        self.0.iter().zip(values).for_each(|(word, value)| word.store(value, Release));
    }

    fn read(&self) -> [u64; N] {
        let mut values = [0; N];
        values.iter_mut().zip(&self.0).rev().for_each(|(value, word)| *value = word.load(Acquire));
        values
    }
}

impl Page {
    /// A page that no daemon writes to.
    pub fn blank() -> Box<Self> {
        // SAFETY: it holds only integers.
        Box::new(unsafe { std::mem::zeroed() })
    }
}

impl OrdersHalf {
    /// Gives the orders at the daemon's `now`, and wakes held launches if that is news to them.
    pub fn write(&self, orders: &Orders, now: u64, epoch: u64) {
        let Orders {
            metering,
            until,
            granted,
            depth,
            linger,
            period,
            deadline,
            contended,
            narrowing,
            copies_until,
        } = *orders;
        let Narrowing { percent, over } = narrowing;
        let [now, until, granted, contended, copies_until] =
            [now, until, granted, contended, copies_until].map(|it| it.saturating_add(epoch));
        let [.., told_copies, told_percent, told_over, told_until] = self.words.read();
        self.beat.store(now, Relaxed);
        self.words.write([
            depth,
            linger,
            period,
            deadline,
            contended,
            granted,
            copies_until,
            percent,
            over,
            until,
        ]);
        self.metering.store(metering as u32, SeqCst);
        if [copies_until, percent, over, until] != [told_copies, told_percent, told_over, told_until] {
            os::wake(&self.turn);
        }
    }

    /// Opens the gate at once, and has it look for the next daemon.
    pub fn abandon(&self) {
        self.write(&Orders::default(), 0, 0);
    }

    pub(crate) fn read(&self, now: u64) -> Orders {
        let metering = if self.is(Metering::Alone) { Metering::Alone } else { Metering::On };
        if self.is(Metering::Off) || !self.is_fresh(now) {
            return Orders::default();
        }
        let [depth, linger, period, deadline, contended, granted, copies_until, percent, over, until] =
            self.words.read();
        let narrowing = Narrowing { percent, over };
        Orders {
            metering,
            until,
            granted,
            depth,
            linger,
            period,
            deadline,
            contended,
            narrowing,
            copies_until,
        }
    }

    #[inline(always)]
    pub(crate) fn is(&self, metering: Metering) -> bool {
        self.metering.load(Acquire) == metering as u32
    }

    #[inline(always)]
    pub(crate) fn holds_nothing(&self) -> bool {
        let [.., until] = &self.words.0;
        until.load(Acquire) == NEVER
    }

    pub(crate) fn is_fresh(&self, now: u64) -> bool {
        self.beat.load(Relaxed).abs_diff(now) < SILENCE
    }
}

impl ReportsHalf {
    pub(crate) fn counts(&self) -> [&AtomicU64; 4] {
        [&self.kernels, &self.graphs, &self.graph_kernels, &self.held]
    }

    pub(crate) fn write(&self, report: &Report) {
        let Report {
            work: Work { time, busy, launches, pauses },
            active,
            need,
            ready,
            lost,
            longest,
            longest_whole,
            copied,
            ..
        } = *report;
        let [job, backlog, resumes, host_bound, starved] =
            [report.job, report.backlog, report.resumes, report.host_bound, report.starved]
                .map(|time| time.unwrap_or(0));
        // A spell of starving leaves `starved` before it joins `lost`, so that it is never seen in both.
        self.words.write([
            time,
            busy,
            launches,
            pauses,
            longest,
            longest_whole,
            copied,
            active,
            backlog,
            resumes,
            host_bound,
            ready,
            need,
            starved,
            lost,
            job,
        ]);
    }

    /// The latest report, on the daemon's clock.
    pub fn read(&self, epoch: u64) -> Report {
        let [
            time,
            busy,
            launches,
            pauses,
            longest,
            longest_whole,
            copied,
            active,
            backlog,
            resumes,
            host_bound,
            ready,
            need,
            starved,
            lost,
            job,
        ] = self.words.read();
        let [job, backlog, resumes, host_bound, starved] = [job, backlog, resumes, host_bound, starved]
            .map(|time| (time > 0).then(|| time.saturating_sub(epoch)));
        let [active, ready, copied] = [active, ready, copied].map(|time| time.saturating_sub(epoch));
        let work = Work { time, busy, launches, pauses };
        Report {
            job,
            work,
            active,
            backlog,
            resumes,
            host_bound,
            need,
            ready,
            starved,
            lost,
            longest,
            longest_whole,
            copied,
        }
    }

    pub(crate) fn push(&self, Job { began, ended, waited, skipped, is_unsure, is_startup, work }: Job) {
        let count = self.ended.load(Relaxed);
        let Work { time, busy, launches, pauses } = work;
        let flags = u64::from(is_unsure) | u64::from(is_startup) << 1;
        let words = [began, ended - began, waited, skipped, flags, time, busy, launches, pauses];
        self.jobs[count as usize % JOBS].write(words);
        self.ended.store(count.wrapping_add(1), Release);
    }

    /// The jobs that have ended since `cursor` was last passed, but for any that have been overwritten.
    pub fn take_jobs(&self, cursor: &mut u64, epoch: u64) -> impl Iterator<Item = Job> + use<'_> {
        let count = self.ended.load(Acquire);
        let first = std::mem::replace(cursor, count).max(count.saturating_sub(JOBS as u64 - 1));
        (first..count).map(move |index| {
            let [began, latency, waited, skipped, flags, time, busy, launches, pauses] =
                self.jobs[index as usize % JOBS].read();
            // A job can be older than a restarted daemon.
            let began = began.saturating_sub(epoch);
            Job {
                began,
                ended: began.saturating_add(latency),
                waited,
                skipped,
                is_unsure: flags & 1 != 0,
                is_startup: flags & 2 != 0,
                work: Work { time, busy, launches, pauses },
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn orders_and_reports_cross_it_onto_the_other_clock() {
        let page = Page::blank();
        assert_eq!(page.orders.read(0), Orders::default());
        let (metering, depth, linger, period, deadline) = (Metering::On, 4, 5, 6, 7);
        let narrowing = Narrowing { percent: 8, over: 9 };
        let orders = Orders {
            metering,
            until: 1,
            granted: 2,
            contended: 3,
            depth,
            linger,
            period,
            deadline,
            narrowing,
            copies_until: 10,
        };
        page.orders.write(&orders, 9, 100);
        assert_eq!(
            page.orders.read(110),
            Orders { until: 101, granted: 102, contended: 103, copies_until: 110, ..orders }
        );
        assert_eq!(page.orders.read(110 + 500 * MILLISECOND), Orders::default());

        let work = Work { time: 1, busy: 2, launches: 3, pauses: 4 };
        let at = |epoch: u64| {
            let [job, backlog, resumes, starved, host_bound] =
                [10, 11, 12, 13, 16].map(|it| Some(it + epoch));
            let (active, ready) = (14 + epoch, 15 + epoch);
            Report {
                job,
                work,
                active,
                backlog,
                resumes,
                host_bound,
                need: 5,
                ready,
                starved,
                lost: 6,
                longest: 7,
                longest_whole: 8,
                copied: 17 + epoch,
            }
        };
        page.reports.write(&at(100));
        assert_eq!(page.reports.read(100), at(0));
    }

    #[test]
    fn a_job_crosses_it_whole() {
        let (reports, work) = (&Page::blank().reports, Work { time: 5, busy: 6, launches: 7, pauses: 8 });
        let job = Job { began: 1, ended: 2, waited: 3, skipped: 4, is_unsure: true, is_startup: false, work };
        reports.push(Job { began: 101, ended: 102, ..job });
        assert_eq!(Vec::from_iter(reports.take_jobs(&mut 0, 100)), [job]);
    }

    #[test]
    fn a_slow_reader_gets_the_newest_jobs() {
        let (reports, mut cursor) = (&Page::blank().reports, 0);
        (0..1000).for_each(|began| reports.push(Job { began, ended: began + 1, ..Job::default() }));
        let began: Vec<_> = reports.take_jobs(&mut cursor, 0).map(|job| job.began).collect();
        assert_eq!(began, (745..1000).collect::<Vec<_>>());
        assert_eq!(reports.take_jobs(&mut cursor, 0).count(), 0);
    }
}
