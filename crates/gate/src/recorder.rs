//! Writes a process's launches as the events of a profiler's trace, for the importer to make a workload of.

use std::cell::Cell;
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
use crate::graph_times::{Timed, Times, share_out};
use crate::graphs::Graph;
use crate::host_clock::HostClock;
use crate::launch::{Kernel, Launch, Transfer, Work};
use crate::os;

/// A recording stops after so many bytes, which is some 300,000 kernels.
const LONGEST: usize = 192 << 20;
const LONGEST_NAME: usize = 400;
/// From the end of one kernel to the start of the next, which the simulator adds for itself.
const GAP: u64 = MICROSECOND;
/// A copy to pageable memory keeps its caller until all earlier work has ended. Of that call, the host's own part is
/// at most this, and a nanosecond for every two bytes.
const FETCH_CALL: u64 = 15 * MICROSECOND;

thread_local! {
    /// The thread's time on a core when it came back from a wait, if it has launched nothing since.
    static WOKE: Cell<Option<u64>> = const { Cell::new(None) };
}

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
    Transfer(Transfer, u64),
}

#[derive(Debug, Default)]
pub struct Recorder {
    path: PathBuf,
    /// Every time that is written is this one's.
    clock: HostClock,
    /// The most of the call under way that counts as the host's work.
    longest_call: u64,
    text: String,
    written: usize,
    calls: u64,
    job: Option<u64>,
    compiled: BTreeMap<Handle, Arc<Compiled>>,
    /// Each stream's number, and when its last kernel ended.
    streams: BTreeMap<Handle, (usize, u64)>,
    /// Of each kernel that was launched by itself.
    times: BTreeMap<(Shape, String), Times>,
}

impl Recorder {
    pub fn from_environment() -> Option<Self> {
        let (folder, origin) = (PathBuf::from(std::env::var_os(RECORD_VARIABLE)?), os::now());
        Some(Self {
            path: folder.join(format!("{}.{origin}", std::process::id())),
            clock: HostClock::starting(origin),
            ..Self::default()
        })
    }

    fn is_full(&self) -> bool {
        self.written + self.text.len() >= LONGEST
    }

