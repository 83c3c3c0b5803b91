//! What a meter notices between a program's calls, and when it should look.

use crate::device::Device;
use crate::messages::Metering;
use crate::meter::{LONG_PAUSE, Meter};
use crate::time::{BRIEF_PAUSE, MICROSECOND, MILLISECOND, NEVER};

/// Between looks at work that is due to end, and at work that is not.
const SHORTEST_SLEEP: u64 = 50 * MICROSECOND;
const LONGEST_SLEEP: u64 = 2 * MILLISECOND;
/// The same for a program that is alone, and shows the end of each job by waiting for the card.
const SLEEP_BETWEEN_WAITS: u64 = 4 * MILLISECOND;
/// How late a look may come. Waking the thread that looks takes a system call.
const LATE_LOOK: u64 = 100 * MICROSECOND;

impl Meter {
    /// Notices what happens while the program makes no calls: a pause, or the end of a job. Returns how long to sleep.
    pub fn look(&mut self, now: u64, device: &mut impl Device) -> u64 {
        let sleep = self.look_at_job(now, device).max(SHORTEST_SLEEP);
        self.next_look = now.saturating_add(sleep);
        sleep
    }

    fn look_at_job(&mut self, now: u64, device: &mut impl Device) -> u64 {
        if self.jobs.began().is_none() || self.held > 0 {
            return NEVER;
        }
        let (quiet, is_alone) = (now.saturating_sub(self.worked), self.orders.metering == Metering::Alone);
        // Alone, the next launch can end the job in arrears, and each look may take the program's core.
        let least = self.patience().max(self.jobs.leeway(now).min(LONGEST_SLEEP)).max(quiet / 64);
        let least = if is_alone { least } else { 0 };
        // While launches keep coming they do the polling, and the driver's lock is better left to them.
        if self.calls > 0 || quiet < self.notice() {
            return self.notice().saturating_sub(quiet).max(least).max(quiet / 8);
        }
        self.poll(now, device);
        let Some(ended) = self.ended(now) else {
            let overdue = (now.saturating_sub(self.report.active) / 128).min(LONGEST_SLEEP / 2);
            let next = self.backlog.next_copy().unwrap_or(self.backlog.free());
            let least = if self.waits > 0 { least } else { 0 };
            return next.saturating_sub(now).clamp(SHORTEST_SLEEP + overdue, LONGEST_SLEEP).max(least);
        };
        let over = self.close_if_over(now);
        if self.jobs.began().is_none() {
            return NEVER;
        }
        let (expected, overlong) = (self.worked + self.costs.pause_after(self.last), ended + 2 * LONG_PAUSE);
        if !is_alone && (expected >= now + LONG_PAUSE || now >= overlong) {
            self.report.resumes = Some(expected);
        }
        let next = if self.report.resumes.is_some() || is_alone { over } else { over.min(overlong) };
        (next - now).min((quiet / 8).max(LONGEST_SLEEP))
    }

    /// Whether the next look would come too late after what the program has just done. It is then due at once.
    pub fn wants_look(&mut self, now: u64) -> bool {
        let is_alone = self.orders.metering == Metering::Alone;
        let late = if is_alone { self.patience().max(LONGEST_SLEEP) } else { 0 } + LATE_LOOK;
        let next = || self.backlog.next_copy().unwrap_or(self.backlog.free()).max(now + self.notice());
        let wants =
            self.next_look > now + late && self.jobs.began().is_some() && self.next_look > next() + late;
        if wants {
            self.next_look = now;
        }
        wants
    }

    /// How long a program that is alone can go unwatched because its waits tell all.
    fn patience(&self) -> u64 {
        if self.sampling.is_settled() { SLEEP_BETWEEN_WAITS.min(self.orders.deadline / 8) } else { 0 }
    }

    /// How long the program must have been quiet before a look can find anything. Background is in no hurry, and nor
    /// is a job that is expected to go on: each look may take the program's core.
    fn notice(&self) -> u64 {
        match self.jobs.linger(&self.orders, self.last, [self.worked; 2], 0) {
            Some(0) => 0,
            _ if self.orders.deadline == 0 => 2 * BRIEF_PAUSE,
            Some(linger) if self.orders.metering == Metering::On && !self.expects_pause() => {
                (linger / 2).clamp(BRIEF_PAUSE, LONG_PAUSE)
            }
            _ => BRIEF_PAUSE,
        }
    }

    fn expects_pause(&self) -> bool {
        self.costs.pause_after(self.last) >= LONG_PAUSE || self.backlog.next_copy().is_some()
    }
}
