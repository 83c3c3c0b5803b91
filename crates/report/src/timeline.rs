//! What a page draws of a run, in a size that does not grow with its length.
//!
//! The whole run is kept in coarse buckets. Each stretch and job is kept only for the start of the run and
//! around misses.

mod excerpts;
mod memory;
mod overview;

use std::collections::BTreeMap;
use std::sync::Arc;

use cotenant_core::{Ending, Ground, Header, Nanos, Observer, SmCount, Step, TenantId};
use serde_json::{Value, json};

use crate::event_stream::EventStream;
use crate::tally::{JobEnd, Latencies, Outcome, RunEvent, Stretch, TenantInfo};
use crate::wording::{drop_cause, ground, micros, partition};
use excerpts::{Excerpts, Mark, Shape};
use memory::{MemoryCurve, Swap};
use overview::Overview;

/// Tenants with a row of their own; the others share one more.
const MOST_ROWS: usize = 24;
/// Distinct captions of marks; past them, a late job's largest cause goes unnamed.
const MOST_CAPTIONS: usize = 512;
/// Latencies kept one by one, over all rows.
const SAMPLE_ALLOWANCE: usize = 1 << 18;

/// Gathers a [`Timeline`] as a run's steps go by.
#[derive(Debug)]
pub struct Recorder {
    stream: EventStream,
    events: Vec<RunEvent>,
    /// Each present tenant's row and deadline.
    tenant_rows: BTreeMap<TenantId, (usize, Option<Nanos>)>,
    sample_allowance: usize,
    timeline: Timeline,
}

/// A run as a [`Page`](crate::Page) draws it.
#[derive(Debug)]
pub struct Timeline {
    sms: SmCount,
    end: Nanos,
    rows: Vec<Row>,
    captions: BTreeMap<String, usize>,
    overview: Overview,
    excerpts: Excerpts,
    memory: MemoryCurve,
}

#[derive(Debug)]
struct Row {
    /// Absent for the row that the others share.
    who: Option<TenantInfo>,
    latencies: Latencies,
}

impl Recorder {
    /// A recorder of the run that `header` describes.
    pub fn new(header: &Header) -> Self {
        let (rows, captions, overview, excerpts) = Default::default();
        let memory = MemoryCurve::new(&header.config.vram);
        let timeline =
            Timeline { sms: header.sms, end: Nanos::ZERO, rows, captions, overview, excerpts, memory };
        let (stream, sample_allowance) = (EventStream::new(header), SAMPLE_ALLOWANCE);
        Self { stream, events: Vec::new(), tenant_rows: BTreeMap::new(), sample_allowance, timeline }
    }

    /// The timeline of the whole run.
    pub fn finish(mut self, ending: &Ending) -> Timeline {
        let end = ending.at.max(self.stream.now());
        self.stream.finish(end, &mut self.events);
        self.take_events();
        self.timeline.end = end;
        self.timeline.overview.reach(end);
        self.timeline.excerpts.finish(end);
        self.timeline
    }

    fn take_events(&mut self) {
        let mut events = std::mem::take(&mut self.events);
        for event in events.drain(..) {
            self.take(event);
        }
        self.events = events;
    }

    fn take(&mut self, event: RunEvent) -> Option<()> {
        let (timeline, now) = (&mut self.timeline, self.stream.now());
        match event {
            RunEvent::Declared(who) => {
                self.tenant_rows.insert(who.tenant, (timeline.row_for(&who), who.deadline));
            }
            RunEvent::Ran(stretch) => {
                let (row, _) = *self.tenant_rows.get(&stretch.tenant)?;
                timeline.overview.add_stretch(row, &stretch);
                let mark = timeline.stretch_mark(row, &stretch);
                timeline.excerpts.add(mark);
            }
            RunEvent::JobEnded(end) => {
                let (row, deadline) = *self.tenant_rows.get(&end.tenant)?;
                if matches!(end.outcome, Outcome::Done | Outcome::Late(_)) {
                    timeline.rows[row].latencies.record(end.at - end.arrived, &mut self.sample_allowance);
                }
                timeline.add_job(row, deadline?, &end);
            }
            RunEvent::Holds { tenant, bytes } => {
                timeline.memory.hold(tenant, self.tenant_rows.get(&tenant)?.0, bytes, now)
            }
            RunEvent::Swapped { tenant, bytes, from, until } => {
                timeline.memory.swap(Swap { row: self.tenant_rows.get(&tenant)?.0, bytes, from, until })
            }
            RunEvent::Outsiders(bytes) => timeline.memory.outsiders(bytes, now),
            RunEvent::Decided { .. } => {}
        }
        Some(())
    }
}

