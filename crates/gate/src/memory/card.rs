//! The driver's calls for memory, in the shapes that the gate uses.

use crate::abi::{Access, Code, Handle, Location, OUT_OF_MEMORY, Properties, SUCCESS};
use crate::{calls, os};

const VIRTUAL_MEMORY: i32 = 102;
const DESCRIPTORS: i32 = 103;
const PINNED: i32 = 1;
pub const AS_DESCRIPTOR: i32 = 1;

/// These reach a program's memory by no call that the gate sees: video engines, ray tracing and network cards.
const UNSEEN_USERS: [&str; 5] =
    ["libnvcuvid.", "libnvidia-encode.", "libnvoptix.", "libibverbs.", "libgdrapi."];

pub type Outcome<T = ()> = Result<T, Code>;

pub fn check(code: Code) -> Outcome {
    if code == SUCCESS { Ok(()) } else { Err(code) }
}

pub fn has_unseen_users() -> bool {
    os::has_loaded(&UNSEEN_USERS)
}

/// The current context and its device.
pub fn current() -> Option<(Handle, i32)> {
    let (mut context, mut device) = (0, 0);
    check(calls::cuCtxGetCurrent(&mut context))
        .and_then(|()| check(calls::cuCtxGetDevice(&mut device)))
        .ok()?;
    Some((context, device))
}

pub fn within<T>(context: Handle, work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    check(calls::cuCtxPushCurrent_v2(context))?;
    let outcome = work();
    calls::cuCtxPopCurrent_v2(&mut 0);
    outcome
}

/// Waits for all work in `contexts`.
pub fn drain(contexts: &[Handle]) -> Outcome {
    contexts.iter().try_for_each(|&context| within(context, || check(calls::cuCtxSynchronize())))
}

/// Whether the device's primary context is.
pub fn is_active(device: i32) -> bool {
    let mut is_active = 1;
    calls::cuDevicePrimaryCtxGetState(device, &mut 0, &mut is_active);
    is_active != 0
}

pub fn uuid(device: i32) -> u128 {
    let mut bytes = [0; 16];
    calls::cuDeviceGetUuid(&mut bytes, device);
    u128::from_be_bytes(bytes)
}

/// What memory that can move is made with on `device`, and the unit of its sizes. It can always be exported, since
/// the program may share it later.
pub fn movable(device: i32) -> Option<(Properties, u64)> {
    let has = |which| {
        let mut value = 0;
        calls::cuDeviceGetAttribute(&mut value, which, device) == SUCCESS && value != 0
    };
    let handles = if has(DESCRIPTORS) { AS_DESCRIPTOR } else { 0 };
    let properties =
        Properties { kind: PINNED, handles, location: Location::device(device), ..Properties::default() };
    let mut unit = 0;
    let is_known =
        has(VIRTUAL_MEMORY) && calls::cuMemGetAllocationGranularity(&mut unit, &properties, 0) == SUCCESS;
    (is_known && unit > 0).then_some((properties, unit))
}

pub fn reserve(size: u64) -> Outcome<u64> {
    let mut address = 0;
    check(calls::cuMemAddressReserve(&mut address, size, 0, 0, 0))
        .map(|()| address)
        .map_err(|_| OUT_OF_MEMORY)
}

pub fn create(size: u64, properties: &Properties) -> Outcome<Handle> {
    let mut handle = 0;
    check(calls::cuMemCreate(&mut handle, size, properties, 0)).map(|()| handle)
}

pub fn grant(address: u64, size: u64, access: &[Access]) -> Outcome {
    if access.is_empty() {
        Ok(())
    } else {
        check(calls::cuMemSetAccess(address, size, access.as_ptr(), access.len()))
    }
}

/// On failure nothing is mapped.
pub fn map(address: u64, size: u64, handle: Handle, access: &[Access]) -> Outcome {
    check(calls::cuMemMap(address, size, 0, handle, 0))?;
    grant(address, size, access).inspect_err(|_| _ = calls::cuMemUnmap(address, size))
}
