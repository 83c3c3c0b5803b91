//! What the launch gates of one command recorded, to a workload file.
//!
//! Each process leaves a file: its card on the first line, then one event of a Chrome trace a line, or a count of work
//! that has no event. A last line says if the recording filled up.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use cotenant_core::Bytes;
use serde::Deserialize;

use crate::convert::convert;
use crate::{ImportError, ImportOptions, Imported, warnings};

const FULL: &str = "the recording filled up, so the job is typical only of the start of the run; \
                    if the program was still warming up, shorten that, or import a profiler's trace";
const TORN: &str = "the recording breaks off, so the job is typical only of the start of the run; \
                    the program was killed, or $TMPDIR is full";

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

/// Returns a warning for each kind of work that is left out, and one if the recording ends before the program did.
fn assemble(mut recording: impl BufRead, mut trace: impl Write) -> io::Result<Vec<String>> {
    let (mut line, mut written, mut totals) = (String::new(), 0, BTreeMap::<String, (u64, u64)>::new());
    let early_end = loop {
        line.clear();
        recording.read_line(&mut line)?;
        let whole = match line.strip_suffix('\n') {
            Some("{\"full\":true}") => break Some(FULL),
            Some(whole) => whole,
            None => break (!line.is_empty()).then_some(TORN),
        };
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
    };
    trace.write_all(b"]}")?;
    trace.flush()?;
    let warning = |(what, (count, bytes)): (String, (u64, u64))| {
        let size = if bytes > 0 { format!(", with at least {}", Bytes(bytes)) } else { String::new() };
        format!(
            "{what} are left out ({count} in the whole run{size}), so a job may take longer than predicted; \
             import a profiler's trace instead"
        )
    };
    Ok(totals.into_iter().map(warning).chain(early_end.map(str::to_owned)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recording_that_ends_early_is_still_a_trace_and_says_why() {
        for (end, expected) in [("", &[][..]), ("{\"full\":true}\n", &[FULL]), ("{\"ph", &[TORN])] {
            let mut trace = Vec::new();
            let warnings = assemble(format!("{{}}\n1\n2\n{end}").as_bytes(), &mut trace).unwrap();
            assert_eq!(warnings, expected);
            assert_eq!(trace, br#"{"deviceProperties":[{}],"traceEvents":[1,2]}"#);
        }
    }
}