impl Observer for Recorder {
    fn step(&mut self, step: &Step) {
        self.stream.step(step, &mut self.events);
        if !self.events.is_empty() {
            self.take_events();
        }
        if self.timeline.excerpts.is_due(step.at) {
            let with_row = |stretch: Stretch| Some((self.tenant_rows.get(&stretch.tenant)?.0, stretch));
            let pending = self.stream.pending(step.at).filter_map(with_row);
            let pending = pending.map(|(row, stretch)| self.timeline.stretch_mark(row, &stretch)).collect();
            self.timeline.excerpts.cut(step.at, pending);
        }
    }
}

impl Timeline {
    /// A tenant that comes back under the same name has the same row.
    fn row_for(&mut self, who: &TenantInfo) -> usize {
        let key = |who: &TenantInfo| (Arc::clone(&who.name), who.lane, who.deadline);
        let known = self.rows.iter().position(|row| row.who.as_ref().is_none_or(|it| key(it) == key(who)));
        known.unwrap_or_else(|| {
            let who = (self.rows.len() < MOST_ROWS).then(|| who.clone());
            self.rows.push(Row { who, latencies: Latencies::default() });
            self.rows.len() - 1
        })
    }

    fn caption(&mut self, words: &str) -> usize {
        if let Some(&number) = self.captions.get(words) {
            return number;
        }
        self.captions.insert(words.to_owned(), self.captions.len());
        self.captions.len() - 1
    }

    fn stretch_mark(&mut self, row: usize, stretch: &Stretch) -> Mark {
        let forced = matches!(stretch.ground, Ground::Slack | Ground::Floor);
        let shape = if forced { Shape::RanAhead } else { Shape::Ran };
        Mark {
            row,
            shape,
            caption: self.caption(ground(stretch.ground)),
            from: stretch.from,
            until: stretch.until,
        }
    }

    fn add_job(&mut self, row: usize, deadline: Nanos, end: &JobEnd) {
        let caption = match &end.outcome {
            Outcome::Done => self.caption("on time"),
            Outcome::Late(lateness) => {
                match lateness.causes().first().filter(|_| self.captions.len() < MOST_CAPTIONS) {
                    Some(largest) => self.caption(&format!("late; largest cause: {largest}")),
                    None => self.caption("late"),
                }
            }
            Outcome::Dropped(cause) => self.caption(&format!("dropped {}", drop_cause(*cause))),
            Outcome::Unfinished => self.caption("not done when the run ended"),
        };
        let missed_at = end.missed_at(Some(deadline));
        let shape = if missed_at.is_some() { Shape::MissedJob } else { Shape::Job };
        let mark = Mark { row, shape, caption, from: end.arrived, until: end.at };
        self.excerpts.add(mark);
        if let Some(at) = missed_at {
            self.overview.add_miss(row, at);
            self.excerpts.missed(mark, deadline);
        }
    }

    /// For the page's script, in a `sharers`-th of the room that one run may take. Times are in microseconds.
    pub(crate) fn to_json(&self, sharers: usize) -> Value {
        let overview = self.overview.within(sharers);
        let row = |(index, row): (usize, &Row)| {
            let mut json = overview.row_json(index);
            json["name"] = row.who.as_ref().map_or("other tenants", |who| &who.name).into();
            json["shared"] = row.who.is_none().into();
            json["lane"] = row.who.as_ref().map_or(u32::MAX, |who| who.lane).into();
            json["partition"] =
                row.who.as_ref().map_or_else(String::new, |who| partition(who.sms, self.sms)).into();
            json["deadline"] = row.who.as_ref().and_then(|who| who.deadline).map(micros).into();
            json["latency"] = latency_curve(&row.latencies);
            json
        };
        let mut captions: Vec<_> = self.captions.iter().collect();
        captions.sort_by_key(|&(_, number)| number);
        json!({
            "end": micros(self.end),
            "bucket": overview.width().0 as f64 / 1e3,
            "rows": self.rows.iter().enumerate().map(row).collect::<Value>(),
            "captions": captions.into_iter().map(|(words, _)| words.as_str()).collect::<Value>(),
            "excerpts": self.excerpts.to_json(sharers),
            "memory": self.memory.to_json(self.rows.len(), sharers),
        })
    }
}

/// Pairs of a percentile and its latency in milliseconds, closer together in the tail.
fn latency_curve(latencies: &Latencies) -> Value {
    let tail = |scale: u64| (0..9).map(move |step| 1_000_000 - scale + step * scale / 10);
    let shares: Vec<u64> = (0..18)
        .map(|step| step * 50_000)
        .chain([100_000, 10_000, 1_000].into_iter().flat_map(tail))
        .chain([999_900, 1_000_000])
        .collect();
    shares
        .iter()
        .zip(latencies.quantiles(&shares))
        .map(|(&share, latency)| json!([share as f64 / 1e4, latency.as_millis()]))
        .collect()
}
