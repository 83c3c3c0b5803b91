//! How long a tenant's work waited for memory that had been taken from it, or that it asked for.

use cotenant_core::Nanos;

use super::tenant::Account;

impl Account {
    pub(super) fn set_busy(&mut self, busy: bool, now: Nanos) {
        self.holding.busy_since = busy.then(|| self.holding.busy_since.unwrap_or(now));
    }

    /// Its memory is there. A first load is no wait, since nothing was taken from it.
    pub(super) fn end_wait(&mut self, now: Nanos) {
        let asked = self.holding.asked_at.take();
        let work = self.jobs.front().map(|job| job.arrived).into_iter().chain(self.holding.busy_since).min();
        let absent = work.filter(|_| self.was_resident && !self.resident).map(|at| at.max(self.absence.0));
        if let Some(since) = asked.into_iter().chain(absent).min().filter(|&since| since < now) {
            let longest = self.counts.longest_vram_wait_ms.get_or_insert(0.0);
            *longest = longest.max((now - since).as_millis());
            self.counts.vram_waits += 1;
        }
    }
}
