//! What a gate keeps under its lock, and how that is brought up to date with the page.

use cotenant_meter::{Meter, Metering, Orders, Stream};

use crate::events::Events;
use crate::page::Page;
use crate::sums::Sums;

/// Never locked during a launch, which can wait for another thread's.
#[derive(Default)]
pub struct State {
    pub meter: Meter,
    pub events: Events,
    /// The stream whose launches are added up, and when they were last taken.
    pub summed: (Stream, u64),
}

impl State {
    pub fn read_orders(&mut self, page: &Page, now: u64) {
        self.meter.orders = if self.events.is_shut { Orders::default() } else { page.orders.read(now) };
        if self.meter.times_all && self.meter.orders.metering == Metering::Alone {
            self.meter.orders.metering = Metering::On;
        }
    }

    #[inline]
    pub fn take_sums(&mut self, sums: &Sums, now: u64) {
        let since = std::mem::replace(&mut self.summed.1, now);
        if let Some((launches, work)) = sums.take() {
            self.meter.add_sum(self.summed.0, launches, work, since, now);
        }
    }

    pub fn write_report(&mut self, page: &Page, now: u64) {
        self.meter.take_ended().for_each(|job| page.reports.push(job));
        page.reports.write(&self.meter.report(now));
    }
}
