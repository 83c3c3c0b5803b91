//! A run in the Trace Event Format, which Perfetto opens.
//!
//! A partition is a process and a tenant is a thread in it, whose slices are its time on the card. Jobs,
//! which overlap while they queue, are asynchronous slices beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;

use cotenant_core::{Bytes, Ending, Header, Nanos, Observer, SmCount, Step, TenantId};
use serde_json::{Value, json};

use crate::AtomicFile;
use crate::event_stream::EventStream;
use crate::output::Output;
use crate::spool::{Sink, Spool};
use crate::tally::{JobEnd, Outcome, RunEvent, Stretch, TenantInfo};
use crate::wording::{drop_cause, ground, partition};

const VERSION: u32 = 1;
/// The process that holds the memory counters. Lanes follow it; viewers treat process zero as idle.
const MEMORY: u64 = 1;

/// Writes a trace from a thread of its own as a run goes on, compressed if the name ends in `.gz`.
#[derive(Debug)]
pub struct TraceWriter(Spool);

impl TraceWriter {
    /// A trace that replaces the file at `path` when the run is over.
    pub fn create(path: impl AsRef<Path>, header: &Header) -> io::Result<Self> {
        let mut file = Output::new(path.as_ref(), AtomicFile::create(&path)?);
        let Header { backend, device, seed, config, .. } = header;
        let about = json!({"format": "cotenant-trace", "version": VERSION, "backend": backend, "device": device, "policy": config.policy.name(), "seed": seed});
        let first = json!({"ph": "M", "name": "process_name", "pid": MEMORY, "args": {"name": "VRAM"}});
        write!(file, "{{\"displayTimeUnit\":\"ms\",\"otherData\":{about},\"traceEvents\":[\n{first}")?;
        let (tracks, lanes, events) = Default::default();
        let trace = Trace {
            file,
            stream: EventStream::new(header),
            events,
            sms: header.sms,
            tracks,
            lanes,
            threads: 0,
        };
        Spool::start(header, trace).map(Self)
    }

    /// Ends the trace and waits until it is written. Dropping the writer ends it at the last step.
    pub fn finish(mut self, ending: &Ending) -> io::Result<()> {
        self.0.close(Some(ending))
    }
}

impl Observer for TraceWriter {
    fn step(&mut self, step: &Step) {
        self.0.push(step);
    }
}

struct Track {
    who: TenantInfo,
    process: u64,
    thread: u64,
}

struct Trace {
    file: Output<AtomicFile>,
    stream: EventStream,
    events: Vec<RunEvent>,
    sms: SmCount,
    tracks: BTreeMap<TenantId, Track>,
    lanes: BTreeSet<u32>,
    threads: u64,
}

impl Trace {
    fn write_events(&mut self) -> io::Result<()> {
        for event in std::mem::take(&mut self.events) {
            for event in self.events(event).unwrap_or_default() {
                self.file.write_all(b",\n")?;
                serde_json::to_writer(&mut self.file, &event)?;
            }
        }
        Ok(())
    }

    fn events(&mut self, event: RunEvent) -> Option<Vec<Value>> {
        let now = self.stream.now();
        Some(match event {
            RunEvent::Declared(who) => self.introduce(who),
            RunEvent::Ran(stretch) => self.tracks.get(&stretch.tenant)?.stretch(&stretch),
            RunEvent::JobEnded(end) => self.tracks.get(&end.tenant)?.job(&end),
            RunEvent::Holds { tenant, bytes } => {
                vec![memory(&self.tracks.get(&tenant)?.who.name, bytes, now)]
            }
            RunEvent::Outsiders(bytes) => vec![memory("other programs", bytes, now)],
            // The decision that follows marks it.
            RunEvent::Swapped { .. } => Vec::new(),
            RunEvent::Decided { tenant, decision } => {
                let name = format!("VRAM: {:?}", decision.action).to_lowercase();
                vec![self.tracks.get(&tenant)?.instant(&name, now, json!({"reason": decision.reason}))]
            }
        })
    }

