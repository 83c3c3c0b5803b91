//! Messages between two processes through shared memory. Neither end ever blocks or enters the kernel.

#![allow(unsafe_code, reason = "this module maps memory")]

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};

use serde::Serialize;
use serde::de::DeserializeOwned;

const CAPACITY: usize = 1 << 16;

/// A count on a cache line of its own.
#[repr(C, align(128))]
struct Count(AtomicUsize);

/// Bytes on their way in one direction. All zeros is an empty ring.
#[repr(C)]
struct Ring {
    written: Count,
    read: Count,
    bytes: [AtomicU8; CAPACITY],
}

/// Which end of a channel this is.
#[derive(Clone, Copy)]
pub enum End {
    Parent,
    Worker,
}

/// One end. Each message is a line of JSON.
pub struct Channel {
    address: usize,
    end: End,
    /// What has not yet fitted into the ring.
    outgoing: VecDeque<u8>,
    /// The start of a message.
    incoming: Vec<u8>,
}

impl Channel {
    const SIZE: usize = size_of::<[Ring; 2]>();

    /// A file with no name, for both ends to map.
    pub fn file() -> io::Result<File> {
        let file = tempfile::tempfile_in("/dev/shm").or_else(|_| tempfile::tempfile())?;
        file.set_len(Self::SIZE as u64)?;
        Ok(file)
    }

    pub fn map(file: &File, end: End) -> io::Result<Self> {
        if file.metadata()?.len() != Self::SIZE as u64 {
            return Err(io::Error::other("it is not a channel"));
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: this asks for a new mapping, of a file that is long enough.
        let address = unsafe {
            libc::mmap(std::ptr::null_mut(), Self::SIZE, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { address: address as usize, end, outgoing: VecDeque::new(), incoming: Vec::new() })
    }

    /// The ring that this end writes, and the one that it reads. They must not outlive `self`.
    fn rings<'a>(&self) -> (&'a Ring, &'a Ring) {
        // SAFETY: the mapping is page-aligned and holds only atomics; only methods of `self` use the references.
        let [down, up] = unsafe { &*(self.address as *const [Ring; 2]) };
        match self.end {
            End::Parent => (down, up),
            End::Worker => (up, down),
        }
    }

    pub fn send(&mut self, message: &impl Serialize) {
        serde_json::to_writer(&mut self.outgoing, message).expect("messages are plain data");
        self.outgoing.push_back(b'\n');
        self.flush();
    }

    /// Moves what fits into the ring, and says whether all has gone.
    pub fn flush(&mut self) -> bool {
        if !self.outgoing.is_empty() {
            let (ring, _) = self.rings();
            let written = ring.written.0.load(Ordering::Relaxed);
            let count = self.outgoing.len().min(CAPACITY - (written - ring.read.0.load(Ordering::Acquire)));
            for (at, byte) in (written..).zip(self.outgoing.drain(..count)) {
                ring.bytes[at % CAPACITY].store(byte, Ordering::Relaxed);
            }
            ring.written.0.store(written + count, Ordering::Release);
        }
        self.outgoing.is_empty()
    }

    /// The next message, if all of it has come.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.flush();
        let (_, ring) = self.rings();
        let (read, written) = (ring.read.0.load(Ordering::Relaxed), ring.written.0.load(Ordering::Acquire));
        if read == written {
            return Ok(None);
        }
        let before = self.incoming.len();
        let bytes = (read..written).map(|at| ring.bytes[at % CAPACITY].load(Ordering::Relaxed));
        self.incoming.extend(bytes.take_while(|&byte| byte != b'\n'));
        let reached = read + self.incoming.len() - before;
        ring.read.0.store(written.min(reached + 1), Ordering::Release);
        if reached == written {
            return Ok(None);
        }
        let message = serde_json::from_slice(&self.incoming);
        self.incoming.clear();
        Ok(Some(message?))
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no reference into it is left.
        unsafe { libc::munmap(self.address as *mut _, Self::SIZE) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_longer_than_the_ring_arrive_whole_and_in_order() {
        let file = Channel::file().unwrap();
        let mut parent = Channel::map(&file, End::Parent).unwrap();
        let mut worker = Channel::map(&file, End::Worker).unwrap();
        let sent = ["first\nline".to_owned(), "x".repeat(3 * CAPACITY), String::new()];
        sent.iter().for_each(|message| parent.send(message));
        let mut received = Vec::new();
        for _ in 0..10 {
            assert_eq!(parent.receive::<String>().unwrap(), None);
            received.extend(worker.receive::<String>().unwrap());
        }
        assert_eq!(received, sent);
    }
}
