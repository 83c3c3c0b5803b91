//! The socket's files, which one daemon at a time owns.

use std::fs;

use crate::books::{Books, Record};
use crate::error::Error;
use crate::system::socket::{Lock, SocketPath};

pub struct Storage {
    pub socket: SocketPath,
    lock: Lock,
}

impl Storage {
    /// Takes the socket over, with the tenants of the daemon before.
    pub fn open(socket: SocketPath, gpu: Option<u32>) -> Result<(Self, Vec<Record>), Error> {
        let lock = socket.occupy()?;
        let (earlier_gpu, tenants) =
            Books::read(&socket)?.map(|books| (books.gpu, books.tenants)).unwrap_or_default();
        // Only a daemon with the same card can resume what an earlier one suspended.
        let is_suspended = |it: &&Record| it.frozen.is_some() && it.workers().any(|worker| worker.is_alive());
        match (earlier_gpu, tenants.iter().find(is_suspended)) {
            (Some(index), Some(Record { name, .. })) if earlier_gpu != gpu => Err(Error::Invalid(format!(
                "{name} is suspended on card {index}; start with --gpu {index} to resume it"
            ))),
            _ => Ok((Self { socket, lock }, tenants)),
        }
    }

    /// Old books are worse than none: they could hide a suspension from the next daemon, which without them
    /// resumes whoever joins again. Removing them may also make the room that the new ones need.
    pub fn store(&self, books: &Books) -> Result<(), Error> {
        books.write(&self.socket, &self.lock).or_else(|_| {
            self.remove(".books");
            books.write(&self.socket, &self.lock)
        })
    }

    pub fn remove(&self, suffix: &str) {
        let _ = fs::remove_file(self.socket.beside(suffix));
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        self.remove("");
    }
}
