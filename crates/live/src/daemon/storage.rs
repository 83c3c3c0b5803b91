//! The socket's files, which one daemon at a time owns.

use std::fs;

use crate::books::{Books, Record};
use crate::error::{Doing, Error};
use crate::system::socket::{Lock, SocketPath};

pub struct Storage {
    socket: SocketPath,
    lock: Lock,
}

impl Storage {
    /// Takes the socket over, with the tenants that the daemon before had on each of `cards`.
    pub fn open(socket: SocketPath, cards: &[Option<u32>]) -> Result<(Self, Vec<Vec<Record>>), Error> {
        let lock = socket.occupy()?;
        let mut earlier = vec![Vec::new(); cards.len()];
        for (found_at, books) in Books::read_all(&socket)? {
            // Only a daemon with the same card can resume what an earlier one suspended.
            let is_suspended =
                |it: &&Record| it.frozen.is_some() && it.workers().any(|worker| worker.is_alive());
            if let (Some(index), Some(Record { name, .. })) =
                (books.gpu, books.tenants.iter().find(is_suspended))
                && !cards.contains(&books.gpu)
            {
                return Err(Error::Invalid(format!(
                    "{name} is suspended on card {index}; start with --gpu {index} to resume it"
                )));
            }
            // Books say which card they are of, wherever they lie.
            let [found, own] = [found_at, socket.of_card(books.gpu)].map(|it| it.beside(".books"));
            if found != own {
                fs::rename(&found, &own).doing(format_args!("write {}", own.display()))?;
            }
            if let Some(place) = cards.iter().position(|it| it.unwrap_or(0) == books.gpu.unwrap_or(0)) {
                earlier[place] = books.tenants;
            }
        }
        Ok((Self { socket, lock }, earlier))
    }

    /// Old books are worse than none: they could hide a suspension from the next daemon, which without them
    /// resumes whoever joins again. Removing them may also make the room that the new ones need.
    pub fn store(&self, books: &Books) -> Result<(), Error> {
        let place = self.socket.of_card(books.gpu);
        books.write(&place, &self.lock).or_else(|_| {
            self.remove_books(books.gpu);
            books.write(&place, &self.lock)
        })
    }

    pub fn remove_books(&self, card: Option<u32>) {
        let _ = fs::remove_file(self.socket.of_card(card).beside(".books"));
    }

    pub fn remove_socket(&self) {
        let _ = fs::remove_file(self.socket.path());
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        self.remove_socket();
    }
}
