//! What the launch gates of one command recorded, to a workload file.
//!
//! Each process leaves a file: its card on the first line, then one event of a Chrome trace a line, or a count of work
//! that has no event.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use cotenant_core::Bytes;
use serde::Deserialize;

use crate::convert::convert;
use crate::{ImportError, ImportOptions, Imported, warnings};

/// Work of one kind that the gate could only count.
#[derive(Deserialize)]
struct LeftOut {
    left_out: String,
    count: u64,
    /// Of those whose size it knows.
    bytes: u64,
}

/// Makes a workload of the process in `folder` that launched the most. It is said to come from `source`.
pub fn import_recording(folder: &Path, source: &str) -> Result<Imported, ImportError> {
    let files = fs::read_dir(folder)?
        .filter_map(|entry| Some((entry.as_ref().ok()?.metadata().ok()?.len(), entry.ok()?.path())));
    let files: Vec<_> = files.collect();
    let (_, longest) = files.iter().max().ok_or(ImportError::NoKernels)?;
    let trace = folder.join(format!("{source} (recorded)"));
    let left_out = assemble(BufReader::new(File::open(longest)?), BufWriter::new(File::create(&trace)?))?;
    let mut imported = convert(&trace, &ImportOptions::default(), true)?;
    // The others advise on profilers, and on options that only `import` has.
    imported.summary.warnings = warnings::left_out(&imported.summary).into_iter().chain(left_out).collect();
    if files.len() > 1 {
        imported
            .summary
            .warnings
            .push(format!("{} processes launched kernels; the busiest is written", files.len()));
    }
    Ok(imported)
}

/// Returns a warning for each kind of work that is left out.
fn assemble(mut recording: impl BufRead, mut trace: impl Write) -> io::Result<Vec<String>> {
    let (mut line, mut written, mut totals) = (String::new(), 0, BTreeMap::<String, (u64, u64)>::new());
    loop {
        line.clear();
        recording.read_line(&mut line)?;
        // A process that was killed can leave half a line.
        let Some(whole) = line.strip_suffix('\n') else { break };
        if whole.starts_with("{\"left_out\"") {
            let LeftOut { left_out, count, bytes } = serde_json::from_str(whole)?;
            let total = totals.entry(left_out).or_default();
            *total = (total.0.saturating_add(count), total.1.saturating_add(bytes));
            continue;
        }
        match written {
            0 => write!(trace, "{{\"deviceProperties\":[{whole}],\"traceEvents\":[")?,
            1 => write!(trace, "{whole}")?,
            _ => write!(trace, ",{whole}")?,
        }
        written += 1;
    }
    trace.write_all(b"]}")?;
    trace.flush()?;
    let warning = |(what, (count, bytes)): (String, (u64, u64))| {
        let size = if bytes > 0 { format!(", with at least {}", Bytes(bytes)) } else { String::new() };
        format!(
            "{what} are left out ({count} in the whole run{size}), so a job may take longer than predicted; \
             import a profiler's trace instead"
        )
    };
    Ok(totals.into_iter().map(warning).collect())
}
