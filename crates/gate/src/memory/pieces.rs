//! The virtual memory calls of a program that makes its own pieces, as llama.cpp and PyTorch's expandable segments
//! do. It gets a lasting name for each, in place of the driver's handle.

use super::card::{Outcome, check};
use super::ledger::{Mapping, Piece};
use super::room::Memory;
use crate::abi::{Access, Code, Handle, INVALID_VALUE, Properties, SUCCESS};
use crate::calls;

impl Memory {
    /// Stands in for `call`, which makes a piece on a device and leaves its handle in `made`.
    pub fn create(
        &self,
        size: u64,
        properties: Properties,
        call: impl Fn() -> Code,
        made: impl Fn() -> Handle,
    ) -> Outcome<Handle> {
        let (device, create) = (properties.location.id, || check(call()).map(|()| made()));
        // Tiles are mapped by a call that holds their handles in a list.
        if properties.usage != 0 || !self.lock_when_told().governs(device) {
            return create();
        }
        self.allocate(size, |account| {
            let (name, is_fixed) =
                (account.ledger.add_piece(create()?, size, properties), !account.makes_movable(device));
            account.ledger.change(name, |piece| piece.is_fixed = is_fixed);
            Ok(name)
        })
    }

    /// Nothing if `name` is a handle of the driver's.
    pub fn release(&self, name: Handle) -> Option<Code> {
        let mut account = self.lock();
        let code = account
            .ledger
            .change(name, |piece| piece.references.checked_sub(1).map(|it| piece.references = it));
        self.publish(&mut account);
        Some(code?.map_or(INVALID_VALUE, |()| SUCCESS))
    }

    /// The driver's handle for `name`, which may be one already. Call it inside the door. A piece that something
    /// `keeps` stays on the card from now on.
    pub fn handle(&self, name: Handle, keeps: bool) -> Handle {
        let mut account = self.lock();
        let handle = account.ledger.change(name, |piece| (piece.is_fixed |= keeps, piece.handle()).1);
        self.publish(&mut account);
        handle.flatten().unwrap_or(name)
    }

    pub fn mapped(&self, name: Handle, address: u64, size: u64) {
        let mut account = self.lock();
        if account.ledger.pieces().contains_key(&name) {
            account.ledger.add_mapping(name, Mapping { address, size, access: Vec::new() });
        }
    }

    pub fn granted(&self, address: u64, size: u64, access: &[Access]) {
        let mut account = self.lock();
        account.ledger.note_access(address..address.saturating_add(size), access);
        self.publish(&mut account);
    }

    /// Stands in for `call`. Memory that is away comes back only if it outlives this, since it may then have no
    /// address to come back through.
    pub fn unmap(&self, address: u64, size: u64, call: &dyn Fn() -> Code) -> Code {
        let (mut account, end) = (self.lock(), address.saturating_add(size));
        let mappings = account.ledger.mappings(address..end);
        let outlives = |piece: &Piece| piece.references > 0 || piece.mappings.len() > 1;
        if mappings
            .iter()
            .map(|(_, name)| &account.ledger.pieces()[name])
            .any(|it| it.handle().is_none() && outlives(it))
        {
            drop(account);
            return self.touch(|| self.unmap(address, size, call));
        }
        let is_on_card = mappings.iter().all(|(_, name)| account.ledger.pieces()[name].handle().is_some());
        let (code, mut next) = (if is_on_card { call() } else { SUCCESS }, address);
        for &(start, _) in mappings.iter().filter(|_| code == SUCCESS) {
            account.ledger.remove_mapping(start, |length, is_mapped| {
                if !is_on_card && !is_mapped {
                    unmap_between(std::mem::replace(&mut next, start + length), start);
                }
            });
        }
        if !is_on_card {
            unmap_between(next, end);
        }
        self.publish(&mut account);
        code
    }

    /// A further reference to the piece at `address`; nothing if the driver is to be asked.
    pub fn retain(&self, address: u64) -> Option<Outcome<Handle>> {
        let mut account = self.lock();
        if account.ledger.allocation_at(address).is_some() {
            // So a program tells that it is an ordinary allocation.
            return Some(Err(INVALID_VALUE));
        }
        let name = account.ledger.piece_at(address)?;
        account.ledger.change(name, |piece| piece.references += 1).map(|()| Ok(name))
    }

    /// Something that the gate does not see may use its memory from now on.
    pub fn fix_all(&self) {
        let mut account = self.lock();
        account.is_fixed = true;
        self.publish(&mut account);
    }
}

fn unmap_between(start: u64, end: u64) {
    if start < end {
        calls::cuMemUnmap(start, end - start);
    }
}
