//! The calls that make and end contexts, each of which takes memory and owns allocations.
#![allow(clippy::undocumented_unsafe_blocks, reason = "each pointer is one that the driver has just written")]

use std::ffi::c_void;

use crate::abi::{Code, Handle};
use crate::family::{Family, family, on_success};
use crate::instance::{gate, memory};
use crate::slots::Entry;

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
    memory().make_context(Some(device), call, || unsafe { *made })
});

family!(
    create,
    ["cuCtxCreate"],
    [cuCtxCreate_v2, cuCtxCreate_v3, cuCtxCreate_v4],
    (made: *mut Handle, b: usize, c: usize, d: usize, e: usize),
    |_, call| memory().make_context(None, call, || unsafe { *made })
);

family!(
    destroy,
    ["cuCtxDestroy", "cuCtxDetach", "cuGreenCtxDestroy"],
    [cuCtxDestroy, cuCtxDestroy_v2, cuCtxDetach, cuGreenCtxDestroy],
    (ended: Handle),
    |_, call| memory().end_context(false, |context, _, _| context == ended, || gate().end_context(call))
);

family!(
    release,
    ["cuDevicePrimaryCtxRelease"],
    [cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2],
    (ended: i32),
    |_, call| memory().end_context(false, |_, device, is_primary| is_primary && device == ended, || gate().end_context(call))
);

family!(
    reset,
    ["cuDevicePrimaryCtxReset"],
    [cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2],
    (ended: i32),
    |_, call| memory().end_context(true, |_, device, is_primary| is_primary && device == ended, || gate().end_context(call))
);

family!(peer, ["cuCtxEnablePeerAccess"], [cuCtxEnablePeerAccess], (owner: Handle, flags: u32), |_, call| {
    memory().touch(|| on_success(call(), || _ = memory().add_peer()))
});

family!(end_stream, ["cuStreamDestroy"], [cuStreamDestroy, cuStreamDestroy_v2], (stream: Handle), |_, call| {
    on_success(call(), || memory().end_capture(stream))
});
