//! The driver, the device and contexts.

use std::ffi::c_char;

use crate::card::version;
use crate::devices::{VISIBLE, card_of, primary, uuid_byte};
use crate::folder;
use crate::state::{
    CURRENT, ILLEGAL_ADDRESS, INVALID_VALUE, Object, State, current, current_device, lock, survive_forks,
};

fn report_leaks(state: &State) {
    let owned = state
        .objects
        .values()
        .filter(|object| !matches!(object, Object::Function(_) | Object::Description(_)));
    if std::env::var_os("STUB_LEAKS").is_some() {
        eprintln!("stub driver: {} leaks", owned.count() + state.allocations.len());
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetErrorName(code: i32, name: *mut *const c_char) -> i32 {
    let known = match code {
        2 => c"CUDA_ERROR_OUT_OF_MEMORY",
        100 => c"CUDA_ERROR_NO_DEVICE",
        ILLEGAL_ADDRESS => c"CUDA_ERROR_ILLEGAL_ADDRESS",
        _ => return INVALID_VALUE,
    };
    unsafe { *name = known.as_ptr() };
    0
}

/// How many calls the process has made to the driver.
#[unsafe(no_mangle)]
extern "C" fn stubCalls() -> u64 {
    lock().calls
}

fn destroy_events(state: &mut State) {
    state.objects.retain(|_, object| !matches!(object, Object::Event { .. }));
}

export! {
    cuInit(_, _: u32) {
        const NO_DEVICE: i32 = 100;
        survive_forks();
        VISIBLE.first().ok_or(NO_DEVICE)?;
    }
    cuDriverGetVersion(_, found: *mut i32) { *found = version() }
    cuDeviceGet(_, device: *mut i32, ordinal: i32) { *device = card_of(ordinal).map(|_| ordinal)? }
    cuDeviceGetName(state, name: *mut u8, _: i32, _: i32) {
        name.copy_from(format!("{}\0", state.card.name).as_ptr(), state.card.name.len() + 1);
    }
    cuDeviceGetUuid(_, uuid: *mut [u8; 16], device: i32) { *uuid = [uuid_byte(card_of(device)?); 16] }
    cuDeviceTotalMem_v2(state, total: *mut u64, device: i32) {
        let is_shared = folder::is_named() && std::env::var_os("STUB_MIB").is_none();
        *total = if is_shared { folder::number(&folder::of(card_of(device)?, "capacity")) << 20 } else { state.card.memory };
    }
    cuDeviceGetAttribute(state, value: *mut i32, attribute: i32, _: i32) {
        *value = state.card.attribute(attribute).ok_or(INVALID_VALUE)?;
    }
    cuDevicePrimaryCtxRetain(state, context: *mut usize, device: i32) {
        const DEVICE_UNAVAILABLE: i32 = 46;
        if std::env::var_os("STUB_EXCLUSIVE").is_some() && std::env::args_os().any(|word| word == "__cotenant-worker") {
            return Err(DEVICE_UNAVAILABLE);
        }
        *context = card_of(device).map(|_| primary(device))?;
        state.retains += 1;
    }
    cuDevicePrimaryCtxRelease_v2(state, _: i32) {
        state.retains -= 1;
        report_leaks(state);
    }
    cuDevicePrimaryCtxGetState(state, _: i32, _: usize, is_active: *mut i32) { *is_active = (state.retains > 0).into() }
    cuCtxSetCurrent(_, context: usize) { CURRENT.with(|stack| stack.replace(vec![context])) }
    cuCtxPushCurrent_v2(_, context: usize) { CURRENT.with(|stack| stack.borrow_mut().push(context)) }
    cuCtxPopCurrent_v2(_, context: *mut usize) { *context = CURRENT.with(|stack| stack.borrow_mut().pop()).ok_or(INVALID_VALUE)? }
    cuCtxGetStreamPriorityRange(_, lowest: *mut i32, highest: *mut i32) { (*lowest, *highest) = (0, -5) }
    cuCtxGetCurrent(_, context: *mut usize) { *context = current().unwrap_or(0) }
    cuCtxGetDevice(_, device: *mut i32) { *device = current_device() }
    cuDevicePrimaryCtxReset_v2(state, _: i32) {
        destroy_events(state);
        state.capture = None;
    }
    cuCtxDetach(state, _: usize) { destroy_events(state) }
    cuCtxSynchronize(state) { state.returns_at = state.busy_until(Some(current_device())) }
}
