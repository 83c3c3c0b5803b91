//! `cotenant calibrate`.

use std::path::PathBuf;

use cotenant_cuda::CudaGpu;
use cotenant_report::{AtomicFile, printable};

use super::{Failure, output};

/// Measure this machine's card, and write a profile for the simulator
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Write the profile here, and not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    output::check_paths(&[] as &[PathBuf], &[args.output.as_deref()])?;
    let mut gpu = CudaGpu::open()?;
    let bar = output::progress_bar(CudaGpu::PROBES as u64, "calibrating");
    let calibration = gpu.calibrate(|subject| {
        bar.set_message(format!("measuring {subject:17}"));
        bar.inc(1);
    })?;
    bar.finish_and_clear();
    calibration.warnings.iter().for_each(output::warn);
    let profile = calibration.profile;
    let Some(path) = &args.output else { return output::print(profile.to_ron()) };
    AtomicFile::write(path, profile.to_ron()).map_err(Failure::writing(path))?;
    let path = path.display();
    output::print(format_args!(
        "{}: {} SMs, {:.1} TFLOP/s, {:.0} GB/s, {:.1} us from launch to completion\n\
         Wrote {path}. Name it as a scenario's `device`, and see its error with `cotenant validate --device {path}`.",
        printable(&profile.name),
        profile.sms(),
        *profile.compute.fp32_gflops_per_sm * f64::from(profile.sms().0) / 1e3,
        profile.peak_gb_s(),
        *profile.launch.round_trip_us,
    ))
}
