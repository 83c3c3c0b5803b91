//! What TensorRT's `trtexec` exports: the time of each layer, or of each inference.

use std::io::Read;

use serde::Deserialize;

use super::json::{Window, parse};
use super::model::{Launch, Range, Shape, Span, Trace, Work};
use crate::ImportError;

/// `trtexec` times its copies but gives no sizes. These are the bytes that PCIe 3 moves in a millisecond.
const BYTES_PER_MS: f64 = 12e6;

/// A layer from `--exportProfile`, the count before the layers, or an inference from `--exportTimes`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    name: Option<String>,
    average_ms: Option<f64>,
    count: Option<f64>,
    start_compute_ms: Option<f64>,
    compute_ms: Option<f64>,
    #[serde(alias = "inMs")]
    h2d_ms: f64,
    #[serde(alias = "outMs")]
    d2h_ms: f64,
}

/// Whether a JSON list that starts with `sample` is one of the two.
pub fn wrote(sample: &str) -> bool {
    ["\"averageMs\"", "\"computeMs\""].iter().any(|key| sample.contains(key))
}

/// Each inference is laid out as it runs alone: `trtexec` overlaps its copies with those before and after it.
pub fn read(source: impl Read) -> Result<Trace, ImportError> {
    let (mut window, mut trace) = (Window::new(source), Trace::default());
    let (step, mut now) = (trace.texts.id("ProfilerStep"), 0);
    let (mut starts, mut computed_ms) = (Vec::new(), 0.0);
    window.expect(b'[')?;
    window.each(b']', |window| {
        let entry: Entry = window.value(|bytes| parse(bytes))?;
        let copy = |millis: f64, to_host| {
            (Work::HostCopy { bytes: (millis * BYTES_PER_MS) as u64, to_host }, millis)
        };
        let parts = match (&entry.name, entry.average_ms, entry.compute_ms) {
            // The Myelin compiler makes one layer of a whole part of the network.
            (Some(name), Some(millis), _) if name.contains("ForeignNode") => {
                vec![(Work::Graph { name: trace.texts.id(name), id: 0 }, millis)]
            }
            (Some(name), Some(millis), _) => {
                vec![(Work::Kernel { name: trace.texts.id(name), shape: Shape::default() }, millis)]
            }
            (.., Some(millis)) => {
                starts.extend(entry.start_compute_ms);
                computed_ms += millis;
                let engine = Work::Graph { name: trace.texts.id("TensorRT engine"), id: 0 };
                vec![copy(entry.h2d_ms, false), (engine, millis), copy(entry.d2h_ms, true)]
            }
            (None, ..) if entry.count.is_some() => Vec::new(),
            _ => {
                return Err(window.damaged(0, "an entry needs `name` and `averageMs`, or `computeMs`".into()));
            }
        };
        let start = now;
        for (work, millis) in parts.into_iter().filter(|&(_, millis)| millis != 0.0) {
            let span = Span::new(now.into(), (millis * 1e6).round() as i128);
            let span = span.ok_or_else(|| window.damaged(0, format!("{millis} ms cannot be a time")))?;
            trace.add_uncalled(span, Launch { work, gpu: 0, stream: 0 });
            now = span.end;
        }
        if entry.compute_ms.is_some() {
            trace.ranges.push(Range { span: Span { start, end: now }, name: step, process: 0 });
        }
        Ok(())
    })?;
    window.end()?;
    if trace.ranges.is_empty() {
        trace.ranges.push(Range { span: Span { start: 0, end: now }, name: step, process: 0 });
    }
    starts.sort_by(f64::total_cmp);
    if let [first, .., last] = starts[..]
        && computed_ms / starts.len() as f64 > 1.2 * (last - first) / (starts.len() - 1) as f64
    {
        return Err(ImportError::OverlappingInferences);
    }
    Ok(trace)
}
