//! An evicted tenant's way back when there is no daemon to bring it.

use cotenant_core::Bytes;

use crate::books::{Books, Record};
use crate::driver::checkpoint::Checkpoints;
use crate::driver::nvml::Nvml;
use crate::driver::suspension::Suspender;
use crate::system::census::Census;
use crate::system::process::Process;
use crate::system::socket::Place;

/// Where a tenant stands in the books that a dead daemon left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It has its memory, or the books say nothing of it.
    Resident,
    Evicted,
    /// It has just got its memory back.
    Rescued,
}

fn find(books: &Books, name: &str) -> Option<usize> {
    let me = Process::current()?;
    books.tenants.iter().position(|record| record.name == name && record.tree.contains(me))
}

pub fn standing(place: &Place, name: &str) -> Standing {
    let is_evicted = |record: &Record| !record.reserved || record.frozen.is_some();
    match Books::read(place) {
        Ok(Some(books)) if find(&books, name).is_some_and(|index| is_evicted(&books.tenants[index])) => {
            Standing::Evicted
        }
        _ => Standing::Resident,
    }
}

/// Brings the tenant back if it fits in the budget beside those that are still alive. It evicts nobody, and
/// holds the daemon's lock, so neither a new daemon nor another tenant can count on the same room.
pub fn rescue(place: &Place, name: &str) -> Standing {
    match standing(place, name) {
        Standing::Evicted if take_room(place, name).is_some() => Standing::Rescued,
        standing => standing,
    }
}

fn take_room(place: &Place, name: &str) -> Option<()> {
    let lock = place.try_lock().ok()??;
    let mut books = Books::read(place).ok()??;
    let mut trees: Vec<_> = books.tenants.iter().map(|record| record.tree.clone()).collect();
    Census::default().refresh(&mut trees);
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
    books.write(place, &lock).ok()?;
    if record.frozen.is_some() {
        let suspender =
            Suspender { checkpoints: Checkpoints::open().ok()?, nvml: Nvml::open(books.gpu?).ok()? };
        suspender.resume(&record).ok()?;
        books.tenants[index].frozen = None;
        books.write(place, &lock).ok()?;
    }
    Some(())
}
