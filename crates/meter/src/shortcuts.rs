//! Ways for known, short kernels to pass a meter with less than a request each.

use crate::costs::Key;
use crate::device::{Kind, Launch, Stream, StreamName};
use crate::messages::Metering;
use crate::meter::{LONG_PAUSE, Meter};
use crate::request::Request;
use crate::time::{BRIEF_PAUSE, MICROSECOND, NEVER};

/// How old the report of a foreground that keeps launching may get. An eager program would lose a tenth of its speed
/// if every launch went the long way.
const UNREPORTED: u64 = 250 * MICROSECOND;

impl Meter {
    /// For a caller that knows what the program does next: lets up to `most` more of a launch that may go follow it,
    /// one every `spacing`, as far as each would have passed by itself. Returns how many.
    pub fn repeat(&mut self, request: &mut Request, most: u64, spacing: u64, now: u64) -> u64 {
        let Launch { stream, key, kind } = request.launch;
        let start = request.start(&self.backlog, now);
        let (granted, room) =
            (self.orders.until.saturating_sub(start), self.orders.depth.checked_sub(start - now));
        let is_plain = request.timing.is_none() && request.long.is_none();
        let Some(room) = room.filter(|_| is_plain && spacing <= BRIEF_PAUSE) else { return 0 };
        let take = |cost: u64, untimed: u64| {
            most.min(untimed)
                .min(granted / cost.max(spacing))
                .min((room / cost.max(spacing)).saturating_add(1))
        };
        let Some((cost, count)) = self.costs.launching_untimed(key, take) else { return 0 };
        request.wants_mark |= self.backlog.add(stream, kind, cost.max(spacing) * count, now);
        self.jobs.add(count, cost * count, false, false);
        self.stretches.add_busy(cost * count);
        self.worked = now + spacing * count;
        count
    }

    /// The short way for a foreground that nothing holds: takes a kernel into the job under way if it needs no call to
    /// the device and no report, and returns its cost.
    #[inline]
    pub fn launch_known(&mut self, stream: StreamName, key: Key, now: u64) -> Option<u64> {
        let is_alone = self.orders.metering == Metering::Alone;
        let goes_on = now <= self.worked + BRIEF_PAUSE && !self.jobs.is_overtaken(&self.orders, false, now);
        self.jobs.began().filter(|_| goes_on && (is_alone || self.is_routine(key, now)))?;
        let take = |cost, _| self.backlog.add_unmarked(stream, cost, is_alone, now).into();
        let (cost, _) = self.costs.launching_untimed(key, take)?;
        self.jobs.add(1, cost, false, false);
        if !is_alone {
            self.stretches.launching(key, 0, self.backlog.end(now) - now, now);
            self.stretches.add_busy(cost);
        }
        (self.last, self.worked) = (key, now);
        Some(cost)
    }

    /// Whether the card need not hear of a launch in company yet.
    #[inline]
    fn is_routine(&self, key: Key, now: u64) -> bool {
        self.orders.until == NEVER
            && now < self.report.active + UNREPORTED
            && self.stretches.is_open()
            && self.report.resumes.is_none()
            && self.costs.pause_after(key) < LONG_PAUSE
    }

    /// If such kernels need only be added up from here on: their stream, and how much work they may come to.
    #[inline]
    pub fn room_for_sums(&self, stream: StreamName) -> Option<(Stream, u64)> {
        self.sampling.skips().then(|| self.backlog.loose_room(stream)).flatten()
    }

    /// So many `launches` with so much `work` have been added up `since` then.
    pub fn add_sum(&mut self, stream: Stream, launches: u64, work: u64, since: u64, now: u64) {
        self.backlog.add(stream, Kind::Kernel, work, since);
        self.jobs.add(launches, work, false, false);
        self.last = Key::default();
        self.work(now);
    }
}
