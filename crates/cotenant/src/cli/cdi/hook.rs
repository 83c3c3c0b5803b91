//! `cotenant cdi-hook`, which a container's runtime calls.

use std::time::Duration;

use cotenant_live::{Ask, Bundle, Hook};

use super::flags::Flags;
use crate::cli::Failure;
use crate::cli::status::SocketArg;

/// The engine is held up meanwhile, and has time limits of its own: two minutes for a kubelet, four for Podman.
const PATIENCE: Duration = Duration::from_secs(60);
/// As much of a container's identifier as engines show.
const SHORT_ID: usize = 12;

/// Make a tenant of the container whose state is on standard input; the spec that `cdi` writes calls this
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
    /// The container's card [default: those in its CUDA_VISIBLE_DEVICES, or else the daemon picks one]
    #[arg(long, value_name = "INDEX|UUID")]
    gpu: Option<String>,
    /// Take no terms from the container's variables
    #[arg(long)]
    ignore_environment: bool,
    #[command(flatten)]
    socket: SocketArg,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let bundle = Bundle::read(std::io::stdin().lock())?;
    let flags = if args.ignore_environment { args.flags } else { args.flags.or_from(&bundle.environment)? };
    let terms = flags.terms()?;
    let usual_name = format!("container-{}", String::from_iter(bundle.id.chars().take(SHORT_ID)));
    let ask = Ask { gpu: args.gpu, ..terms.ask(usual_name) };
    let patience = terms.patience().unwrap_or(PATIENCE);
    match cotenant_live::hook(&Hook { socket: args.socket.path, ask, patience, bundle })? {
        0 => Ok(()),
        code => Err(Failure::Silent(code)),
    }
}