    fn introduce(&mut self, who: TenantInfo) -> Vec<Value> {
        self.threads += 1;
        // A thread whose number is its process's would be taken for that process's main thread.
        let (process, thread) = (MEMORY + 1 + u64::from(who.lane), (1 << 20) + self.threads);
        let mut events = vec![
            json!({"ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": {"name": *who.name}}),
        ];
        if self.lanes.insert(who.lane) {
            events.push(json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": partition(who.sms, self.sms)}}));
        }
        self.tracks.insert(who.tenant, Track { who, process, thread });
        events
    }
}

impl Track {
    fn stretch(&self, stretch: &Stretch) -> Vec<Value> {
        let (name, length) = (&*self.who.name, stretch.until - stretch.from);
        let args =
            json!({"job": stretch.job.0, "why": ground(stretch.ground), "work_ms": stretch.work.as_millis()});
        let mut events = vec![
            json!({"ph": "X", "cat": "card", "name": name, "pid": self.process, "tid": self.thread, "ts": micros(stretch.from), "dur": micros(length), "args": args}),
        ];
        if !stretch.traffic.is_zero() && !length.is_zero() {
            let rate = (stretch.traffic.0 as f64 / length.0 as f64).round();
            let sample = |at, rate| json!({"ph": "C", "name": name, "pid": self.process, "ts": micros(at), "args": {"GB/s": rate}});
            events.extend([sample(stretch.from, rate), sample(stretch.until, 0.0)]);
        }
        events
    }

    fn job(&self, end: &JobEnd) -> Vec<Value> {
        let mut args = json!({"job": end.job.0, "latency_ms": (end.at - end.arrived).as_millis()});
        args["outcome"] = match &end.outcome {
            Outcome::Done => "done".into(),
            Outcome::Late(_) => "late".into(),
            Outcome::Dropped(cause) => format!("dropped {}", drop_cause(*cause)).into(),
            Outcome::Unfinished => "unfinished".into(),
        };
        if let Outcome::Late(lateness) = &end.outcome {
            args["delay_ms"] = lateness.causes().iter().map(|delay| (delay.to_string(), delay.ms)).collect();
        }
        let (name, id) =
            (format!("{} jobs", self.who.name), json!({"local": format!("{}.{}", self.thread, end.job.0)}));
        let edge = |phase, at| json!({"ph": phase, "cat": "job", "name": name, "id2": id, "pid": self.process, "tid": self.thread, "ts": micros(at)});
        let mut events = vec![edge("b", end.arrived), edge("e", end.at)];
        events[0]["args"] = args.clone();
        if let Some(at) = end.missed_at(self.who.deadline) {
            events.push(self.instant("missed deadline", at, args));
        }
        events
    }

    fn instant(&self, name: &str, at: Nanos, args: Value) -> Value {
        json!({"ph": "i", "s": "t", "name": name, "pid": self.process, "tid": self.thread, "ts": micros(at), "args": args})
    }
}

fn memory(name: &str, bytes: Bytes, now: Nanos) -> Value {
    json!({"ph": "C", "name": name, "pid": MEMORY, "ts": micros(now), "args": {"MiB": bytes.as_mib()}})
}

fn micros(time: Nanos) -> f64 {
    time.0 as f64 / 1e3
}

impl Sink for Trace {
    fn step(&mut self, step: &Step) -> io::Result<()> {
        self.stream.step(step, &mut self.events);
        self.write_events()
    }

    fn close(mut self, ending: Option<Ending>) -> io::Result<()> {
        self.stream.finish(ending.map_or(self.stream.now(), |ending| ending.at), &mut self.events);
        self.write_events()?;
        self.file.write_all(b"\n]}\n")?;
        self.file.finish()?.commit()
    }
}

#[cfg(test)]
mod tests {
    use cotenant_core::Ground;

    use super::*;
    use crate::script::{Script, foreground};

    #[test]
    fn grants_join_into_slices_and_a_late_job_is_explained() {
        let mut script = Script::resident([foreground("\"a\"")]);
        script.arrive(0).grant(0, 0, 0..5, Ground::Deadline).grant(0, 0, 5..10, Ground::Deadline);
        script.at(5).finish(0).at(20).finish(0).complete(0, 0).arrive(0).at(21);
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = TraceWriter::create(file.path(), &script.header).unwrap();
        let ending = script.play(&mut writer);
        writer.finish(&ending).unwrap();

        let trace: Value = serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        let of = |phase: &str| events.iter().filter(|event| event["ph"] == phase).collect::<Vec<_>>();
        assert_eq!([of("X").len(), of("b").len(), of("e").len(), of("i").len()], [1, 2, 2, 1]);
        assert_eq!((&of("X")[0]["name"], &of("X")[0]["dur"]), (&json!("\"a\""), &json!(20_000.0)));
        assert_eq!(of("i")[0]["ts"], 15_000.0);
        assert_eq!(of("i")[0]["args"]["delay_ms"], json!({"unexplained time": 10.0}));
    }
}
