//! Writes a process's launches as the events of a profiler's trace, for the importer to make a workload of.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs::OpenOptions;
use std::io::Write as _;
use std::path::PathBuf;
use std::sync::Arc;

use cotenant_meter::MICROSECOND;

use crate::abi::{Handle, Shape};
use crate::driver::{self, Compiled};
use crate::environment::RECORD_VARIABLE;
use crate::graphs::Graph;
use crate::launch::{Launch, Work};
use crate::os;

/// A recording stops after so many bytes, which is some 300,000 kernels.
const LONGEST: usize = 192 << 20;
const LONGEST_NAME: usize = 400;
/// From the end of one kernel to the start of the next, which the simulator adds for itself.
const GAP: u64 = MICROSECOND;

/// A launch whose time is not known yet.
#[derive(Debug)]
pub struct Call {
    at: u64,
    stream: Handle,
    launched: Launched,
}

#[derive(Debug)]
enum Launched {
    Kernel(Arc<Compiled>, Shape),
    Graph(Arc<Graph>),
}

#[derive(Debug, Default)]
pub struct Recorder {
    path: PathBuf,
    origin: u64,
    text: String,
    written: usize,
    calls: u64,
    job: Option<u64>,
    compiled: BTreeMap<Handle, Arc<Compiled>>,
    /// Each stream's number, and when its last kernel ended.
    streams: BTreeMap<Handle, (usize, u64)>,
    /// The latest time of each kernel that was launched by itself.
    times: BTreeMap<(Shape, String), u64>,
}

impl Recorder {
    pub fn from_environment() -> Option<Self> {
        let (folder, origin) = (PathBuf::from(std::env::var_os(RECORD_VARIABLE)?), os::now());
        Some(Self {
            path: folder.join(format!("{}.{origin}", std::process::id())),
            origin,
            ..Self::default()
        })
    }

    fn is_full(&self) -> bool {
        self.written + self.text.len() >= LONGEST
    }

    /// Nothing once the recording is full.
    pub fn note(&mut self, launch: &Launch) -> Option<Call> {
        if self.is_full() {
            return None;
        }
        if self.streams.is_empty() {
            let (name, sms) = driver::card();
            self.text
                .insert_str(0, &format!("{{\"id\":0,\"name\":\"{}\",\"numSms\":{sms}}}\n", plain(&name)));
        }
        let number = self.streams.len();
        self.streams.entry(launch.stream).or_insert((number, 0));
        let launched = match &launch.work {
            &Work::Kernel(function, shape) => {
                let compiled =
                    self.compiled.entry(function).or_insert_with(|| Arc::new(driver::describe(function)));
                Launched::Kernel(compiled.clone(), shape)
            }
            Work::Graph(graph) => Launched::Graph(graph.clone()),
            Work::Part(_) | Work::Copy { .. } => return None,
        };
        Some(Call { at: os::now(), stream: launch.stream, launched })
    }

    pub fn launched(&mut self, call: Call, took: u64) {
        self.calls += 1;
        let correlation = format!("\"correlation\":{}", self.calls);
        self.event("cuda_runtime", "cuLaunch", call.at, MICROSECOND, &correlation);
        match &call.launched {
            Launched::Kernel(compiled, shape) => {
                self.times.insert((*shape, compiled.name.clone()), took);
                self.kernel(&call, compiled, shape, took);
            }
            Launched::Graph(graph) => {
                for ((compiled, shape), took) in graph.nodes.iter().zip(self.share_out(graph, took)) {
                    self.kernel(&call, compiled, shape, took);
                }
            }
        }
    }

    /// Only a whole graph can be timed. Its kernels share that time as they did when they were launched one by
    /// one, which frameworks do before a capture; failing that, by their threads.
    fn share_out(&self, graph: &Graph, took: u64) -> Vec<u64> {
        let seen = |(compiled, shape): &(Arc<Compiled>, Shape)| {
            self.times.get(&(*shape, compiled.name.clone())).copied()
        };
        let times: Vec<_> = graph.nodes.iter().map(seen).collect();
        let known = times.iter().flatten().count() as u64;
        let mean = times.iter().flatten().sum::<u64>().checked_div(known);
        let weigh = |(time, (_, shape)): (&Option<u64>, &(_, Shape))| {
            time.or(mean).unwrap_or(shape.threads()).max(1) as f64
        };
        let weights: Vec<_> = times.iter().zip(&graph.nodes).map(weigh).collect();
        let total: f64 = weights.iter().sum();
        weights.iter().map(|weight| (took as f64 * weight / total) as u64).collect()
    }

    fn kernel(&mut self, call: &Call, compiled: &Compiled, shape: &Shape, took: u64) {
        let (stream, free) = self.streams.entry(call.stream).or_default();
        let (start, length) = (call.at.max(*free), took.saturating_sub(GAP).max(GAP));
        *free = start + length + GAP;
        let details = format!(
            "\"device\":0,\"stream\":{stream},\"correlation\":{},\"grid\":{:?},\"block\":{:?},\
             \"registers per thread\":{},\"shared memory\":{}",
            self.calls,
            shape.grid,
            shape.block,
            compiled.registers,
            i64::from(shape.shared) + i64::from(compiled.shared),
        );
        self.event("kernel", &plain(&compiled.name), start, length, &details);
    }

    pub fn waited(&mut self, began: u64, now: u64) {
        self.event("cuda_runtime", "cuSynchronize", began, now - began, "");
    }

    pub fn begin_job(&mut self, now: u64) {
        self.job = Some(now);
    }

    pub fn end_job(&mut self, now: u64) {
        if let Some(began) = self.job.take() {
            self.event("user_annotation", "ProfilerStep", began, now - began, "");
        }
    }

    fn event(&mut self, category: &str, name: &str, start: u64, length: u64, details: &str) {
        let [start, length] = [start.saturating_sub(self.origin), length].map(|time| time as f64 / 1e3);
        if !self.is_full() {
            let _ = writeln!(
                self.text,
                "{{\"ph\":\"X\",\"cat\":\"{category}\",\"name\":\"{name}\",\"pid\":0,\"tid\":0,\
                 \"ts\":{start:.3},\"dur\":{length:.3},\"args\":{{{details}}}}}"
            );
        }
    }

    /// Writes nothing before the first launch, so that the card's line comes first.
    pub fn flush(&mut self) {
        if self.text.is_empty() || self.streams.is_empty() {
            return;
        }
        let file = OpenOptions::new().create(true).append(true).open(&self.path);
        let written = file.and_then(|mut file| file.write_all(self.text.as_bytes()));
        self.written = if written.is_ok() { self.written + self.text.len() } else { LONGEST };
        self.text.clear();
    }
}

/// Text that needs no escapes in JSON.
fn plain(text: &str) -> String {
    text.chars().filter(|&c| !c.is_control() && c != '"' && c != '\\').take(LONGEST_NAME).collect()
}
