//! What an import found, for people and for programs.

use std::collections::BTreeMap;
use std::fmt;

use cotenant_core::{Bytes, Nanos};
use serde::Serialize;

use crate::stored::StoredOp;
use crate::trace::Work;
use crate::{FoundBy, GpuTime, LeftOut, Reason};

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
    /// How much of the trace the workload stands for.
    pub gpu_time: GpuTime,
    /// The job that was written.
    pub job: JobSummary,
    /// What the user should know.
    pub warnings: Vec<String>,
}

/// One job. A graph that was timed as a whole counts as one kernel.
#[derive(Clone, Debug, Default, Serialize)]
pub struct JobSummary {
    /// Its kernels.
    pub kernels: usize,
    /// Its copies to and from the host.
    pub copies: usize,
    /// Its copies within the card.
    pub device_copies: usize,
    /// Its memsets.
    pub memsets: usize,
    /// The streams that they ran on.
    pub streams: usize,
    /// The time for which it keeps the SMs busy: its kernels, its large memsets and its copies within the card.
    pub kernel_time_us: f64,
    /// The time that its copies to and from the host add to that.
    pub copy_time_us: f64,
    /// The time that the host takes to issue it.
    pub host_time_us: f64,
    /// The time from its first start to its last end in the trace, or to the next job's start if that is sooner.
    pub elapsed_us: f64,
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
    pub(crate) fn of<'a>(ops: impl Iterator<Item = (Work, &'a StoredOp)>) -> Self {
        let mut job = Self::default();
        let (mut streams, mut guessed) = (std::collections::BTreeSet::new(), BTreeMap::new());
        for (work, op) in ops {
            *match work {
                Work::Kernel { .. } | Work::Graph { .. } => &mut job.kernels,
                Work::HostCopy { .. } => &mut job.copies,
                Work::DeviceCopy { .. } => &mut job.device_copies,
                Work::Memset { .. } => &mut job.memsets,
            } += 1;
            let (stream, gap_us) = match op {
                StoredOp::Copy(copy) => (copy.stream, copy.gap_us),
                StoredOp::Memset(memset) => (memset.stream, memset.gap_us),
                StoredOp::Kernel(kernel) => (kernel.stream, kernel.gap_us),
            };
            streams.insert(stream);
            job.host_time_us += gap_us;
            if let StoredOp::Copy(copy) = op {
                job.copy_time_us += copy.solo_us - copy.overlap_us;
            }
            let StoredOp::Kernel(kernel) = op else { continue };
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
            copy_time_us: (job.copy_time_us * 1e3).round() / 1e3,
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

pub(crate) fn time(micros: f64) -> Nanos {
    Nanos((micros.abs() * 1e3).round() as u64)
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = match self.reason {
            Reason::BeforeJobs => "before the first job",
            Reason::BetweenJobs => "between jobs",
            Reason::AfterJobs => "after the last job",
            Reason::UnlikeJobs => "in jobs unlike the one written",
            Reason::Variation if self.time_us < 0.0 => {
                "less, by which jobs were quicker than the one written"
            }
            Reason::Variation => "by which jobs were slower than the one written",
            Reason::OtherGpus => "on other GPUs",
        };
        write!(f, "{} {place}", time(self.time_us))?;
        if self.longest.is_empty() { Ok(()) } else { write!(f, " ({})", self.longest.join(", ")) }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (job, gpu_time) = (&self.job, &self.gpu_time);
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
        let others = [
            (job.copies, "copy", "copies"),
            (job.device_copies, "device copy", "device copies"),
            (job.memsets, "memset", "memsets"),
        ];
        write!(f, "one job  {} ({} persistent)", kernels(job.kernels), job.persistent_kernels)?;
        for (count, one, several) in others.into_iter().filter(|other| other.0 > 0) {
            write!(f, ", {}", counted(count, one, several))?;
        }
        writeln!(f, " on {}", counted(job.streams, "stream", "streams"))?;
        let [on_sms, copying, gaps] = [job.kernel_time_us, job.copy_time_us, job.host_time_us].map(time);
        writeln!(f, "         {on_sms} of kernels, {copying} of copies, {gaps} of host gaps")?;
        let [all, kept] = [gpu_time.total_us, gpu_time.in_workload_us].map(time);
        writeln!(
            f,
            "GPU time {all}, of which {kept} in {}",
            counted(gpu_time.jobs, "such job", "such jobs")
        )?;
        let mut noticeable =
            gpu_time.left_out.iter().filter(|part| part.time_us.abs() * 1e3 > gpu_time.total_us);
        noticeable.try_for_each(|part| writeln!(f, "left out {part}"))?;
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
