//! `cotenant man-pages`, which the release script runs.

use std::path::PathBuf;

use super::Failure;

/// Write a manual page for each command
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The folder for them
    folder: PathBuf,
}

pub fn run(Args { folder }: Args, commands: clap::Command) -> Result<(), Failure> {
    let written = std::fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(commands, &folder));
    written.map_err(Failure::writing(&folder))
}
