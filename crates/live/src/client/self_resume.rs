//! An evicted tenant's way back when there is no daemon to bring it.

use cotenant_core::{Bytes, Timeouts};

use crate::books::{Books, Record};
use crate::driver::nvml::Card;
use crate::driver::suspension::Suspender;
use crate::system::process::Process;
use crate::system::process_tree::Scanner;
use crate::system::socket::{Lock, SocketPath};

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

/// Where the books lie of each card from which the tenant is evicted.
fn evictors(socket: &SocketPath, name: &str) -> Vec<SocketPath> {
    // The gates of one that is only swapped bring it back by themselves.
    let is_evicted = |it: &Record| !it.reserved && !it.demand.is_swapped || it.frozen.is_some();
    let has_evicted = |books: &Books| find(books, name).is_some_and(|it| is_evicted(&books.tenants[it]));
    let all = Books::read_all(socket).unwrap_or_default();
    all.into_iter().filter(|(_, books)| has_evicted(books)).map(|(place, _)| place).collect()
}

pub fn residency(socket: &SocketPath, name: &str) -> Residency {
    if evictors(socket, name).is_empty() { Residency::Resident } else { Residency::Evicted }
}

/// Brings the tenant back if it fits in the budget beside those that are still alive. It evicts nobody, and
/// holds the daemon's lock, so neither a new daemon nor another tenant can count on the same room.
pub fn try_resume(socket: &SocketPath, name: &str) -> Residency {
    let cards = evictors(socket, name);
    if cards.is_empty() {
        return Residency::Resident;
    }
    match socket.try_lock() {
        Ok(Some(lock)) if cards.iter().all(|it| take_room(it, &lock, name).is_some()) => Residency::Resumed,
        _ => Residency::Evicted,
    }
}

fn take_room(socket: &SocketPath, lock: &Lock, name: &str) -> Option<()> {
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
    books.write(socket, lock).ok()?;
    if record.frozen.is_some() {
        let card = Card::all().ok()?.into_iter().nth(books.gpu? as usize)?.ok()?;
        let suspender = Suspender::open(card, Timeouts::default().release).ok()?;
        suspender.resume(&record).ok()?;
        books.tenants[index].frozen = None;
        books.write(socket, lock).ok()?;
    }
    Some(())
}
