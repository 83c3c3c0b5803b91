//! Keeps the end of every batch in step with the rates that it runs at.

use cotenant_core::Nanos;

use super::Engine;
use crate::cost::{larger, smaller};
use crate::physics::{float, nanos};

impl Engine {
    /// Brings touched banks up to date, and with them all others that a change of the clock or of memory's load affects.
    #[inline]
    pub(super) fn settle(&mut self) {
        if self.touched.is_empty() {
            return;
        }
        let touched = std::mem::take(&mut self.touched);
        let (mut stale, mut load_changed) = (touched, false);
        for first in touched.iter() {
            let bank = &mut self.banks[first];
            let uses = bank.share(&self.physics, &self.launches);
            if uses.memory || self.loaded.contains(first) {
                self.loaded.set(first, uses.memory);
                load_changed = true;
            }
            if uses.tensor != self.tensor.contains(first) {
                self.tensor.set(first, uses.tensor);
            }
            if bank.cohorts.is_empty() {
                self.busy.set(first, false);
            }
        }
        let clock =
            smaller(self.allowed_clock, if self.tensor.is_empty() { 1.0 } else { self.physics.tensor_clock });
        if clock != self.clock {
            (self.clock, stale, load_changed) = (clock, stale | self.busy, true);
        }
        if load_changed {
            self.load_memory();
            stale |= self.loaded;
        }
        for first in stale.iter() {
            self.retime(first);
        }
        for first in touched.iter() {
            self.merge_around(first);
        }
    }

    /// Moves the end of each batch of a bank to where the present rates put it.
    #[inline]
    fn retime(&mut self, first: usize) {
        let bank = &mut self.banks[first];
        let stretch = self.memory.stretches[bank.zone as usize];
        let mut earliest = u64::MAX;
        for cohort in &mut bank.cohorts {
            let fresh = cohort.batch == 0;
            if fresh {
                self.launches[cohort.stream as usize].choose_batch(cohort);
            }
            let mut span =
                larger(cohort.least, cohort.needs.pace.on_shared_port(bank.port_delay).time(stretch));
            let clock = smaller(self.clock, 1.0 - cohort.needs.pace.droop);
            if cohort.work != f64::from(cohort.blocks) || clock != 1.0 {
                span *= cohort.work / (f64::from(cohort.blocks) * clock);
            }
            span = larger(span, 1.0);
            if fresh {
                (cohort.end, cohort.span) = (self.now + nanos(span), span);
            } else if (span - cohort.span).abs() > 1e-12 * span {
                let left = float(cohort.end - self.now) * span / cohort.span;
                (cohort.end, cohort.span) = (self.now + nanos(larger(left, 1.0)), span);
            }
            earliest = earliest.min(cohort.end.0);
        }
        if bank.end.0 != earliest {
            bank.end = Nanos(earliest);
            self.ends.set(first, bank.end);
        }
    }
}
