//! The command line: one file for each command, with its arguments and its `run`.

mod calibrate;
mod cdi;
mod check;
mod compare;
mod completions;
mod devices;
mod doctor;
mod exec;
mod exports;
mod failure;
mod import;
mod init;
mod input;
mod man_pages;
mod output;
mod pack;
mod pipes;
mod plan;
mod replay;
mod report;
mod run;
mod selftest;
mod serve;
mod status;
mod steer;
mod sweep;
mod terms;
mod threads;
mod validate;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use failure::Failure;

const EXIT_CODES: &str = "\
A tenant is a program or workload that shares the card. A scenario is a file that describes the card and its tenants.
A foreground tenant has a deadline. Any other is background, and may have a floor: a guaranteed share of its speed alone.

Exit codes: 0 done; 1 a check, comparison or admission failed; 2 bad input; 3 no usable GPU, or the backend failed.
Try `cotenant run detector`, then `cotenant init` for a scenario of your own, or `cotenant doctor` before `serve`.";

/// Predicts how programs will share an NVIDIA GPU, then makes them share it that way
#[derive(Debug, Parser)]
#[command(name = "cotenant", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Run(run::Args),
    Check(check::Args),
    Plan(plan::Args),
    Pack(pack::Args),
    Sweep(sweep::Args),
    Compare(compare::Args),
    Replay(replay::Args),
    Report(report::Args),
    Init(init::Args),
    Import(import::Args),
    Serve(serve::Args),
    Exec(exec::Args),
    Cdi(cdi::Args),
    #[command(hide = true)]
    CdiHook(cdi::hook::Args),
    Status(status::Args),
    #[command(flatten)]
    Steer(steer::Command),
    Validate(validate::Args),
    Devices(devices::Args),
    Calibrate(calibrate::Args),
    Selftest(selftest::Args),
    Doctor(doctor::Args),
    Completions(completions::Args),
    #[command(hide = true)]
    ManPages(man_pages::Args),
}

impl Command {
    fn run(self) -> Result<(), Failure> {
        match self {
            Self::Check(args) => check::run(args),
            Self::Run(args) => run::run(args),
            Self::Plan(args) => plan::run(args),
            Self::Pack(args) => pack::run(args),
            Self::Sweep(args) => sweep::run(args),
            Self::Compare(args) => compare::run(args),
            Self::Replay(args) => replay::run(args),
            Self::Report(args) => report::run(args),
            Self::Init(args) => init::run(args),
            Self::Import(args) => import::run(args),
            Self::Serve(args) => serve::run(args),
            Self::Exec(args) => exec::run(args),
            Self::Cdi(args) => cdi::run(args),
            Self::CdiHook(args) => cdi::hook::run(args),
            Self::Status(args) => status::run(args),
            Self::Steer(command) => steer::run(command),
            Self::Validate(args) => validate::run(args),
            Self::Devices(args) => devices::run(args),
            Self::Calibrate(args) => calibrate::run(args),
            Self::Selftest(args) => selftest::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::ManPages(args) => man_pages::run(args, Cli::command()),
            Self::Completions(args) => completions::run(args, Cli::command()),
        }
    }
}

/// The whole `cotenant` program. This is not part of the supported interface.
pub fn main() -> ExitCode {
    crate::worker_entry();
    let (code, message) = Cli::parse().command.run().map_or_else(Failure::parts, |()| (0, None));
    message.into_iter().for_each(output::note);
    code.into()
}
