//! How many SMs a card has, which NVML does not tell.
#![allow(unsafe_code, reason = "calls into the driver")]

use libloading::Library;

const MULTIPROCESSOR_COUNT: i32 = 16;

/// Of the card that NVML knows by `uuid`; nothing if CUDA cannot see it. This makes no context.
pub fn count(uuid: &str) -> Option<u32> {
    let wanted = u128::from_str_radix(&uuid.strip_prefix("GPU-")?.replace('-', ""), 16).ok()?.to_be_bytes();
    // SAFETY: the driver does nothing on loading that depends on this program's state. It starts threads, and so is
    // never unloaded. These are the functions' types in cuda.h.
    let (init, get, identify, attribute) = unsafe {
        let library = Box::leak(Box::new(Library::new("libcuda.so.1").ok()?));
        (
            library.get::<extern "C" fn(u32) -> i32>("cuInit").ok()?,
            library.get::<extern "C" fn(&mut i32, i32) -> i32>("cuDeviceGet").ok()?,
            library.get::<extern "C" fn(&mut [u8; 16], i32) -> i32>("cuDeviceGetUuid").ok()?,
            library.get::<extern "C" fn(&mut i32, i32, i32) -> i32>("cuDeviceGetAttribute").ok()?,
        )
    };
    let (mut device, mut found, mut sms) = (0, [0; 16], 0);
    (init(0) == 0).then_some(())?;
    // CUDA numbers cards in an order of its own.
    (0..64).find(|&ordinal| {
        get(&mut device, ordinal) == 0 && identify(&mut found, device) == 0 && found == wanted
    })?;
    (attribute(&mut sms, MULTIPROCESSOR_COUNT, device) == 0).then_some(sms as u32)
}
