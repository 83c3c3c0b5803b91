//! The daemon's socket, the lock beside it, and who is at the other end.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use cotenant_gate::SOCKET_VARIABLE;
use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr, sockopt};
use nix::unistd::{Group, geteuid};

use super::process::Process;
use crate::error::{Doing, Error};

/// A client that resumes itself holds the lock for as long as that takes.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

/// Where a daemon listens. Its lock and its books lie beside the socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SocketPath(PathBuf);

/// The right to keep a socket's books. The kernel takes it back from a process that dies.
pub type Lock = Flock<File>;

impl SocketPath {
    /// `socket` if given, or else the default.
    pub fn new(socket: Option<&Path>) -> Result<Self, Error> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let path = match socket.map(Path::to_owned).or_else(|| variable(SOCKET_VARIABLE)) {
            Some(path) => path,
            None => variable("XDG_RUNTIME_DIR").map_or_else(private_folder, Ok)?.join("cotenant.sock"),
        };
        let invalid = |why| Error::Invalid(format!("cannot use {path:?} as a socket: {why}"));
        let absolute = std::path::absolute(&path).map_err(|_| invalid("the path is empty"))?;
        // An absolute path stays right when a tenant changes folder, but a relative one may be all that fits.
        let fitting = [&absolute, &path].into_iter().find(|path| UnixAddr::new(*path).is_ok());
        fitting.cloned().map(Self).ok_or_else(|| invalid("the path is longer than 107 bytes"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn beside(&self, suffix: &str) -> PathBuf {
        let mut path = self.0.clone().into_os_string();
        path.push(suffix);
        path.into()
    }

    /// What the files of the card with that index lie beside: `SOCKET.gpu1`, and for card 0 the socket itself.
    pub fn of_card(&self, index: Option<u32>) -> Self {
        index.filter(|&it| it > 0).map_or_else(|| self.clone(), |it| Self(self.beside(&format!(".gpu{it}"))))
    }

    /// Nothing if another process has the lock.
    pub fn try_lock(&self) -> Result<Option<Lock>, Error> {
        let path = self.beside(".lock");
        let file = open_own(&path, OpenOptions::new().write(true).create(true))?;
        match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
            Ok(lock) => Ok(Some(lock)),
            Err((_, Errno::EWOULDBLOCK)) => Ok(None),
            Err((_, errno)) => Err(errno).doing(format_args!("lock {}", path.display())),
        }
    }

    /// Takes the lock for a daemon, and clears away the socket of one that was killed.
    pub fn occupy(&self) -> Result<Lock, Error> {
        let taken =
            |why: &str| Error::Invalid(format!("{} {why}; choose another --socket", self.0.display()));
        if fs::symlink_metadata(&self.0).is_ok_and(|found| !found.file_type().is_socket()) {
            return Err(taken("exists and is not a socket"));
        }
        if let Some(folder) = self.0.parent() {
            DirBuilder::new()
                .recursive(true)
                .mode(0o755)
                .create(folder)
                .doing(format_args!("create {}", folder.display()))?;
        }
        let start = Instant::now();
        loop {
            let lock = self.try_lock()?;
            match (UnixStream::connect(&self.0), lock) {
                (Ok(_), _) => return Err(taken("is in use: a daemon already answers there")),
                (Err(error), Some(lock)) if error.kind() == ErrorKind::NotFound => return Ok(lock),
                (Err(error), Some(lock)) if error.kind() == ErrorKind::ConnectionRefused => {
                    fs::remove_file(&self.0).doing(format_args!("remove {}", self.0.display()))?;
                    return Ok(lock);
                }
                (Err(error), Some(_)) => return Err(error).doing(format_args!("use {}", self.0.display())),
                (Err(_), None) if start.elapsed() > LOCK_PATIENCE => {
                    let held = std::io::Error::other(
                        "a daemon whose socket was removed, or a tenant that is resuming itself, holds it",
                    );
                    return Err(held).doing(format_args!("lock {}", self.beside(".lock").display()));
                }
                (Err(_), None) => thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    /// Listens, for this user alone or also for `group`.
    pub fn listen(&self, group: Option<u32>) -> Result<UnixListener, Error> {
        let listening = || -> std::io::Result<_> {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let listener = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
            socket::bind(listener.as_raw_fd(), &UnixAddr::new(&self.0)?)?;
            // Nobody can connect before `listen`, so the umask's mode is never open to use.
            lchown(&self.0, None, group)?;
            fs::set_permissions(
                &self.0,
                Permissions::from_mode(if group.is_some() { 0o660 } else { 0o600 }),
            )?;
            socket::listen(&listener, Backlog::MAXCONN)?;
            Ok(listener.into())
        };
        listening().doing(format_args!("listen on {}", self.0.display()))
    }
}

/// A folder of this user's under /tmp, for sessions with no runtime folder.
fn private_folder() -> Result<PathBuf, Error> {
    let folder = PathBuf::from(format!("/tmp/cotenant-{}", geteuid()));
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .doing(format_args!("create {}", folder.display()))?;
    let found = fs::symlink_metadata(&folder).doing(format_args!("read {}", folder.display()))?;
    check_own(&folder, &found).map(|()| folder)
}

/// Opens a file that no other user could have written: the books say whom the daemon may signal.
pub fn open_own(path: &Path, options: &mut OpenOptions) -> Result<File, Error> {
    let opening = format!("open {}", path.display());
    let file =
        options.mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).doing(&opening)?;
    check_own(path, &file.metadata().doing(&opening)?).map(|()| file)
}

pub fn check_own(path: &Path, found: &fs::Metadata) -> Result<(), Error> {
    if found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0 {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "another user can write to {}; remove it or choose another --socket",
        path.display()
    )))
}

/// The number of the group called `name`, which may be that number.
pub fn group_id(name: &str) -> Result<u32, Error> {
    let named = Group::from_name(name).ok().flatten().map(|group| group.gid.as_raw());
    named
        .or_else(|| name.parse().ok())
        .ok_or_else(|| Error::Invalid(format!("there is no group called {name:?}")))
}

/// Who connected, as the kernel tells it.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub user: u32,
    /// Nothing if it has ended, or lives in a PID namespace that cannot be seen from here.
    pub process: Option<Process>,
}

impl Peer {
    pub fn of(stream: &UnixStream) -> Option<Self> {
        let credentials = socket::getsockopt(stream, sockopt::PeerCredentials).ok()?;
        let found = Process::find(credentials.pid());
        // If the peer is still alive now, its pid was not another's when it was looked up.
        let ended = match socket::getsockopt(stream, sockopt::PeerPidfd) {
            Ok(handle) => {
                poll(&mut [PollFd::new(handle.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
            }
            Err(errno) => matches!(errno, Errno::ESRCH | Errno::EINVAL),
        };
        Some(Self { user: credentials.uid(), process: found.filter(|_| !ended) })
    }
}
