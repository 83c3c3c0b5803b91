//! The connection to the daemon. It brings the page, carries a doorbell, and tells the daemon of the process's death.

use std::env;
use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU64};
use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use crate::environment::{GREETING_VARIABLE, RECORD_VARIABLE, SOCKET_VARIABLE};
use crate::page::Page;
use crate::{container, os, relay};

/// How long a daemon may take to send a page. The program's first call waits for it, since nothing is held without one.
const ANSWER: Duration = Duration::from_secs(2);
const RING: &[u8] = b"{\"op\":\"ring\"}\n";
/// A millisecond apart.
const LOCK_TRIES: u32 = 10_000;
const NONE: i32 = -1;
const PRESENT: u64 = u64::MAX;

/// How the daemon is reached.
#[derive(Debug)]
enum Address {
    /// By its socket, with this greeting.
    Daemon(PathBuf, String),
    /// Through the supervisor of the container that this process is in, for the card with this UUID, or with zero for
    /// the tenant's first.
    Container(u128),
}

impl Address {
    fn find() -> Option<Self> {
        if container::is_inside() {
            return Some(Self::Container(0));
        }
        Some(Self::Daemon(env::var_os(SOCKET_VARIABLE)?.into(), env::var(GREETING_VARIABLE).ok()? + "\n"))
    }

    /// A connection on which the daemon has been greeted.
    fn connect(&self) -> Option<UnixStream> {
        match self {
            Self::Daemon(path, greeting) => {
                os::connect_now(path).filter(|it| os::offer(it.as_raw_fd(), greeting.as_bytes()))
            }
            &Self::Container(card) => container::connect(ANSWER, card),
        }
    }
}

#[derive(Debug)]
pub struct Link {
    address: Option<Address>,
    socket: AtomicI32,
    /// Keeps the socket from being closed during a ring.
    ringing: RwLock<()>,
    /// When it found itself with no daemon, or `PRESENT`.
    absent_since: AtomicU64,
    /// Pages are never unmapped, since a thread may still be asleep on an old one.
    page: AtomicPtr<Page>,
}

/// A connection that is not in use yet.
pub struct Offer(UnixStream, *mut Page);

impl Link {
    pub fn new() -> Self {
        let address = Address::find();
        let expects_daemon = address.is_some() && env::var_os(RECORD_VARIABLE).is_none();
        Self::to(address, expects_daemon)
    }

    /// Another link to the same daemon, for the page of the card with that UUID.
    pub fn for_card(&self, card: u128) -> Self {
        let address = self.address.as_ref().map(|address| match address {
            Address::Daemon(path, greeting) => Address::Daemon(
                path.clone(),
                greeting.replacen('{', &format!(r#"{{"card":"{card:032x}","#), 1),
            ),
            Address::Container(_) => Address::Container(card),
        });
        Self::to(address, true)
    }

    fn to(address: Option<Address>, expects_daemon: bool) -> Self {
        Self {
            ringing: RwLock::new(()),
            absent_since: AtomicU64::new(if expects_daemon { os::now() } else { 0 }),
            address,
            socket: AtomicI32::new(NONE),
            page: AtomicPtr::new(Box::into_raw(Page::blank())),
        }
    }

    pub fn page(&self) -> &'static Page {
        // SAFETY: it points to a page that is never freed, and is shared only through atomics.
        unsafe { &*self.page.load(Acquire) }
    }

    pub fn has_address(&self) -> bool {
        self.address.is_some()
    }

    /// How long there has been no daemon.
    pub fn absence(&self, now: u64) -> u64 {
        now.saturating_sub(self.absent_since.load(SeqCst))
    }

    /// The socket's folder, locked for as long as it is open, unless another process keeps it for too long.
    pub fn lock_folder(&self) -> Option<File> {
        let folder = match self.address.as_ref()? {
            Address::Daemon(path, _) => path.parent().and_then(|it| File::open(it).ok()),
            Address::Container(_) => match container::take_turn(Duration::from_millis(LOCK_TRIES.into())) {
                Ok(turn) => return turn,
                Err(_) => None,
            },
        };
        // Without the folder, any file that all of them can open will do.
        let folder = folder.or_else(|| File::open("/").ok())?;
        let is_taken = |_| os::try_lock(&folder) || (std::thread::sleep(Duration::from_millis(1)), false).1;
        (0..LOCK_TRIES).any(is_taken).then_some(folder)
    }

    /// Has the daemon look at the page now.
    pub fn ring(&self) {
        let _ringing = self.ringing.read().unwrap_or_else(PoisonError::into_inner);
        let socket = self.socket.load(SeqCst);
        if socket != NONE {
            os::offer(socket, RING);
        }
    }

    /// Asks for a new page, unless the daemon that gave the present one is still there.
    pub fn dial(&self, now: u64) -> Option<Offer> {
        let (address, socket) = (self.address.as_ref()?, self.socket.load(SeqCst));
        if socket != NONE && (self.page().orders.is_fresh(now) || !os::has_ended(socket)) {
            return None;
        }
        self.absent_since.fetch_min(now, SeqCst);
        // Nobody is left to read the page, so launches need only be counted.
        self.page().orders.metering.store(0, Relaxed);
        let stream = address.connect()?;
        stream.set_read_timeout(Some(ANSWER)).ok()?;
        let file = File::from(os::receive_descriptor(stream.as_raw_fd())?);
        file.metadata().ok().filter(|found| found.len() >= size_of::<Page>() as u64)?;
        Some(Offer(stream, os::map(&file, size_of::<Page>())?.cast()))
    }

    /// Moves to the new page, and takes the counts along.
    pub fn accept(&self, Offer(stream, page): Offer) {
        let Page { reports: old, memory, .. } = self.page();
        self.page.swap(page, AcqRel);
        let new = &self.page().reports;
        for (new, old) in new.counts().into_iter().zip(old.counts()) {
            new.fetch_add(old.load(Relaxed), Relaxed);
        }
        relay::note_calls_in(&self.page().memory.called);
        self.absent_since.store(PRESENT, SeqCst);
        let _closing = self.ringing.write().unwrap_or_else(PoisonError::into_inner);
        self.replace_socket(stream.into_raw_fd());
        os::wake(&memory.turn);
    }

    /// For a forked child, which must not keep its parent's connection alive.
    pub fn hang_up(&self) {
        self.replace_socket(NONE);
    }

    fn replace_socket(&self, socket: i32) {
        let old = self.socket.swap(socket, SeqCst);
        if old != NONE {
            // SAFETY: the descriptor was this link's. No bell is being rung, or else this is a child with one thread.
            unsafe { os::close(old) };
        }
    }
}
