//! The calls that let another process or device use memory. That memory stays on the card, and the process must
//! not be suspended.
#![allow(clippy::undocumented_unsafe_blocks, reason = "the arguments are the program's, for the driver")]

use std::ffi::c_void;

use crate::abi::{Code, IpcHandle};
use crate::cards::{self, memories};
use crate::family::{Family, deliver, family, redirected};
use crate::instance::first;
use crate::markers::IPC;
use crate::slots::Entry;

pub static FAMILIES: &[&Family] =
    &[&share::FAMILY, &open::FAMILY, &close::FAMILY, &by_handle::FAMILY, &by_address::FAMILY, &other::FAMILY];

family!(share, ["cuIpcGetMemHandle"], [cuIpcGetMemHandle], (made: *mut IpcHandle, address: u64), |_, call| {
    IPC.set_before(|| cards::touch(|| memories().find_map(|it| it.share(address)).map_or_else(call, |it| unsafe { deliver(it, made) })))
});

family!(
    open,
    ["cuIpcOpenMemHandle", "cuIpcOpenEventHandle"],
    [cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2, cuIpcOpenEventHandle],
    (opened: *mut u64, handle: IpcHandle, flags: u32),
    |_, call| IPC.set_before(|| first().memory.open_shared(handle).map_or_else(call, |it| unsafe { deliver(it, opened) }))
);

family!(close, ["cuIpcCloseMemHandle"], [cuIpcCloseMemHandle], (address: u64), |_, call| {
    first().memory.close_shared(address).unwrap_or_else(call)
});

// No other argument can be taken for a piece's name.
family!(
    by_handle,
    ["cuMemExportToShareableHandle", "cuMulticastBindMem"],
    [cuMemExportToShareableHandle, cuMulticastBindMem, cuMulticastBindMem_v2],
    (a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize),
    |entry, _call| IPC.set_before(|| {
        cards::touch(|| unsafe { redirected(entry, [a, cards::handle(b, true), cards::handle(c, true), cards::handle(d, true), e, f, g]) })
    })
);

family!(
    by_address,
    ["cuMulticastBindAddr", "cuMemGetHandleForAddressRange", "cuPointerSetAttribute"],
    [cuMulticastBindAddr, cuMulticastBindAddr_v2, cuMemGetHandleForAddressRange, cuPointerSetAttribute],
    (a: usize, b: usize, c: usize, d: usize, e: usize, f: usize),
    |_, call| cards::touch(|| {
        memories().for_each(|it| it.fix_all());
        call()
    })
);

family!(
    other,
    [
        "cuIpcGetEventHandle",
        "cuMemImportFromShareableHandle",
        "cuMemPoolExportToShareableHandle",
        "cuMemPoolImportFromShareableHandle",
        "cuMulticastCreate",
        "cuImportExternalMemory"
    ],
    [
        cuIpcGetEventHandle,
        cuMemImportFromShareableHandle,
        cuMemPoolExportToShareableHandle,
        cuMemPoolImportFromShareableHandle,
        cuMulticastCreate,
        cuImportExternalMemory
    ],
    (a: usize, b: usize, c: usize, d: usize),
    |_, call| IPC.set_before(call)
);
