//! `cotenant selftest`.

use std::path::PathBuf;

use cotenant_core::Gpu;
use cotenant_cuda::CudaGpu;
use cotenant_report::{AtomicFile, printable};
use cotenant_scenario::{Profile, load_profile};
use cotenant_study::selftest::{Check, Outcome, Report, Simulated, Subject, checks};

use super::{Failure, output};

/// Check that this machine's card and driver behave as the scheduler needs
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Run only the checks whose names start with this, as in `conformance` or `timing/solo`
    #[arg(value_name = "CHECK")]
    only: Vec<String>,
    /// Write the findings, and the results and logs of the scenarios, into this folder
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Check the simulator with this profile, and not the card
    #[arg(long, value_name = "DEVICE")]
    simulate: Option<String>,
}

struct Real(CudaGpu);

impl Subject for Real {
    fn backend(&self) -> &'static str {
        "cuda"
    }

    fn layout(&self) -> &Profile {
        self.0.layout()
    }

    fn fresh(&mut self) -> &mut dyn Gpu {
        &mut self.0
    }

    fn act_as_cuda_12_4(&mut self, on: bool) -> bool {
        self.0.act_as_cuda_12_4(on);
        true
    }
}

pub fn run(args: Args) -> Result<(), Failure> {
    let (chosen, folder) = (choose(&args.only)?, args.output.as_deref());
    let mut subject: Box<dyn Subject> = match &args.simulate {
        Some(device) => Box::new(Simulated::new(load_profile(device)?)),
        None => Box::new(Real(CudaGpu::open()?)),
    };
    let mut report = Report::new(&*subject);
    let keep = |report: &Report| {
        let Some(folder) = folder else { return Ok(()) };
        let (path, json) = (folder.join("selftest.json"), serde_json::to_string_pretty(report));
        let written = std::fs::create_dir_all(folder)
            .and_then(|()| AtomicFile::write(&path, (json? + "\n").as_bytes()));
        written.map_err(Failure::writing(&path))
    };
    let findings = folder.filter(|folder| folder.is_dir()).map(|folder| folder.join("selftest.json"));
    output::check_paths(args.simulate.as_slice(), &[findings.as_deref()])?;
    keep(&report)?;
    for check in chosen {
        let finding = check.run(&mut *subject, folder);
        output::print(&finding)?;
        report.findings.push(finding);
        keep(&report)?;
    }
    let [passed, failed, skipped] =
        [Outcome::Passed, Outcome::Failed, Outcome::Skipped].map(|outcome| report.count(outcome));
    let (device, backend) = (printable(&report.device), &report.backend);
    output::print(format_args!(
        "\n{device} ({backend}): {passed} passed, {failed} failed, {skipped} skipped"
    ))?;
    if failed == 0 { Ok(()) } else { Err(Failure::VERDICT) }
}

fn choose(prefixes: &[String]) -> Result<Vec<Check>, Failure> {
    if let Some(unknown) =
        prefixes.iter().find(|prefix| !checks().any(|check| check.name.starts_with(*prefix)))
    {
        let names: Vec<_> = checks().map(|check| check.name).collect();
        return Err(Failure::Input(format!(
            "no check's name starts with {unknown:?}; they are {}",
            names.join(", ")
        )));
    }
    let is_chosen =
        |check: &Check| prefixes.is_empty() || prefixes.iter().any(|prefix| check.name.starts_with(prefix));
    Ok(checks().filter(is_chosen).collect())
}
