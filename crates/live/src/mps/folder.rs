//! The server's files.

use std::fs::{self, DirBuilder, OpenOptions};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use nix::sys::socket::UnixAddr;

use crate::error::{Doing, Error};
use crate::system::socket::{Lock, SocketPath, check_own, open_own};

pub const PIPE_VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";
/// Daemons and supervisors share this lock, and the keeper takes it to stop the server.
pub const USERS: &str = "users.lock";
/// The longest name of the sockets that MPS makes.
const LONGEST_SOCKET: &str = "control_privileged";
/// For a server that is being stopped to have gone.
const STOPPING: Duration = Duration::from_secs(30);

/// `SOCKET.mps`. Whoever can reach the pipes in it can end any client, so it is its user's alone.
#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn of(socket: &SocketPath) -> Self {
        let path = socket.beside(".mps");
        Self(std::path::absolute(&path).unwrap_or(path))
    }

    pub(super) fn pipes(&self) -> PathBuf {
        self.0.join("pipe")
    }

    pub(super) fn logs(&self) -> PathBuf {
        self.0.join("log")
    }

    pub(super) fn create(&self) -> Result<(), Error> {
        if UnixAddr::new(&self.pipes().join(LONGEST_SOCKET)).is_err() {
            let path = self.0.display();
            return Err(Error::Invalid(format!(
                "{path} is too long for MPS's sockets; choose a shorter --socket"
            )));
        }
        for folder in [self.0.clone(), self.pipes(), self.logs()] {
            let creating = format!("create {}", folder.display());
            DirBuilder::new().recursive(true).mode(0o700).create(&folder).doing(&creating)?;
            check_own(&folder, &fs::symlink_metadata(&folder).doing(&creating)?)?;
        }
        Ok(())
    }

    /// Clears away what an earlier server left, for one that this process starts.
    pub(super) fn renew(&self) -> Result<(), Error> {
        let _ = [self.pipes(), self.logs()].map(fs::remove_dir_all);
        self.create()
    }

    /// Nothing if somebody else has it, unless `how` waits.
    pub(super) fn lock(&self, name: &str, how: FlockArg) -> Result<Option<Lock>, Error> {
        let path = self.0.join(name);
        match Flock::lock(open_own(&path, OpenOptions::new().read(true).write(true).create(true))?, how) {
            Err((_, Errno::EWOULDBLOCK)) => Ok(None),
            locked => {
                locked.map(Some).map_err(|(_, errno)| errno).doing(format_args!("lock {}", path.display()))
            }
        }
    }

    /// Keeps the server from being stopped for as long as the lock lasts.
    pub(super) fn hold(&self) -> Result<Lock, Error> {
        let began = Instant::now();
        while began.elapsed() < STOPPING {
            match self.lock(USERS, FlockArg::LockSharedNonblock)? {
                Some(lock) => return Ok(lock),
                None => std::thread::sleep(Duration::from_millis(10)),
            }
        }
        Err(Error::Device(format!(
            "the MPS server in {} is still being stopped; try again",
            self.0.display()
        )))
    }
}
