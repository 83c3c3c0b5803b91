//! The argument of every command that simulates in parallel.

use super::Failure;

#[derive(Debug, clap::Args)]
pub struct Threads {
    /// Simulate on this many threads; the output does not depend on it [default: one for each core]
    #[arg(short = 'j', long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

impl Threads {
    /// Sizes the thread pool. Call it before anything runs in parallel.
    pub fn start(&self) -> Result<(), Failure> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads.unwrap_or(0).into());
        pool.build_global().map_err(|cause| {
            Failure::Input(format!("cannot start threads: {cause}; try fewer with --threads"))
        })
    }
}
