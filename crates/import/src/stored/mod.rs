//! The workload file: what `import` writes, a user may edit, and a scenario reads.
//!
//! These types are the stored format. They are kept apart from core's so that those can change.

#[cfg(test)]
mod tests;

use std::fmt;
use std::path::Path;

use cotenant_core::{Action, Bytes, Demand, Kernel, Math, Nanos, Op, SmCount, TracedCard, Workload};
use ron::extensions::Extensions;
use serde::{Deserialize, Serialize};

use crate::{cards, text};

/// The version that is written; every earlier one is read.
pub const VERSION: u32 = 1;

/// No time in a workload is longer than a day.
const LONGEST_US: f64 = 86_400e6;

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
    pub flops: f64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub math: StoredMath,
    #[serde(default, skip_serializing_if = "is_default")]
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub guessed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stream: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub overlap_us: f64,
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
    Stored::parse(&text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))?
        .to_workload()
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

    pub fn to_workload(&self) -> Result<Workload, WorkloadError> {
        let at = |place: String| move |problem| WorkloadError::Value { place, problem };
        let ops = self.ops.iter().enumerate().map(|(index, op)| {
            op.to_op()
                .map_err(|problem| at(format!("entry {} of `ops` ({})", index + 1, op.label()))(problem))
        });
        let ops = ops.filter_map(Result::transpose).collect::<Result<Vec<_>, _>>()?;
        require(!ops.is_empty(), "a job needs at least one kernel or copy").map_err(at("`ops`".into()))?;
        Ok(Workload { ops, traced_on: self.traced_card().map_err(at("`card` and `timings`".into()))? })
    }

    fn traced_card(&self) -> Result<Option<TracedCard>, &'static str> {
        let Some(card) = &self.card else {
            return require(self.timings.is_empty(), "timings need the card's name and SMs").map(|()| None);
        };
        require(card.sms != Some(0), "`sms` must be at least 1")?;
        let listed = cards::look_up(&card.name, card.sms.map(SmCount));
        let sms = card.sms.map(SmCount).or(listed.map(|(sms, _)| sms));
        let mut timings = Vec::new();
        for timing in &self.timings {
            let all = sms.ok_or("timings need the card's `sms`")?;
            require((1..=all.0).contains(&timing.sms), "a timing's `sms` must be between 1 and the card's")?;
            let solo = nanos(timing.solo_ms * 1e3).filter(|solo| !solo.is_zero());
            timings
                .push((SmCount(timing.sms), solo.ok_or("`solo_ms` must be above zero and at most a day")?));
        }
        timings.sort();
        require(timings.windows(2).all(|pair| pair[0].0 != pair[1].0), "two timings have the same `sms`")?;
        Ok(Some(TracedCard {
            name: text::excerpt(&card.name),
            sms,
            rates: listed.map(|(_, rates)| rates),
            timings,
        }))
    }
}

impl StoredOp {
    fn label(&self) -> String {
        match self {
            Self::Kernel(kernel) if !kernel.name.is_empty() => text::excerpt(&kernel.name),
            Self::Kernel(_) => "a kernel".into(),
            Self::Copy(_) => "a copy".into(),
        }
    }

    /// Nothing for a copy that other streams hid completely.
    fn to_op(&self) -> Result<Option<Op>, &'static str> {
        let (solo_us, overlap_us, gap_us) = match self {
            Self::Kernel(kernel) => (kernel.solo_us, kernel.overlap_us, kernel.gap_us),
            Self::Copy(copy) => (copy.solo_us, copy.overlap_us, copy.gap_us),
        };
        let solo = nanos(solo_us).ok_or("`solo_us` must be between zero and a day")?;
        let overlap = nanos(overlap_us).filter(|&overlap| overlap <= solo);
        let own = solo - overlap.ok_or("`overlap_us` must be between zero and `solo_us`")?;
        let host_gap = nanos(gap_us).ok_or("`gap_us` must be between zero and a day")?;
        let action = match self {
            Self::Kernel(kernel) => Action::Kernel(kernel.to_kernel(own)?),
            Self::Copy(_) if own.is_zero() && !solo.is_zero() && host_gap.is_zero() => return Ok(None),
            Self::Copy(copy) => {
                let exposed = if own == solo { 1.0 } else { own.as_seconds() / solo.as_seconds() };
                Action::Copy {
                    bytes: Bytes(((copy.bytes as f64 * exposed) as u64).max(1)),
                    to_host: copy.to_host,
                }
            }
        };
        Ok(Some(Op { action, repeat: 1, host_gap }))
    }
}

impl StoredKernel {
    fn to_kernel(&self, solo: Nanos) -> Result<Kernel, &'static str> {
        let cluster = self.cluster.unwrap_or(1);
        require(self.blocks > 0, "`blocks` must be at least 1")?;
        require((1..=1024).contains(&self.threads), "`threads` must be between 1 and 1024")?;
        require((1..=255).contains(&self.registers), "`registers` must be between 1 and 255")?;
        require(
            Bytes(self.shared_memory) <= Bytes::mib(1),
            "`shared_memory` is in bytes, and at most 1 MiB",
        )?;
        require((1..=16).contains(&cluster), "`cluster` must be between 1 and 16")?;
        require(self.blocks % cluster == 0, "`blocks` must be a multiple of `cluster`")?;
        require((0.0..1e24).contains(&self.flops), "`flops` must be between 0 and 1e24")?;
        let demand = Demand::Traced {
            solo: solo.max(Nanos(1)),
            flops: self.flops,
            math: match self.math {
                StoredMath::Fp32 => Math::Fp32,
                StoredMath::Tensor => Math::Tensor,
            },
            bytes: Bytes(self.bytes),
            persistent: self.persistent,
        };
        Ok(Kernel {
            registers: self.registers,
            shared_memory: Bytes(self.shared_memory),
            cluster,
            non_portable_cluster: cluster > 8,
            ..Kernel::plain(self.blocks, self.threads, demand)
        })
    }
}

fn require(holds: bool, problem: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(problem) }
}

fn nanos(micros: f64) -> Option<Nanos> {
    (0.0..=LONGEST_US).contains(&micros).then(|| Nanos((micros * 1e3).round() as u64))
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
