//! A trace to a workload file.

use std::collections::BTreeSet;
use std::path::Path;

use cotenant_core::{Bytes, Kernel, Nanos, SmCount, Workload};
use cotenant_scenario::profile::datasheet;

use crate::demand::{self, Estimate, Name};
use crate::job::{self, GpuTime, Job, Step, Timeline, Typical};
use crate::stored::{self, Stored, StoredCopy, StoredKernel, StoredMath, StoredMemset, StoredOp};
use crate::summary::JobSummary;
use crate::text::excerpt;
use crate::trace::{Shape, Trace, UNPACKED_LIMIT, Work, short_name};
use crate::{FoundBy, ImportError, ImportOptions, Summary, WorkloadError, warnings};

/// A job is cut off after so many operations, which bounds memory.
const LONGEST_JOB: usize = 200_000;
/// Libraries clear their counters with memsets below this size, which run even while every SM is full.
const SMALL_MEMSET: Bytes = Bytes::kib(64);
/// A graph is many kernels, with room for a neighbour between them, so it is written as parts of this length.
const GRAPH_PART: Nanos = Nanos::micros(500);
/// A longer graph gets longer parts.
const MOST_GRAPH_PARTS: u64 = 1000;

/// A workload made from a trace.
#[derive(Debug)]
pub struct Imported {
    /// What was found.
    pub summary: Summary,
    stored: Stored,
}

impl Imported {
    /// The text of the workload file.
    pub fn text(&self) -> String {
        self.stored.to_string()
    }

    /// How often the host waits for the card within the job.
    pub fn syncs(&self) -> usize {
        self.workload().map_or(0, |work| work.ops.iter().filter(|op| op.sync.is_some()).count())
    }

    /// The workload, as a scenario would read it from that file.
    pub fn workload(&self) -> Result<Workload, WorkloadError> {
        self.stored.to_workload()
    }
}

/// Reads the trace at `path` and makes a workload of its typical job.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Imported, ImportError> {
    convert(path, options, false)
}

/// Only a recording keeps the host's waits, and its work before a job, since only its times leave out the observer's.
pub(crate) fn convert(
    path: &Path,
    options: &ImportOptions,
    is_recording: bool,
) -> Result<Imported, ImportError> {
    let trace = Trace::read(path, options.max_unpacked.unwrap_or(UNPACKED_LIMIT))?;
    let gpu = choose_gpu(&trace, options.gpu)?;
    let timeline = Timeline::new(trace, gpu);
    let mut warnings = Vec::new();
    let (stored_card, card) = identify_card(&timeline.trace, gpu, options, &mut warnings);
    let (mut jobs, mut found_by) = job::find(&timeline, options)?;
    let kernels = |jobs: &[Job]| jobs[jobs.len() / 2].clone().filter(|&at| timeline.is_kernel(at)).count();
    if is_recording
        && found_by != FoundBy::ProfilerSteps
        && let Some(parted) = job::host::between_pauses(&timeline)
        && (found_by == FoundBy::WholeTrace || kernels(&parted) >= kernels(&jobs))
    {
        (jobs, found_by) = (parted, FoundBy::RepetitionAndPauses);
    }
    if let Some(longest) = jobs.iter().map(|job| job.len()).max().filter(|&longest| longest > LONGEST_JOB) {
        jobs.iter_mut().for_each(|job| job.end = job.end.min(job.start + LONGEST_JOB));
        warnings.push(format!(
            "a job has {longest} operations, and only the first {LONGEST_JOB} are kept; mark shorter jobs with --range or --jobs"
        ));
    }
    let mut typical = Typical::of(&timeline, &jobs, card.sms, is_recording);
    if is_recording {
        typical.steps[0].host_gap =
            job::host::lead(&timeline, &jobs, typical.elapsed, found_by == FoundBy::ProfilerSteps);
    }
    if timeline.trace.omits_graphs && matches!(found_by, FoundBy::Repetition | FoundBy::RepetitionAndPauses) {
        check_for_holes(&typical)?;
    }
    let estimates = demand::estimate(&timeline, &typical.steps, card);
    let ops = typical
        .steps
        .iter()
        .zip(estimates)
        .map(|(step, estimate)| stored_op(&timeline.trace, step, estimate, card.sms, options.graph));
    let mut ops: Vec<_> = ops.collect();
    find_tile_counters(&mut ops);
    let works = || typical.steps.iter().map(|step| timeline.trace.launch(&step.activity).work);
    let job = JobSummary { elapsed_us: typical.elapsed.0 as f64 / 1e3, ..JobSummary::of(works().zip(&ops)) };
    let ops = works().zip(ops).flat_map(|(work, op)| in_parts(work, op)).collect();
    let stored = Stored {
        version: stored::VERSION,
        source: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        card: Some(stored::Card { idle_pct: (typical.idle * 100.0).round(), ..stored_card }),
        timings: options.timings.clone(),
        ops,
    };
    stored.to_workload()?;

    let times = || {
        timeline
            .trace
            .activities
            .iter()
            .filter(|a| timeline.trace.is_kernel(a))
            .map(|a| i128::from(a.span.length()))
    };
    let mut summary = Summary {
        version: 1,
        gpu,
        card: stored.card.as_ref().map(|card| card.name.clone()).filter(|name| !name.is_empty()),
        kernels_read: times().count(),
        kernel_time_us: times().sum::<i128>() as f64 / 1e3,
        jobs_found: jobs.len(),
        found_by,
        gpu_time: GpuTime::of(&timeline, &jobs, &typical),
        job,
        warnings,
    };
    summary.warnings.extend(warnings::all(&summary, &timeline.trace, &typical, &options.timings));
    Ok(Imported { summary, stored })
}

