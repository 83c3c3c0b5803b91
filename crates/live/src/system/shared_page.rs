//! The daemon's end of the memory that it shares with a gate.
#![allow(unsafe_code, reason = "mapped memory")]

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::{self, NonNull};

use cotenant_gate::Page;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

/// The other process can write anything to it, at any time.
pub struct SharedPage(NonNull<Page>);

// SAFETY: a page holds only atomics.
unsafe impl Send for SharedPage {}

impl SharedPage {
    /// A page of zeros, and the descriptor by which another process maps it.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let file =
            File::from(memfd_create("cotenant-gate", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
        file.set_len(size_of::<Page>() as u64)?;
        // Reading a mapping that the other process had shrunk would kill the daemon.
        fcntl(
            &file,
            FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL),
        )?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so no memory in use is replaced.
        let address = unsafe {
            libc::mmap(ptr::null_mut(), size_of::<Page>(), access, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        let page = NonNull::new(address.cast()).filter(|_| address != libc::MAP_FAILED);
        Ok((Self(page.ok_or_else(io::Error::last_os_error)?), file.into()))
    }
}

impl Deref for SharedPage {
    type Target = Page;

    fn deref(&self) -> &Page {
        // SAFETY: it is mapped until the drop, cannot shrink, and is valid whatever its bits.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for SharedPage {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and no reference to it outlives `self`.
        unsafe { libc::munmap(self.0.as_ptr().cast(), size_of::<Page>()) };
    }
}
