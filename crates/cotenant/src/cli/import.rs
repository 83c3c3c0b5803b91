//! `cotenant import`.

use std::path::{Path, PathBuf};

use cotenant_core::Bytes;
use cotenant_import::{ImportOptions, Timing, UNPACKED_LIMIT, import};
use cotenant_report::AtomicFile;
use cotenant_scenario::quantity::{parse_bytes, parse_nanos};

use super::{Failure, output};

/// Make a workload file from a profiler trace of a model running alone
#[derive(Debug, clap::Args)]
#[command(after_help = "A scenario uses the result as `work: File(\"workload.ron\")`.")]
pub struct Args {
    /// A PyTorch profiler trace (.json, .json.gz), an Nsight Systems SQLite export or its GPU trace CSV, or trtexec's exported profile or times; - for standard input
    trace: PathBuf,
    /// The workload file to write; without it, the trace is only described
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The GPU whose kernels to take, where the trace has several
    #[arg(long, value_name = "N")]
    gpu: Option<u32>,
    /// Drop the host's gaps between launches, as a CUDA graph would
    #[arg(long)]
    graph: bool,
    /// The record_function or NVTX range that marks one job [default: profiler steps, else what repeats]
    #[arg(long, value_name = "NAME")]
    range: Option<String>,
    /// The number of equal jobs in the whole trace
    #[arg(long, value_name = "N", conflicts_with = "range", value_parser = clap::value_parser!(u32).range(1..))]
    jobs: Option<u32>,
    /// A job's measured time alone on this many SMs of the same card, such as 64=9.5ms; may be repeated
    #[arg(long, value_name = "SMS=TIME", value_parser = timing)]
    solo: Vec<Timing>,
    /// The card that the trace was taken on, where it does not say, such as V100
    #[arg(long, value_name = "NAME")]
    card: Option<String>,
    /// Refuse a trace that unpacks to more than this
    #[arg(long, value_name = "SIZE", default_value_t = UNPACKED_LIMIT, value_parser = parse_bytes)]
    max_unpacked: Bytes,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    output::check_paths(&[&args.trace], &[args.output.as_deref()])?;
    let options = ImportOptions {
        gpu: args.gpu,
        graph: args.graph,
        range: args.range,
        jobs: args.jobs.map(|jobs| jobs as usize),
        card: args.card,
        timings: args.solo,
        max_unpacked: Some(args.max_unpacked),
    };
    let trace = if args.trace == Path::new("-") { Path::new("/dev/stdin") } else { &args.trace };
    let imported = import(trace, &options)
        .map_err(|cause| Failure::Input(format!("cannot import {}: {cause}", args.trace.display())))?;
    imported.summary.warnings.iter().for_each(output::warn);
    match &args.output {
        Some(path) => AtomicFile::write(path, imported.text().as_bytes()).map_err(Failure::writing(path))?,
        None => output::note("nothing was written; name a workload file with -o"),
    }
    if args.json { output::print_json(&imported.summary) } else { output::print(&imported.summary) }
}

fn timing(text: &str) -> Result<Timing, String> {
    let (sms, time) = text.split_once('=').ok_or("expected SMS=TIME, such as 64=9.5ms")?;
    let sms = sms.trim().parse().map_err(|_| "expected a number of SMs before the =")?;
    Ok(Timing { sms, solo_ms: parse_nanos(time).map_err(|cause| cause.to_string())?.as_millis() })
}