/// Refuses a job that is nearly all long gaps, as one is whose graphs are missing.
fn check_for_holes(typical: &Typical) -> Result<(), ImportError> {
    let busy: Nanos = typical.steps.iter().map(|step| step.solo).sum();
    let holes: Nanos = typical.steps.iter().map(|step| step.host_gap).filter(|&gap| gap > GRAPH_PART).sum();
    if holes.0 / 10 > busy.0 { Err(ImportError::OmittedGraphs(holes)) } else { Ok(()) }
}

fn choose_gpu(trace: &Trace, wanted: Option<u32>) -> Result<u32, ImportError> {
    let gpus: BTreeSet<_> =
        trace.activities.iter().filter(|a| trace.is_kernel(a)).map(|a| trace.launch(a).gpu).collect();
    let present = gpus.iter().take(16).map(u32::to_string).collect::<Vec<_>>().join(", ");
    match (wanted, gpus.first()) {
        (_, None) => Err(ImportError::NoKernels),
        (Some(wanted), _) if gpus.contains(&wanted) => Ok(wanted),
        (Some(wanted), _) => Err(ImportError::NoSuchGpu { wanted, present }),
        (None, Some(&only)) if gpus.len() == 1 => Ok(only),
        (None, _) => Err(ImportError::SeveralGpus(present)),
    }
}

fn identify_card(
    trace: &Trace,
    gpu: u32,
    options: &ImportOptions,
    warnings: &mut Vec<String>,
) -> (stored::Card, demand::Card) {
    let device = trace.devices.get(&gpu).cloned().unwrap_or_default();
    let name = options.card.as_deref().or(device.name.as_deref()).map(excerpt);
    let sms = device.sms.map(SmCount);
    let listed = name.as_deref().and_then(|name| datasheet(name, sms));
    if listed.is_none() {
        let cause = name.as_ref().map_or("the trace does not name its card".into(), |name| {
            format!("the rates of {name} are not known")
        });
        warnings.push(format!("{cause}, so on another card its times are scaled by SMs at best; name it, or one like it, with --card"));
    }
    let (assumed_sms, rates) =
        listed.or_else(|| datasheet(likely_card(trace), sms)).expect("every likely card is listed");
    let sms = sms.or(listed.map(|(sms, _)| sms)).map(|sms| sms.0);
    let stored = stored::Card { name: name.unwrap_or_default(), sms, idle_pct: 0.0 };
    (stored, demand::Card { sms: assumed_sms.0, rates })
}

/// Libraries name kernels for the generation that they were built for.
fn likely_card(trace: &Trace) -> &'static str {
    let named =
        |words: &[&str]| trace.texts.iter().any(|text| words.iter().any(|word| text.starts_with(word)));
    match () {
        () if named(&["nvjet", "sm90_"]) => "H100",
        () if named(&["volta_"]) => "V100",
        () => "A100",
    }
}

