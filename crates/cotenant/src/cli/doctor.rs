//! `cotenant doctor`.

use super::status::SocketArg;
use super::{Failure, output};

/// Check the driver, the card, the host and the daemon, and say which features work here
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The card, as nvidia-smi numbers it
    #[arg(long, value_name = "N", default_value_t = 0)]
    gpu: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    socket: SocketArg,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let diagnosis = cotenant_live::diagnose(args.gpu, args.socket.path.as_deref());
    if args.json { output::print_json(&diagnosis) } else { output::print(&diagnosis) }?;
    if diagnosis.has_card() { Ok(()) } else { Err(Failure::Silent(3)) }
}
