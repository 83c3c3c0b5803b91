//! What can go wrong between a program and the daemon.

use std::io;
use std::path::PathBuf;

/// Why a request to the daemon, or the daemon itself, failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing answers on the socket.
    #[error("no daemon answers at {}: {source}; {}", socket.display(), remedy(source))]
    #[non_exhaustive]
    NoDaemon {
        /// Where it was looked for.
        socket: PathBuf,
        /// What connecting gave.
        source: io::Error,
    },
    /// The governor turned the tenant away: waiting would not help.
    #[error("{0}")]
    Refused(String),
    /// There was no room in the time allowed. The text says who holds the memory.
    #[error("{0}")]
    NoRoom(String),
    /// A name, a path or an option cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The daemon hung up, stayed silent or said something unexpected.
    #[error("{0}")]
    Protocol(String),
    /// There is no usable card, or its driver failed.
    #[error("{0}")]
    Device(String),
    /// The command could not be started.
    #[error("cannot run {program:?}: {source}")]
    #[non_exhaustive]
    Command {
        /// Its first word.
        program: PathBuf,
        /// What starting it gave.
        source: io::Error,
    },
    /// The operating system refused something.
    #[error("cannot {action}: {source}")]
    #[non_exhaustive]
    System {
        /// What was tried.
        action: String,
        /// What came of it.
        source: io::Error,
    },
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            "only its own user can connect, or the group that `serve --group` names"
        }
        _ => "start one with `cotenant serve`",
    }
}

/// Names the action behind an error of the operating system.
pub(crate) trait Doing<T> {
    fn doing(self, action: impl ToString) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: impl ToString) -> Result<T, Error> {
        self.map_err(|source| Error::System { action: action.to_string(), source: source.into() })
    }
}
