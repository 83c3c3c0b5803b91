//! What the process has allocated on one card, and where each piece of it is.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::host::{Host, Spans};
use crate::abi::{Access, Handle, Properties};
use crate::calls;

/// The name of the next piece on any card. The program gets these in place of the driver's handles, which change at
/// each swap, and none of which is so large.
static NEXT_NAME: AtomicUsize = AtomicUsize::new(0xC07E << 48 | 1);

/// Physical memory that moves as one.
pub struct Piece {
    pub size: u64,
    pub properties: Properties,
    pub place: Place,
    pub mappings: Vec<Mapping>,
    /// How often the program has been given its name, and has not released it.
    pub references: u32,
    /// Something outside the process may use it.
    pub is_fixed: bool,
}

pub enum Place {
    Card(Handle),
    Host(Spans),
}

pub struct Mapping {
    pub address: u64,
    pub size: u64,
    pub access: Vec<Access>,
}

/// What one allocation call gave.
#[derive(Clone, Copy)]
pub struct Allocation {
    pub size: u64,
    /// It ends with this context.
    pub context: Handle,
    /// The addresses reserved for it, if it is made of pieces. Otherwise it is the driver's own, and cannot move.
    pub reserved: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub size: u64,
    pub on_card: u64,
    pub movable: u64,
    pub changes: u64,
}

#[derive(Default)]
pub struct Ledger {
    pub totals: Totals,
    pub host: Host,
    pieces: BTreeMap<Handle, Piece>,
    /// The piece that is mapped at each address.
    mapped: BTreeMap<u64, Handle>,
    /// By address, or by an array's handle.
    allocations: BTreeMap<u64, Allocation>,
}

impl Piece {
    /// An address at which all of it can be read and written.
    pub fn window(&self) -> Option<u64> {
        let own = Access::full(self.properties.location);
        self.mappings.iter().find(|it| it.size == self.size && it.access.contains(&own)).map(|it| it.address)
    }

    pub fn handle(&self) -> Option<Handle> {
        if let Place::Card(handle) = self.place { Some(handle) } else { None }
    }

    pub fn is_movable(&self) -> bool {
        self.handle().is_some() && !self.is_fixed && self.window().is_some()
    }

    fn totals(&self) -> [u64; 3] {
        [true, self.handle().is_some(), self.is_movable()].map(|counts| if counts { self.size } else { 0 })
    }
}

impl Totals {
    fn replace(&mut self, old: [u64; 3], new: [u64; 3]) {
        for (index, total) in [&mut self.size, &mut self.on_card, &mut self.movable].into_iter().enumerate() {
            *total = *total - old[index] + new[index];
        }
        self.changes += u64::from(old[1] != new[1]);
    }
}

impl Ledger {
    pub fn is_all_on_card(&self) -> bool {
        self.totals.on_card == self.totals.size
    }

    pub fn pieces(&self) -> &BTreeMap<Handle, Piece> {
        &self.pieces
    }

    /// Returns the name of a new piece, which has one reference.
    pub fn add_piece(&mut self, handle: Handle, size: u64, properties: Properties) -> Handle {
        let place = Place::Card(handle);
        let piece = Piece { size, properties, place, mappings: Vec::new(), references: 1, is_fixed: false };
        self.totals.replace([0; 3], piece.totals());
        let name = NEXT_NAME.fetch_add(1, Relaxed);
        self.pieces.insert(name, piece);
        name
    }

    /// Changes a piece, and frees it if it then has no reference and no mapping.
    pub fn change<T>(&mut self, name: Handle, change: impl FnOnce(&mut Piece) -> T) -> Option<T> {
        let piece = self.pieces.get_mut(&name)?;
        let (old, result) = (piece.totals(), change(piece));
        let is_used = piece.references > 0 || !piece.mappings.is_empty();
        self.totals.replace(old, if is_used { piece.totals() } else { [0; 3] });
        match if is_used { None } else { self.pieces.remove(&name).map(|piece| piece.place) } {
            Some(Place::Card(handle)) => _ = calls::cuMemRelease(handle),
            Some(Place::Host(spans)) => self.host.give_back(spans),
            None => {}
        }
        Some(result)
    }

    pub fn add_mapping(&mut self, name: Handle, mapping: Mapping) {
        self.mapped.insert(mapping.address, name);
        self.change(name, |piece| piece.mappings.push(mapping));
    }

    /// The mappings that begin in `range`: their addresses and pieces.
    pub fn mappings(&self, range: Range<u64>) -> Vec<(u64, Handle)> {
        self.mapped.range(range).map(|(&address, &name)| (address, name)).collect()
    }

    /// The piece that is mapped around `address`.
    pub fn piece_at(&self, address: u64) -> Option<Handle> {
        let (&start, name) = self.mapped.range(..=address).next_back()?;
        self.pieces[name]
            .mappings
            .iter()
            .any(|it| it.address == start && address - start < it.size)
            .then_some(*name)
    }

    /// The driver has just changed who may use the addresses in `range`.
    pub fn note_access(&mut self, range: Range<u64>, access: &[Access]) {
        for (address, name) in self.mappings(range) {
            self.change(name, |piece| {
                for mapping in piece.mappings.iter_mut().filter(|it| it.address == address) {
                    mapping.access.retain(|old| access.iter().all(|new| new.location != old.location));
                    mapping.access.extend(access);
                }
            });
        }
    }

    /// Forgets the mapping at `address`, after `unmap` has had its size and whether the driver still has it.
    pub fn remove_mapping(&mut self, address: u64, unmap: impl FnOnce(u64, bool)) {
        let Some(name) = self.mapped.remove(&address) else { return };
        self.change(name, |piece| {
            if let Some(index) = piece.mappings.iter().position(|it| it.address == address) {
                unmap(piece.mappings.remove(index).size, piece.handle().is_some());
            }
        });
    }

    pub fn allocations(&self) -> &BTreeMap<u64, Allocation> {
        &self.allocations
    }

    /// The allocation made of pieces that holds `address`, and its start.
    pub fn allocation_at(&self, address: u64) -> Option<(u64, Allocation)> {
        let (&start, &found) = self.allocations.range(..=address).next_back()?;
        (address - start < found.reserved?).then_some((start, found))
    }

    pub fn add_allocation(&mut self, key: u64, allocation: Allocation) {
        // A graph can free one of the driver's own with no call.
        self.remove_allocation(key);
        if allocation.reserved.is_none() {
            self.totals.replace([0; 3], [allocation.size, allocation.size, 0]);
        }
        self.allocations.insert(key, allocation);
    }

    /// One made of pieces is freed, so no work may be using it. Any other is only forgotten.
    pub fn remove_allocation(&mut self, key: u64) {
        match self.allocations.remove(&key) {
            Some(Allocation { reserved: Some(reserved), .. }) => {
                for (address, _) in self.mappings(key..key + reserved) {
                    self.remove_mapping(address, |size, is_mapped| {
                        _ = is_mapped.then(|| calls::cuMemUnmap(address, size))
                    });
                }
                calls::cuMemAddressFree(key, reserved);
            }
            Some(Allocation { size, .. }) => self.totals.replace([size, size, 0], [0; 3]),
            None => {}
        }
    }
}
