//! What the launch gates of one command recorded, to a workload file.
//!
//! Each process leaves a file: its card on the first line, then one event of a Chrome trace a line.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use crate::convert::convert;
use crate::{ImportError, ImportOptions, Imported, warnings};

/// Makes a workload of the process in `folder` that launched the most. It is said to come from `source`.
pub fn import_recording(folder: &Path, source: &str) -> Result<Imported, ImportError> {
    let files = fs::read_dir(folder)?
        .filter_map(|entry| Some((entry.as_ref().ok()?.metadata().ok()?.len(), entry.ok()?.path())));
    let files: Vec<_> = files.collect();
    let (_, longest) = files.iter().max().ok_or(ImportError::NoKernels)?;
    let trace = folder.join(format!("{source} (recorded)"));
    assemble(BufReader::new(File::open(longest)?), BufWriter::new(File::create(&trace)?))?;
    let mut imported = convert(&trace, &ImportOptions::default(), true)?;
    // The others advise on profilers, and on options that only `import` has.
    imported.summary.warnings = warnings::left_out(&imported.summary).into_iter().collect();
    if files.len() > 1 {
        imported
            .summary
            .warnings
            .push(format!("{} processes launched kernels; the busiest is written", files.len()));
    }
    Ok(imported)
}

fn assemble(mut recording: impl BufRead, mut trace: impl Write) -> io::Result<()> {
    let mut line = String::new();
    for index in 0.. {
        line.clear();
        recording.read_line(&mut line)?;
        // A process that was killed can leave half a line.
        let Some(whole) = line.strip_suffix('\n') else { break };
        match index {
            0 => write!(trace, "{{\"deviceProperties\":[{whole}],\"traceEvents\":[")?,
            1 => write!(trace, "{whole}")?,
            _ => write!(trace, ",{whole}")?,
        }
    }
    trace.write_all(b"]}")?;
    trace.flush()
}
