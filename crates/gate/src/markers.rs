//! Shows the daemon that this process has made a call after which it must not be suspended.
//!
//! A marker is an empty mapping with a name, which stands in /proc/PID/maps for as long as the process runs. So it
//! needs no daemon at the time, and outlasts any.

use std::ffi::{CString, c_char};
use std::fs::File;
use std::os::fd::FromRawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::os;

/// The name of a mapping in a process that has exported or imported GPU memory.
pub const IPC_MARKER: &str = "cotenant-uses-ipc";
/// The name of a mapping in a process that has allocated managed memory, or asked for a managed variable.
pub const MANAGED_MARKER: &str = "cotenant-uses-managed-memory";
/// The name of a mapping in a process that has used a card besides its tenant's first.
pub const CARDS_MARKER: &str = "cotenant-uses-other-cards";

pub static CARDS: Marker = Marker(CARDS_MARKER, AtomicBool::new(false));
pub static IPC: Marker = Marker(IPC_MARKER, AtomicBool::new(false));
pub static MANAGED: Marker = Marker(MANAGED_MARKER, AtomicBool::new(false));

pub struct Marker(&'static str, AtomicBool);

impl Marker {
    /// The marker comes first, so that a daemon which has locked the process sees it if the call got through.
    pub fn set_before<T>(&self, call: impl FnOnce() -> T) -> T {
        if !self.1.load(SeqCst) && map(self.0).is_some() {
            self.1.store(true, SeqCst);
        }
        call()
    }
}

fn map(name: &str) -> Option<()> {
    unsafe extern "C" {
        fn memfd_create(name: *const c_char, flags: u32) -> i32;
    }
    const CLOSE_ON_EXEC: u32 = 1;
    // SAFETY: the name ends in a zero, and a new descriptor has no other owner.
    let file = unsafe {
        let descriptor = memfd_create(CString::new(name).ok()?.as_ptr(), CLOSE_ON_EXEC);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))?
    };
    file.set_len(1).ok()?;
    os::map(&file, 1).map(drop)
}
