//! The calls that make and end contexts, each of which takes memory and owns allocations.
#![allow(clippy::undocumented_unsafe_blocks, reason = "each pointer is one that the driver has just written")]

use std::ffi::c_void;

use crate::abi::{Code, Handle};
use crate::family::{Family, family, on_success};
use crate::slots::Entry;
use crate::{cards, loader};

pub static FAMILIES: &[&Family] = &[
    &retain::FAMILY,
    &create::FAMILY,
    &destroy::FAMILY,
    &release::FAMILY,
    &reset::FAMILY,
    &peer::FAMILY,
    &end_stream::FAMILY,
];

family!(retain, ["cuDevicePrimaryCtxRetain"], [cuDevicePrimaryCtxRetain], (made: *mut Handle, device: i32), |_, call| {
    cards::make_context(Some(device), || Some(device), call, || unsafe { *made })
});

family!(
    create,
    ["cuCtxCreate"],
    [cuCtxCreate_v2, cuCtxCreate_v3, cuCtxCreate_v4],
    (made: *mut Handle, b: usize, c: usize, d: usize, e: usize),
    |entry, call| {
        // The device is each version's last argument.
        let versions = [(c"cuCtxCreate_v2", c), (c"cuCtxCreate_v3", e), (c"cuCtxCreate_v4", d)];
        let target = || versions.into_iter().find(|it| loader::next(it.0) == Some(entry.address)).map(|it| it.1 as i32);
        cards::make_context(None, target, call, || unsafe { *made })
    }
);

family!(
    destroy,
    ["cuCtxDestroy", "cuCtxDetach", "cuGreenCtxDestroy"],
    [cuCtxDestroy, cuCtxDestroy_v2, cuCtxDetach, cuGreenCtxDestroy],
    (ended: Handle),
    |_, call| cards::end_context(false, |context, _, _| context == ended, &call)
);

family!(
    release,
    ["cuDevicePrimaryCtxRelease"],
    [cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2],
    (ended: i32),
    |_, call| cards::end_context(false, |_, device, is_primary| is_primary && device == ended, &call)
);

family!(
    reset,
    ["cuDevicePrimaryCtxReset"],
    [cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2],
    (ended: i32),
    |_, call| cards::end_context(true, |_, device, is_primary| is_primary && device == ended, &call)
);

family!(peer, ["cuCtxEnablePeerAccess"], [cuCtxEnablePeerAccess], (owner: Handle, flags: u32), |_, call| {
    cards::touch(|| on_success(call(), || cards::memories().for_each(|it| _ = it.add_peer(owner))))
});

family!(end_stream, ["cuStreamDestroy"], [cuStreamDestroy, cuStreamDestroy_v2], (stream: Handle), |_, call| {
    on_success(call(), || cards::end_capture(stream))
});