fn stored_op(trace: &Trace, step: &Step, estimate: Estimate, sms: u32, graph: bool) -> StoredOp {
    let micros = |time: Nanos| time.0 as f64 / 1e3;
    let launch = trace.launch(&step.activity);
    let (solo_us, overlap_us, stream) = (micros(step.solo), micros(step.overlap), launch.stream);
    let gap_us = if graph { 0.0 } else { micros(step.host_gap) };
    let sync_us = step.sync.map(micros);
    // The driver does these with kernels of its own, whose shape no profiler shows.
    let mover = |bytes: u64, passes: f64| {
        let shape =
            Shape { blocks: bytes.div_ceil(4096).clamp(1, 1 << 20) as u32, threads: 256, ..Shape::default() };
        (shape, Estimate { bytes: bytes as f64 * passes, ..Estimate::default() })
    };
    let (shape, estimate) = match launch.work {
        Work::HostCopy { bytes, to_host } => {
            return StoredOp::Copy(StoredCopy {
                bytes,
                to_host,
                solo_us,
                stream,
                overlap_us,
                sync_us,
                gap_us,
            });
        }
        Work::Memset { bytes } if bytes <= SMALL_MEMSET.0 => {
            return StoredOp::Memset(StoredMemset { solo_us, stream, overlap_us, sync_us, gap_us });
        }
        Work::Memset { bytes } => mover(bytes, 1.0),
        Work::DeviceCopy { bytes } => mover(bytes, 2.0),
        Work::Kernel { .. } | Work::Graph { .. } => (launch.work.shape(sms).unwrap_or_default(), estimate),
    };
    let name = trace.name(step.activity.launch);
    let traits = Name::new(name);
    let persistent = traits.is_persistent(shape, estimate.tiles, sms);
    StoredOp::Kernel(StoredKernel {
        name: short_name(name),
        solo_us,
        blocks: shape.blocks,
        threads: shape.threads,
        registers: if shape.registers == 0 { Kernel::DEFAULT_REGISTERS } else { shape.registers.min(255) },
        shared_memory: shape.shared_memory.into(),
        cluster: Some(traits.cluster(shape)).filter(|&cluster| cluster > 1),
        persistent,
        tiles: if persistent { estimate.tiles } else { 0 },
        fixed_tiles: persistent && !traits.streams_weights(),
        memory_wait_pct: traits.memory_wait_pct(),
        flops: estimate.flops.round(),
        math: if estimate.tensor { StoredMath::Tensor } else { StoredMath::Fp32 },
        bytes: estimate.bytes as u64,
        guessed: estimate.guessed,
        stream,
        overlap_us,
        sync_us,
        gap_us,
    })
}

/// Blocks that take their tiles from a shared counter need it cleared, by a memset just before them on their stream.
fn find_tile_counters(ops: &mut [StoredOp]) {
    let mut cleared = BTreeSet::new();
    for op in ops {
        match op {
            StoredOp::Memset(memset) => _ = cleared.insert(memset.stream),
            StoredOp::Kernel(kernel) => kernel.fixed_tiles &= !cleared.remove(&kernel.stream),
            StoredOp::Copy(_) => {}
        }
    }
}

fn in_parts(work: Work, op: StoredOp) -> Vec<StoredOp> {
    let (Work::Graph { .. }, StoredOp::Kernel(whole)) = (work, &op) else { return vec![op] };
    let parts = ((whole.solo_us * 1e3) as u64).div_ceil(GRAPH_PART.0).clamp(1, MOST_GRAPH_PARTS);
    let share = |micros: f64| (micros * 1e3 / parts as f64).round() / 1e3;
    let part = |index| StoredKernel {
        solo_us: share(whole.solo_us),
        overlap_us: share(whole.overlap_us),
        flops: (whole.flops / parts as f64).round(),
        bytes: whole.bytes / parts,
        sync_us: whole.sync_us.filter(|_| index == 0),
        gap_us: if index == 0 { whole.gap_us } else { 0.0 },
        ..whole.clone()
    };
    (0..parts).map(part).map(StoredOp::Kernel).collect()
}
