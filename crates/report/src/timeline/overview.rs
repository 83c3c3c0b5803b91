//! The whole run in buckets, which double in width whenever there would be too many.

use cotenant_core::Nanos;
use serde_json::{Value, json};

use crate::tally::Stretch;

const MOST_BUCKETS: usize = 2048;
/// Buckets over all rows of all runs on a page.
const PAGE_ALLOWANCE: usize = 40_000;

#[derive(Clone, Copy, Debug, Default)]
struct Bucket {
    busy: Nanos,
    /// Nanoseconds of work, and bytes of traffic, spread evenly over the stretches that did them.
    work: f64,
    traffic: f64,
    misses: u64,
    least_window: Option<Nanos>,
}

impl Bucket {
    fn merged(self, other: &Self) -> Self {
        Self {
            busy: self.busy + other.busy,
            work: self.work + other.work,
            traffic: self.traffic + other.traffic,
            misses: self.misses + other.misses,
            least_window: self.least_window.into_iter().chain(other.least_window).min(),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Overview {
    width: Nanos,
    end: Nanos,
    rows: Vec<Vec<Bucket>>,
}

impl Default for Overview {
    fn default() -> Self {
        Self { width: Nanos::micros(1), end: Nanos::ZERO, rows: Vec::new() }
    }
}

impl Overview {
    pub(super) fn width(&self) -> Nanos {
        self.width
    }

    /// Makes room for a run that lasts until `instant`.
    pub(super) fn reach(&mut self, instant: Nanos) {
        self.end = self.end.max(instant);
        while self.index(self.end) >= MOST_BUCKETS {
            self.coarsen();
        }
    }

    fn index(&self, instant: Nanos) -> usize {
        usize::try_from(instant.0 / self.width.0).unwrap_or(usize::MAX)
    }

    fn coarsen(&mut self) {
        self.width = self.width * 2;
        for row in &mut self.rows {
            *row = row.chunks(2).map(|pair| pair.iter().fold(Bucket::default(), Bucket::merged)).collect();
        }
    }

    fn bucket(&mut self, row: usize, index: usize) -> &mut Bucket {
        self.rows.resize_with(self.rows.len().max(row + 1), Vec::new);
        let row = &mut self.rows[row];
        row.resize(row.len().max(index + 1), Bucket::default());
        &mut row[index]
    }

    pub(super) fn add_stretch(&mut self, row: usize, stretch: &Stretch) {
        self.reach(stretch.until);
        let length = stretch.until - stretch.from;
        for index in self.index(stretch.from)..=self.index(stretch.until) {
            let start = self.width * index as u64;
            let busy = stretch.until.min(start + self.width) - stretch.from.max(start);
            let share = if length.is_zero() { 1.0 } else { busy.0 as f64 / length.0 as f64 };
            let (work, traffic) = (stretch.work.0 as f64 * share, stretch.traffic.0 as f64 * share);
            let bucket = self.bucket(row, index);
            *bucket =
                bucket.merged(&Bucket { busy, work, traffic, misses: 0, least_window: stretch.least_window });
        }
    }

    pub(super) fn add_miss(&mut self, row: usize, at: Nanos) {
        self.reach(at);
        self.bucket(row, self.index(at)).misses += 1;
    }

    /// A copy that fits in a `sharers`-th of a page.
    pub(super) fn within(&self, sharers: usize) -> Self {
        let mut coarser = self.clone();
        while coarser.index(coarser.end) > (PAGE_ALLOWANCE / sharers / self.rows.len().max(1)).max(16) {
            coarser.coarsen();
        }
        coarser
    }

    /// Busy time and work in thousandths of each bucket, traffic in GB/s, and the least window's work in microseconds.
    pub(super) fn row_json(&self, row: usize) -> Value {
        let series = |value: &dyn Fn(Bucket, f64) -> Value| -> Value {
            let starts =
                (0..self.end.0.div_ceil(self.width.0)).map(|index| (index as usize, self.width * index));
            let bucket = |index| {
                self.rows.get(row).and_then(|row: &Vec<Bucket>| row.get(index).copied()).unwrap_or_default()
            };
            starts
                .map(|(index, start)| value(bucket(index), self.width.min(self.end - start).0 as f64))
                .collect()
        };
        let rounded = |value: f64| Value::from(value.round() as u64);
        json!({
            "busy": series(&|it, width| rounded(1e3 * it.busy.0 as f64 / width)),
            "work": series(&|it, width| rounded(1e3 * it.work / width)),
            "traffic": series(&|it, width| rounded(it.traffic / width)),
            "misses": series(&|it, _| it.misses.into()),
            "least": series(&|it, _| it.least_window.map_or(-1, |work| (work.0 / 1000) as i64).into()),
        })
    }
}
