//! Whole waves in one step.
//!
//! A cohort is steady while each batch that ends is replaced by an equal one from the same launch. That
//! changes no rate anywhere, so all steady cohorts can jump together to the next event of another kind.

use cotenant_core::Nanos;

use super::bank::Cohort;
use super::launch::Launch;
use super::state::Engine;

impl Launch {
    /// Whether a cohort would be as it is now after a batch of it was replaced.
    #[inline]
    pub(super) fn repeats(&self, cohort: &Cohort) -> bool {
        self.grid.sequel.is_none()
            && cohort.batch == self.batch_of(cohort.blocks)
            && cohort.work == f64::from(cohort.batch)
    }

    #[inline]
    fn keeps_up(&self, first: usize, cohort: &Cohort) -> bool {
        self.unplaced > 2 * self.resident && self.first_in_line.contains(first) && self.repeats(cohort)
    }
}

impl Engine {
    /// Moves steady cohorts past every end before `limit`, another cohort's end, or their launch's last wave.
    pub(super) fn skip_waves(&mut self, limit: Nanos) {
        let horizon = self.horizon(limit);
        if horizon <= self.ends.next() {
            return;
        }
        for first in self.busy.iter() {
            let bank = &mut self.banks[first];
            if bank.end >= horizon {
                continue;
            }
            // Only steady cohorts end before the horizon, and only the youngest on an SM is steady.
            let Some((cohort, older)) = bank.cohorts.split_last_mut() else { continue };
            let waves = (horizon - cohort.end).0.div_ceil(cohort.period().0);
            cohort.end += cohort.period() * waves;
            self.launches[cohort.stream as usize].unplaced -= waves as u32 * cohort.batch * bank.sms;
            bank.end = older.iter().fold(cohort.end, |end, cohort| end.min(cohort.end));
            self.ends.set(first, bank.end);
        }
    }

    /// The time before which nothing happens but the replacement of steady batches.
    fn horizon(&mut self, mut horizon: Nanos) -> Nanos {
        for &stream in &self.queue {
            let launch = &mut self.launches[stream as usize];
            (launch.flow, launch.batches) = (0.0, 0);
        }
        for first in self.busy.iter() {
            let bank = &self.banks[first];
            let Some((cohort, older)) = bank.cohorts.split_last() else { continue };
            horizon = older.iter().fold(horizon, |end, cohort| end.min(cohort.end));
            let launch = &mut self.launches[cohort.stream as usize];
            if launch.keeps_up(first, cohort) {
                launch.batches += cohort.batch * bank.sms;
                launch.flow += f64::from(cohort.batch * bank.sms) / cohort.period().0 as f64;
            } else {
                horizon = horizon.min(cohort.end);
            }
        }
        for launch in self.queue.iter().map(|&stream| &self.launches[stream as usize]) {
            if launch.batches > 0 {
                // Each cohort may end one batch more than its rate accounts for.
                let last_wave = if launch.grid.cluster > 1 { launch.resident } else { 1 };
                let spare = launch.unplaced - launch.batches - last_wave;
                horizon = horizon.min(self.now + Nanos((f64::from(spare) / launch.flow) as u64));
            }
        }
        horizon
    }
}
