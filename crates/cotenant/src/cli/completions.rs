//! `cotenant completions`.

use clap_complete::Shell;

use super::{Failure, output};

/// Print a script that completes commands in a shell
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn run(args: Args, mut commands: clap::Command) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut commands, "cotenant", &mut script);
    output::print(String::from_utf8_lossy(&script))
}
