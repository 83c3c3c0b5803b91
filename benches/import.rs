//! Imports a large trace, beside Python's `json.load` of the same file: `cargo bench --bench import [-- MB]`.
//!
//! The trace is a recorded one of ResNet-50, repeated with later times and new identifiers: once with all its events,
//! and once with its kernels alone, which are what takes memory. Python needs about five times the file's size.

#![allow(clippy::disallowed_methods, reason = "a benchmark reads the real clock")]

use std::error::Error;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use cotenant_import::{ImportOptions, import};
use serde_json::Value;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/h200/resnet50_b8.pt.trace.json.gz");
const PYTHON: &str = "import json, sys, time, os
start = time.perf_counter()
trace = json.load(open(sys.argv[1]))
print(time.perf_counter() - start, flush=True)
os._exit(0)";

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    let megabytes = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1000);
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("trace.json");
    for (label, kernels_only) in [("all events", false), ("kernels only", true)] {
        write_trace(&path, megabytes, kernels_only)?;
        let start = Instant::now();
        let summary = import(&path, &ImportOptions::default())?.summary;
        let ours = start.elapsed().as_secs_f64();
        let python = Command::new("python3").args(["-c", PYTHON]).arg(&path).output()?;
        let python: f64 =
            String::from_utf8(python.stdout)?.trim().parse().map_err(|_| "json.load failed; try fewer MB")?;
        println!(
            "{megabytes} MB, {label} ({} kernels, {} jobs): import {ours:.1} s, json.load {python:.1} s, \
             {:.1} times as fast; peak memory so far {}",
            summary.kernels_read,
            summary.jobs_found,
            python / ours,
            peak_memory().unwrap_or("unknown".into()),
        );
    }
    Ok(())
}

fn write_trace(path: &Path, megabytes: usize, kernels_only: bool) -> Outcome<()> {
    let mut trace: Value = serde_json::from_reader(flate2::read::GzDecoder::new(File::open(SOURCE)?))?;
    let Value::Array(mut events) = trace["traceEvents"].take() else { return Err("no events".into()) };
    events.retain(|event| !kernels_only || event["cat"] == "kernel");
    let mut file = BufWriter::new(File::create(path)?);
    write!(file, "{{\"deviceProperties\": {}, \"traceEvents\": [{{}}", trace["deviceProperties"])?;
    let mut written = 0;
    while written < megabytes * 1_000_000 {
        for event in &mut events {
            for field in ["/ts", "/args/correlation", "/args/External id"] {
                match event.pointer_mut(field) {
                    Some(value) if value.is_u64() => *value = value.as_u64().map(|id| id + 100_000).into(),
                    Some(value) => *value = value.as_f64().map(|micros| micros + 100_000.0).into(),
                    None => {}
                }
            }
            let line = format!(",\n{event}");
            file.write_all(line.as_bytes())?;
            written += line.len();
        }
    }
    file.write_all(b"]}")?;
    Ok(file.flush()?)
}

fn peak_memory() -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(format!("{} MB", line.trim().trim_end_matches(" kB").parse::<u64>().ok()? * 1024 / 1_000_000))
}
