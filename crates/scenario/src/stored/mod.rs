//! The workload file: what `import` writes, a user may edit, and a scenario reads.
//!
//! These types are the stored format. They are kept apart from core's so that those can change.
#![allow(missing_docs, reason = "docs/reference/workloads.md describes the format's fields")]

mod reading;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::Path;

use cotenant_core::{Kernel, Workload};
use ron::extensions::Extensions;
use serde::{Deserialize, Serialize};

use crate::text;

/// The version that is written; every earlier one is read.
pub const VERSION: u32 = 1;

/// Why a workload file cannot be used. The message does not name the file.
#[derive(Debug, thiserror::Error)]
pub enum WorkloadError {
    /// It cannot be read.
    #[error("{0}")]
    Io(#[from] std::io::Error),
    /// It is a trace, or something else that `import` did not write.
    #[error("it is not a workload file; make one with `cotenant import TRACE -o workload.ron`")]
    NotAWorkload,
    /// A later release wrote it.
    #[error("it has version {0}, and this release reads versions 1 to {VERSION}; upgrade cotenant")]
    Version(u32),
    /// It is not RON of the right form.
    #[error("line {line}, column {column}: {message}")]
    Syntax {
        /// The line, from one.
        line: usize,
        /// The column, from one.
        column: usize,
        /// What is wrong there.
        message: String,
    },
    /// A value is out of range.
    #[error("{place}: {problem}")]
    Value {
        /// The entry.
        place: String,
        /// What must hold.
        problem: &'static str,
    },
}

/// A workload file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Workload", deny_unknown_fields)]
pub struct Stored {
    pub version: u32,
    #[serde(default)]
    pub source: String,
    #[serde(default)]
    pub card: Option<Card>,
    #[serde(default)]
    pub timings: Vec<Timing>,
    pub ops: Vec<StoredOp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Card {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sms: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub idle_pct: f64,
}

/// A job's time alone on a part of the card that it was traced on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timing {
    /// The SMs that it had.
    pub sms: u32,
    /// Its time in milliseconds.
    pub solo_ms: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StoredOp {
    Kernel(StoredKernel),
    Copy(StoredCopy),
    Memset(StoredMemset),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredKernel {
    #[serde(default)]
    pub name: String,
    pub solo_us: f64,
    pub blocks: u32,
    pub threads: u32,
    #[serde(default = "default_registers")]
    pub registers: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared_memory: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub persistent: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tiles: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fixed_tiles: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub flops: f64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub math: StoredMath,
    #[serde(default, skip_serializing_if = "is_default")]
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory_wait_pct: f64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub guessed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stream: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub overlap_us: f64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sync_us: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gap_us: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredCopy {
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub to_host: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub solo_us: f64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stream: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub overlap_us: f64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sync_us: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gap_us: f64,
}

/// A memset so small that it takes no SM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredMemset {
    pub solo_us: f64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stream: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub overlap_us: f64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sync_us: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gap_us: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum StoredMath {
    #[default]
    Fp32,
    Tensor,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn default_registers() -> u32 {
    Kernel::DEFAULT_REGISTERS
}

fn ron_options() -> ron::Options {
    ron::Options::default()
        .with_default_extension(Extensions::IMPLICIT_SOME | Extensions::UNWRAP_VARIANT_NEWTYPES)
}

/// Reads the workload file at `path`.
pub fn read_workload(path: &Path) -> Result<Workload, WorkloadError> {
    parse_workload(&text::read(path)?)
}

/// Reads the text of a workload file.
pub fn parse_workload(text: &str) -> Result<Workload, WorkloadError> {
    Stored::parse(&text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " "))?.to_workload()
}

impl Stored {
    fn parse(text: &str) -> Result<Self, WorkloadError> {
        #[derive(Deserialize)]
        #[serde(rename = "Workload")]
        struct Versioned {
            version: u32,
        }
        let known = |version| (1..=VERSION).contains(&version);
        match ron_options().from_str::<Self>(text) {
            Ok(stored) if known(stored.version) => Ok(stored),
            Ok(stored) => Err(WorkloadError::Version(stored.version)),
            Err(error) => Err(match ron_options().from_str(text) {
                Ok(Versioned { version }) if !known(version) => WorkloadError::Version(version),
                Err(_) if !text.contains("Workload") && !text.contains("ops:") => WorkloadError::NotAWorkload,
                _ => WorkloadError::Syntax {
                    line: error.span.start.line,
                    column: error.span.start.col,
                    message: error.code.to_string().replace(char::is_control, " "),
                },
            }),
        }
    }
}

/// One line an operation, so that the file can be searched and compared.
impl fmt::Display for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = ron::ser::PrettyConfig::new().depth_limit(2).compact_structs(true).new_line("\n");
        writeln!(
            f,
            "// One job, written by `cotenant import`. Use it in a scenario as `work: File(\"...\")`."
        )?;
        writeln!(f, "Workload(\n    version: {},", self.version)?;
        writeln!(f, "    source: {},", inline(&self.source, &layout)?)?;
        if let Some(card) = &self.card {
            writeln!(f, "    card: {},", inline(card, &layout)?)?;
        }
        let timings =
            self.timings.iter().map(|timing| inline(timing, &layout)).collect::<Result<Vec<_>, _>>()?;
        writeln!(f, "    // Times measured alone on a part of that card, such as (sms: 64, solo_ms: 9.5).")?;
        writeln!(f, "    timings: [{}],\n    ops: [", timings.join(", "))?;
        for op in &self.ops {
            writeln!(f, "        {},", inline(op, &layout)?)?;
        }
        writeln!(f, "    ],\n)")
    }
}

fn inline(value: &impl Serialize, layout: &ron::ser::PrettyConfig) -> Result<String, fmt::Error> {
    ron_options().to_string_pretty(value, layout.clone()).map_err(|_| fmt::Error)
}
