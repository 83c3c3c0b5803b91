//! Who held memory over time.

use std::collections::BTreeMap;

use cotenant_core::{Bytes, Nanos, TenantId, VramConfig};
use serde_json::{Value, json};

use crate::wording::micros;

/// Past this many changes, those close together are told by the fullest of them.
const MOST_POINTS: usize = 2048;

#[derive(Clone, Debug, Default)]
struct Point {
    at: Nanos,
    rows: Vec<Bytes>,
    outsiders: Bytes,
}

impl Point {
    fn total(&self) -> Bytes {
        self.outsiders + self.rows.iter().copied().sum()
    }
}

/// Memory of one row that moved to the host.
#[derive(Clone, Copy, Debug)]
pub(super) struct Swap {
    pub row: usize,
    pub bytes: Bytes,
    pub from: Nanos,
    pub until: Nanos,
}

#[derive(Debug)]
pub(super) struct MemoryCurve {
    budget: Bytes,
    contexts: Bytes,
    held: BTreeMap<TenantId, Bytes>,
    /// The state before `latest`, in order.
    points: Vec<Point>,
    latest: Point,
    /// Changes closer together than this share a point.
    spacing: Nanos,
    /// Every swap, or every `stride`th once there are too many to tell apart, and how many there were.
    swaps: Vec<Swap>,
    stride: usize,
    swap_count: usize,
}

impl MemoryCurve {
    pub(super) fn new(config: &VramConfig) -> Self {
        let (held, points, latest, spacing, swaps, swap_count) = Default::default();
        Self {
            budget: config.budget,
            contexts: config.contexts,
            held,
            points,
            latest,
            spacing,
            swaps,
            stride: 1,
            swap_count,
        }
    }

    pub(super) fn swap(&mut self, swap: Swap) {
        self.swaps.extend(self.swap_count.is_multiple_of(self.stride).then_some(swap));
        self.swap_count += 1;
        if self.swaps.len() == MOST_POINTS {
            (self.swaps, self.stride) = (self.swaps.iter().copied().step_by(2).collect(), self.stride * 2);
        }
    }

    pub(super) fn hold(&mut self, tenant: TenantId, row: usize, bytes: Bytes, now: Nanos) {
        self.advance(now);
        let (before, rows) = (self.held.insert(tenant, bytes).unwrap_or_default(), &mut self.latest.rows);
        rows.resize(rows.len().max(row + 1), Bytes::ZERO);
        rows[row] = rows[row] - before + bytes;
    }

    pub(super) fn outsiders(&mut self, bytes: Bytes, now: Nanos) {
        self.advance(now);
        self.latest.outsiders = bytes;
    }

    fn advance(&mut self, now: Nanos) {
        if now > self.latest.at {
            push_spaced(&mut self.points, self.latest.clone(), self.spacing);
            self.latest.at = now;
        }
        if self.points.len() >= MOST_POINTS {
            self.spacing = now / (MOST_POINTS as u64 / 2) + Nanos(1);
            self.points = spaced(&self.points, self.spacing);
        }
    }

    /// Each point is its time, each row's MiB, and then the outsiders'. Each swap is its row, start, end and MiB.
    pub(super) fn to_json(&self, rows: usize, sharers: usize) -> Value {
        let most = MOST_POINTS / sharers;
        let spacing = if self.points.len() > most { self.latest.at / most as u64 } else { Nanos::ZERO };
        let point = |point: &Point| -> Value {
            let held = (0..rows).map(|row| point.rows.get(row).copied().unwrap_or_default());
            [micros(point.at)].into_iter().chain(held.chain([point.outsiders]).map(Bytes::as_mib)).collect()
        };
        let points: Value = spaced(&self.points, spacing).iter().chain([&self.latest]).map(point).collect();
        let swap = |it: &Swap| json!([it.row, micros(it.from), micros(it.until), it.bytes.as_mib()]);
        let swaps: Value = self.swaps.iter().map(swap).collect();
        json!({
            "budget": self.budget.as_mib(), "contexts": self.contexts.as_mib(), "points": points,
            "swaps": swaps, "swapCount": self.swap_count,
        })
    }
}

fn push_spaced(points: &mut Vec<Point>, point: Point, spacing: Nanos) {
    match points.last_mut() {
        Some(last) if point.at - last.at >= spacing => points.push(point),
        Some(last) if point.total() > last.total() => *last = Point { at: last.at, ..point },
        Some(_) => {}
        None => points.push(point),
    }
}

fn spaced(points: &[Point], spacing: Nanos) -> Vec<Point> {
    let mut fewer = Vec::new();
    points.iter().for_each(|point| push_spaced(&mut fewer, point.clone(), spacing));
    fewer
}
