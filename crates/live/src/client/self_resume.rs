//! An evicted tenant's way back when there is no daemon to bring it.

use cotenant_core::{Bytes, Timeouts};

use crate::books::{Books, Record};
use crate::driver::nvml::Card;
use crate::driver::suspension::Suspender;
use crate::system::process::Process;
use crate::system::process_tree::Scanner;
use crate::system::socket::SocketPath;

/// Where a tenant stands in the books that a dead daemon left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residency {
    /// It has its memory, or the books say nothing of it.
    Resident,
    Evicted,
    /// It has just got its memory back.
    Resumed,
}

fn find(books: &Books, name: &str) -> Option<usize> {
    let me = Process::current()?;
    books.tenants.iter().position(|record| record.name == name && record.tree.contains(me))
}

pub fn residency(socket: &SocketPath, name: &str) -> Residency {
    // The gates of one that is only swapped bring it back by themselves.
    let is_evicted = |it: &Record| !it.reserved && !it.demand.is_swapped || it.frozen.is_some();
    match Books::read(socket) {
        Ok(Some(books)) if find(&books, name).is_some_and(|index| is_evicted(&books.tenants[index])) => {
            Residency::Evicted
        }
        _ => Residency::Resident,
    }
}

/// Brings the tenant back if it fits in the budget beside those that are still alive. It evicts nobody, and
/// holds the daemon's lock, so neither a new daemon nor another tenant can count on the same room.
pub fn try_resume(socket: &SocketPath, name: &str) -> Residency {
    match residency(socket, name) {
        Residency::Evicted if take_room(socket, name).is_some() => Residency::Resumed,
        residency => residency,
    }
}

fn take_room(socket: &SocketPath, name: &str) -> Option<()> {
    let lock = socket.try_lock().ok()??;
    let mut books = Books::read(socket).ok()??;
    let mut trees: Vec<_> = books.tenants.iter().map(|record| record.tree.clone()).collect();
    Scanner::default().refresh(&mut trees);
    books.tenants.iter_mut().zip(trees).for_each(|(record, tree)| record.tree = tree);
    let index = find(&books, name)?;
    let others = books
        .tenants
        .iter()
        .enumerate()
        .filter(|&(other, record)| other != index && !record.tree.members.is_empty());
    let taken: Bytes = others.map(|(_, record)| record.charge()).sum();
    let record = &mut books.tenants[index];
    if !record.reserved && taken + record.requested > books.budget {
        return None;
    }
    record.reserved = true;
    let record = record.clone();
    books.write(socket, &lock).ok()?;
    if record.frozen.is_some() {
        let suspender = Suspender::open(Card::open(books.gpu?).ok()?, Timeouts::default().release).ok()?;
        suspender.resume(&record).ok()?;
        books.tenants[index].frozen = None;
        books.write(socket, &lock).ok()?;
    }
    Some(())
}
