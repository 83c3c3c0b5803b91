//! The simulator's speed: `cargo bench --bench simulator [-- duration blocks real-time simgrid]`.
//!
//! Every time is CPU time on one thread, the least of several runs. The SimGrid baseline needs a C++
//! compiler and Debian's libsimgrid-dev. The benchmark fails if a figure misses its target.

mod activities;
mod scenarios;

use std::error::Error;
use std::process::ExitCode;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

type Outcome<T> = Result<T, Box<dyn Error>>;
/// Prints its figures, and says whether they meet their targets.
type Part = fn() -> Outcome<bool>;

const PARTS: [(&str, Part); 4] = [
    ("duration", scenarios::scaling),
    ("blocks", activities::by_blocks),
    ("real-time", scenarios::real_time),
    ("simgrid", activities::against_simgrid),
];

fn main() -> Outcome<ExitCode> {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let mut met = true;
    for (_, part) in
        PARTS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|word| word == name))
    {
        met &= part()?;
    }
    Ok(if met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The least CPU seconds that `work` takes in so many runs, and its last result.
fn best_of<T>(runs: u32, mut work: impl FnMut() -> Outcome<T>) -> Outcome<(f64, T)> {
    let cpu_seconds = || {
        let usage = getrusage(UsageWho::RUSAGE_SELF);
        usage.map(|usage| (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
    };
    let (mut best, mut result) = (f64::INFINITY, None);
    for _ in 0..runs {
        let start = cpu_seconds()?;
        result = Some(work()?);
        best = best.min(cpu_seconds()? - start);
    }
    Ok((best, result.ok_or("no runs")?))
}

/// Prints a figure beside its target, and returns whether it is met.
fn judge(figure: String, target: &str, met: bool) -> bool {
    println!("{} {figure} (target: {target})", if met { "ok    " } else { "MISSED" });
    met
}
