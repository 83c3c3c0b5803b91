//! What an import found, for people and for programs.

use std::collections::BTreeMap;
use std::fmt;

use cotenant_core::{Bytes, Nanos};
use serde::Serialize;

use crate::FoundBy;
use crate::stored::{Stored, StoredOp};

/// What an import found.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// The version of this form.
    pub version: u32,
    /// The GPU's number in the trace.
    pub gpu: u32,
    /// Its name, where the trace or the user gave it.
    pub card: Option<String>,
    /// All of its kernels in the file.
    pub kernels_read: usize,
    /// Their total time.
    pub kernel_time_us: f64,
    /// The jobs in the file.
    pub jobs_found: usize,
    /// What marked them.
    pub found_by: FoundBy,
    /// The job that was written.
    pub job: JobSummary,
    /// What the user should know.
    pub warnings: Vec<String>,
}

/// One job. Large memsets and copies within the card count as kernels.
#[derive(Clone, Debug, Default, Serialize)]
pub struct JobSummary {
    /// Its kernels.
    pub kernels: usize,
    /// Its copies to and from the host.
    pub copies: usize,
    /// The streams that they ran on.
    pub streams: usize,
    /// The time for which its kernels keep the card busy.
    pub kernel_time_us: f64,
    /// The time that the host takes to issue it.
    pub host_time_us: f64,
    /// Its estimated floating-point operations.
    pub flops: f64,
    /// Its estimated memory traffic.
    pub bytes: u64,
    /// Its kernels whose blocks loop over the work.
    pub persistent_kernels: usize,
    /// Its kernels whose demand was guessed.
    pub guessed_kernels: usize,
    /// Their part of its kernel time.
    pub guessed_time_pct: f64,
    /// The names of the longest of them.
    pub guessed: Vec<String>,
}

impl JobSummary {
    pub(crate) fn of(stored: &Stored) -> Self {
        let mut job = Self::default();
        let (mut streams, mut guessed) = (std::collections::BTreeSet::new(), BTreeMap::new());
        for op in &stored.ops {
            let (stream, gap_us) = match op {
                StoredOp::Copy(copy) => (copy.stream, copy.gap_us),
                StoredOp::Memset(memset) => (memset.stream, memset.gap_us),
                StoredOp::Kernel(kernel) => (kernel.stream, kernel.gap_us),
            };
            streams.insert(stream);
            job.host_time_us += gap_us;
            let StoredOp::Kernel(kernel) = op else { continue };
            job.kernels += 1;
            job.kernel_time_us += kernel.solo_us - kernel.overlap_us;
            job.flops += kernel.flops;
            job.bytes = job.bytes.saturating_add(kernel.bytes);
            job.persistent_kernels += usize::from(kernel.persistent);
            if kernel.guessed {
                job.guessed_kernels += 1;
                *guessed.entry(&kernel.name).or_insert(0.0) += kernel.solo_us - kernel.overlap_us;
            }
        }
        let mut guessed: Vec<(_, f64)> = guessed.into_iter().collect();
        guessed.sort_by(|one, other| other.1.total_cmp(&one.1));
        let guessed_us = guessed.iter().fold(0.0, |sum, entry| sum + entry.1);
        Self {
            copies: stored.ops.iter().filter(|op| matches!(op, StoredOp::Copy(_))).count(),
            streams: streams.len(),
            kernel_time_us: (job.kernel_time_us * 1e3).round() / 1e3,
            host_time_us: (job.host_time_us * 1e3).round() / 1e3,
            guessed_time_pct: (guessed_us / job.kernel_time_us.max(1e-3) * 1e3).round() / 10.0,
            guessed: guessed.into_iter().take(10).map(|(name, _)| name.clone()).collect(),
            ..job
        }
    }
}

fn counted(count: usize, one: &str, several: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { several })
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (job, time) = (&self.job, |micros: f64| Nanos((micros * 1e3).round() as u64));
        let kernels = |count| counted(count, "kernel", "kernels");
        let card = self.card.as_deref().unwrap_or("an unnamed card");
        writeln!(
            f,
            "trace    {}, {} on GPU {} ({card})",
            kernels(self.kernels_read),
            time(self.kernel_time_us),
            self.gpu
        )?;
        let by = match self.found_by {
            FoundBy::ProfilerSteps => "from profiler steps",
            FoundBy::Range => "from the named range",
            FoundBy::Count => "as given",
            FoundBy::RepetitionAndPauses => "from kernels that repeat between pauses",
            FoundBy::Repetition => "from kernels that repeat",
            FoundBy::WholeTrace => "the whole trace",
        };
        writeln!(f, "jobs     {}, {by}", self.jobs_found)?;
        let (copies, streams) =
            (counted(job.copies, "copy", "copies"), counted(job.streams, "stream", "streams"));
        writeln!(
            f,
            "one job  {} ({} persistent) and {copies} on {streams}",
            kernels(job.kernels),
            job.persistent_kernels
        )?;
        writeln!(
            f,
            "         {} of kernels, {} of host gaps",
            time(job.kernel_time_us),
            time(job.host_time_us)
        )?;
        writeln!(f, "demand   {:.1} GFLOP and {} of memory traffic", job.flops / 1e9, Bytes(job.bytes))?;
        if job.guessed_kernels == 0 {
            return writeln!(f, "guessed  none: all demands come from operator shapes");
        }
        let longest = job.guessed[..job.guessed.len().min(3)].join(", ");
        writeln!(
            f,
            "guessed  {}, {}% of the time; longest: {longest}",
            kernels(job.guessed_kernels),
            job.guessed_time_pct
        )
    }
}