    /// The program asked for a launch at `entered`. Nothing once the recording is full.
    pub fn note(&mut self, launch: &Launch, entered: u64) -> Option<Call> {
        let at = self.clock.stop(entered);
        if let Some(woke) = WOKE.take() {
            // This tells the work before a job from the sleep before it.
            let worked = os::thread_time().saturating_sub(woke).min(at);
            self.event("user_annotation", "HostWork", at - worked, worked, "");
        }
        self.longest_call = match launch.work {
            Work::Transfer(Transfer::ToHost, bytes) => FETCH_CALL + bytes / 2,
            _ => u64::MAX,
        };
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
            &Work::Kernel(&Kernel { function, config, .. }) => {
                let compiled =
                    self.compiled.entry(function).or_insert_with(|| Arc::new(driver::describe(function)));
                Launched::Kernel(compiled.clone(), config.shape)
            }
            Work::Graph(graph) => Launched::Graph(graph.clone()),
            &Work::Transfer(what, bytes) => Launched::Transfer(what, bytes),
            Work::Part(_) => return None,
        };
        Some(Call { at, stream: launch.stream, launched })
    }

    /// The gate hands the thread back to the program, or on to the driver.
    pub fn resume(&mut self) {
        self.clock.resume(os::now());
    }

    /// The driver has taken a launch.
    pub fn returned(&mut self, now: u64) {
        self.clock.stop_within(now, self.longest_call);
    }

    pub fn launched(&mut self, call: Call, took: u64) {
        self.calls += 1;
        let correlation = format!("\"correlation\":{}", self.calls);
        self.event("cuda_runtime", "cuLaunch", call.at, MICROSECOND, &correlation);
        match &call.launched {
            Launched::Kernel(compiled, shape) => {
                self.times.entry((*shape, compiled.name.clone())).or_default().add(took);
                self.kernel(&call, compiled, shape, took);
            }
            // With no kernel to share out its time to, it is taken for one copy.
            Launched::Graph(graph) if graph.nodes.is_empty() => {
                self.activity(&call, "gpu_memcpy", "Memcpy DtoD", took, "\"bytes\":0");
            }
            Launched::Graph(graph) => {
                let seen = |(compiled, shape): &(Arc<Compiled>, Shape)| {
                    self.times
                        .get(&(*shape, compiled.name.clone()))
                        .map_or(Timed::Never(shape.threads()), Times::typical)
                };
                let times = share_out(took, &Vec::from_iter(graph.nodes.iter().map(seen)));
                for ((compiled, shape), took) in graph.nodes.iter().zip(times) {
                    self.kernel(&call, compiled, shape, took);
                }
            }
            &Launched::Transfer(what, bytes) => {
                let (category, name) = match what {
                    Transfer::ToCard => ("gpu_memcpy", "Memcpy HtoD"),
                    Transfer::ToHost => ("gpu_memcpy", "Memcpy DtoH"),
                    Transfer::Within => ("gpu_memcpy", "Memcpy DtoD"),
                    Transfer::Fill => ("gpu_memset", "Memset"),
                };
                self.activity(&call, category, name, took, &format!("\"bytes\":{bytes}"));
            }
        }
    }

    /// The program has given the card `count` of `what`, for which there is no event.
    pub fn leave_out(&mut self, what: &str, count: usize, bytes: usize) {
        if !self.is_full() {
            let _ = writeln!(self.text, "{{\"left_out\":\"{what}\",\"count\":{count},\"bytes\":{bytes}}}");
        }
    }

    fn kernel(&mut self, call: &Call, compiled: &Compiled, shape: &Shape, took: u64) {
        let details = format!(
            "\"grid\":{:?},\"block\":{:?},\"registers per thread\":{},\"shared memory\":{}",
            shape.grid,
            shape.block,
            compiled.registers,
            i64::from(shape.shared) + i64::from(compiled.shared),
        );
        self.activity(call, "kernel", &plain(&compiled.name), took, &details);
    }

    fn activity(&mut self, call: &Call, category: &str, name: &str, took: u64, details: &str) {
        let (stream, free) = self.streams.entry(call.stream).or_default();
        let (start, length) = (call.at.max(*free), took.saturating_sub(GAP).max(GAP));
        *free = start + length + GAP;
        let details = format!("\"device\":0,\"stream\":{stream},\"correlation\":{},{details}", self.calls);
        self.event(category, name, start, length, &details);
    }

    /// Returns what to give `end_wait`.
    pub fn begin_wait(&mut self, now: u64) -> u64 {
        self.clock.stop(now)
    }

    /// A wait that `is_for_all` the work launched ends with that work, however far the gate had let the card get ahead.
    pub fn end_wait(&mut self, began: u64, now: u64, is_for_all: bool) {
        let ended = match is_for_all {
            true => self.clock.reach(self.streams.values().map(|&(_, free)| free).max().unwrap_or(0)),
            false => self.clock.stop(now),
        };
        self.event("cuda_runtime", "cuSynchronize", began, ended - began, "");
        WOKE.set(WOKE.get().or_else(|| Some(os::thread_time())));
    }

    pub fn begin_job(&mut self, now: u64) {
        self.job = Some(self.clock.stop(now));
    }

    pub fn end_job(&mut self, now: u64) {
        let ended = self.clock.stop(now);
        if let Some(began) = self.job.take() {
            self.event("user_annotation", "ProfilerStep", began, ended - began, "");
        }
    }

    fn event(&mut self, category: &str, name: &str, start: u64, length: u64, details: &str) {
        let [start, length] = [start, length].map(|time| time as f64 / 1e3);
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
        if self.is_full() {
            self.text.push_str("{\"full\":true}\n");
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_recording_says_so_once_at_its_end() {
        let path = std::env::temp_dir().join(format!("cotenant-full-{}-{}", std::process::id(), os::now()));
        let mut recorder = Recorder { path: path.clone(), written: LONGEST - 1, ..Recorder::default() };
        recorder.streams.insert(1, (0, 0));
        for _ in 0..2 {
            recorder.leave_out("it", 1, 0);
            recorder.flush();
        }
        let text = std::fs::read_to_string(&path).unwrap();
        std::fs::remove_file(path).unwrap();
        assert_eq!(text.lines().skip(1).collect::<Vec<_>>(), ["{\"full\":true}"]);
    }

    #[test]
    fn a_graph_with_no_kernel_keeps_its_time() {
        let mut recorder = Recorder::default();
        recorder.launched(
            Call { at: 0, stream: 1, launched: Launched::Graph(Arc::default()) },
            701 * MICROSECOND,
        );
        let copy = recorder.text.lines().find(|line| line.contains("gpu_memcpy"));
        assert!(copy.unwrap().contains("\"dur\":700.000"), "{}", recorder.text);
    }
}
