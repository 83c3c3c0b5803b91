//! Physical memory, and the addresses that it is mapped at. A piece's handle is the address of an allocation.

use std::os::fd::{BorrowedFd, IntoRawFd};

use crate::backing::Backing;
use crate::folder::{self, now};
use crate::state::{INVALID_VALUE, LEGACY_STREAM, Mapping, Object, PAGE, current_device};

const READ_WRITE: u32 = 3;

export! {
    cuMemGetAllocationGranularity(_, page: *mut u64, _: usize, _: u32) { *page = PAGE }
    cuMemCreate(state, handle: *mut u64, size: u64, kind: *const [u32; 4], _: u64) {
        let [1, exportable @ (0 | 1), 1, device] = *kind else { return Err(INVALID_VALUE) };
        *handle = if size.is_multiple_of(PAGE) { state.allocate_on(device as i32, size) } else { Err(INVALID_VALUE) }?;
        if exportable == 1 {
            state.allocation(*handle, size)?.bytes = Backing::shareable(size);
        }
    }
    cuMemRelease(state, handle: u64) { state.free(handle)? }
    cuMemAddressReserve(state, address: *mut u64, _: u64, _: u64, _: u64, _: u64) { *address = state.new_address() }
    cuMemAddressFree(state, address: u64, size: u64) {
        state.mappings.range(address..address + size).next().map_or(Ok(()), |_| Err(INVALID_VALUE))?;
    }
    cuMemMap(state, address: u64, size: u64, _: u64, piece: u64, _: u64) {
        let is_free = state.mappings.range(address..address + size).next().is_none();
        state.allocations.get_mut(&piece).filter(|it| it.size == size && is_free).ok_or(INVALID_VALUE)?.users += 1;
        state.mappings.insert(address, Mapping { piece, is_open: false });
    }
    cuMemSetAccess(state, address: u64, size: u64, access: *const [u32; 3], count: usize) {
        for (_, mapping) in state.mappings.range_mut(address..address + size) {
            let own = [1, state.allocations[&mapping.piece].device as u32];
            let grants = std::slice::from_raw_parts(access, count).iter().filter(|it| it[..2] == own);
            grants.for_each(|it| mapping.is_open = it[2] == READ_WRITE);
        }
    }
    cuMemUnmap(state, address: u64, size: u64) {
        let is_busy = matches!(state.objects.get(&LEGACY_STREAM), Some(Object::Stream(it)) if it.busy_until > now());
        if is_busy && folder::is_named() {
            folder::append("faults", "memory was unmapped while work was in flight on the legacy stream\n".into());
        }
        let starts: Vec<_> = state.mappings.range(address..address + size).map(|(&start, _)| start).collect();
        starts.first().filter(|&&first| first == address).ok_or(INVALID_VALUE)?;
        for start in starts {
            let piece = state.mappings.remove(&start).unwrap().piece;
            state.free(piece)?;
        }
    }
    cuMemExportToShareableHandle(state, descriptor: *mut i32, piece: u64, _: u32, _: u64) {
        let Backing::Shared(file, ..) = &state.allocation(piece, 0)?.bytes else { return Err(INVALID_VALUE) };
        *descriptor = file.try_clone().unwrap().into_raw_fd();
    }
    cuMemImportFromShareableHandle(state, piece: *mut u64, descriptor: usize, _: u32) {
        let bytes = Backing::of(BorrowedFd::borrow_raw(descriptor as i32).try_clone_to_owned().unwrap().into());
        *piece = state.add_allocation(current_device(), bytes.len() as u64, bytes, true);
    }
}
