//! `cotenant status`, and what the daemon's commands share.

use std::io::{ErrorKind, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;

use clap::ValueHint;
use cotenant_live::Error;
use nix::poll::{PollFd, PollFlags, poll};

use super::{Failure, output};

/// Show each tenant's memory, waits, missed deadlines and progress
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Refresh every second, until interrupted
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    socket: SocketArg,
}

#[derive(Debug, clap::Args)]
pub struct SocketArg {
    /// The daemon's socket [default: $COTENANT_SOCKET, or $XDG_RUNTIME_DIR/cotenant.sock]
    #[arg(long = "socket", value_name = "PATH", value_hint = ValueHint::FilePath)]
    pub path: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
    let stdout = std::io::stdout();
    let clears = args.watch && !args.json && stdout.is_terminal();
    loop {
        let status = cotenant_live::status(args.socket.path.as_deref())?;
        let clear = if clears { CLEAR_SCREEN } else { "" };
        if args.json { output::print_json(&status) } else { output::print(format_args!("{clear}{status}")) }?;
        // This waits, unless the reader has gone.
        if !args.watch || poll(&mut [PollFd::new(stdout.as_fd(), PollFlags::empty())], 1000_u16) == Ok(1) {
            return Ok(());
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match &error {
            Error::Refused(_) | Error::NoRoom(_) => Self::Check(error.to_string()),
            Error::Invalid(_) => Self::Input(error.to_string()),
            // The codes of a shell, and of env and nice.
            Error::Command { source, .. } => {
                output::note(format_args!("error: {error}"));
                Self::Silent(if source.kind() == ErrorKind::NotFound { 127 } else { 126 })
            }
            _ => Self::Backend(error.to_string()),
        }
    }
}
