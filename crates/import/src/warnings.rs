//! What the user should know about an import.

use cotenant_core::Nanos;

use crate::job::{Step, Typical};
use crate::summary::time;
use crate::trace::{Trace, Work};
use crate::{FoundBy, Reason, Summary, Timing};

/// A warning if more than a twentieth of the chosen GPU's time is left out.
pub fn left_out(summary: &Summary) -> Option<String> {
    let parts = || summary.gpu_time.left_out.iter().filter(|part| part.reason != Reason::OtherGpus);
    let left_us: f64 = parts().map(|part| part.time_us).sum();
    let all_us = left_us + summary.gpu_time.in_workload_us;
    let largest = parts().max_by(|one, other| one.time_us.total_cmp(&other.time_us))?;
    (left_us * 20.0 > all_us).then(|| {
        format!("{} of the {} of GPU time is left out, most of all {largest}", time(left_us), time(all_us))
    })
}

pub fn all(summary: &Summary, trace: &Trace, typical: &Typical, timings: &[Timing]) -> Vec<String> {
    let (job, jobs) = (&summary.job, summary.jobs_found);
    let work = |step: &Step| trace.launch(&step.activity).work;
    let is_shapeless = |step: &&Step| matches!(work(step), Work::Kernel { shape, .. } if !shape.is_known());
    let shapeless = typical.steps.iter().filter(is_shapeless).count();
    let overlap: Nanos = typical.steps.iter().map(|step| step.overlap).sum();
    let checks = [
        (
            summary.found_by == FoundBy::WholeTrace && summary.kernels_read > 1,
            "no steps or repeats were found, so the whole trace is one job; if it is not, use --range or --jobs".into(),
        ),
        (
            summary.found_by == FoundBy::Repetition,
            format!("the {jobs} repeats may be layers of fewer jobs, since no pause marks their ends; if so, use --jobs or --range"),
        ),
        (
            typical.steps.iter().any(|step| matches!(work(step), Work::Graph { .. })),
            "a graph or an engine was timed as a whole, and its kernels are taken to fill the card; \
             `nsys profile --cuda-graph-trace=node` shows each of them".into(),
        ),
        (
            trace.omits_graphs && typical.idle > 0.5,
            "the card is mostly idle here, but this report omits CUDA graphs that were traced whole; \
             if the program has any, import the file from `nsys export --type sqlite`".into(),
        ),
        (shapeless > 0, format!("{shapeless} kernels have no launch shape, and are taken to fill the card")),
        (
            job.guessed_time_pct > 25.0,
            format!(
                "demand was guessed for {}% of the kernel time; a PyTorch trace of eager mode with record_shapes=True gives better estimates",
                job.guessed_time_pct
            ),
        ),
        (
            typical.steps.iter().any(|step| step.overlap > Nanos::micros(5)) && job.streams > 1,
            format!("work on {} streams overlaps by {overlap}; it is run as one stream that takes as long", job.streams),
        ),
        (
            job.host_time_us > 1.5 * (job.kernel_time_us + job.copy_time_us),
            "the host is slower than the card, and the profiler slows it further; use --graph if the model runs as a CUDA graph".into(),
        ),
    ];
    let checks =
        checks.into_iter().filter_map(|(applies, warning): (bool, String)| applies.then_some(warning));
    let left_out = left_out(summary).map(|warning| {
        format!("{warning}; choose other jobs with --range, or keep all as one with --jobs 1")
    });
    let too_quick = timings.iter().filter(|timing| timing.solo_ms * 2e3 < job.kernel_time_us).map(|timing| {
        format!(
            "{} ms on {} SMs is under half of the traced time on the whole card; check --solo",
            timing.solo_ms, timing.sms
        )
    });
    left_out.into_iter().chain(checks).chain(too_quick).collect()
}
