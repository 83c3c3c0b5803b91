//! What only CUDA tells of the cards: how it numbers them, and how many SMs each has. Nothing here makes a context.
#![allow(unsafe_code, reason = "calls into the driver")]

use libloading::Library;

use crate::placement::{MOST_CARDS, ORDER_VARIABLE, VISIBLE_VARIABLE};

const MULTIPROCESSOR_COUNT: i32 = 16;

/// The driver, and each of its devices with its UUID as NVML spells it.
fn devices() -> Option<(&'static Library, impl Iterator<Item = (i32, String)>)> {
    // SAFETY: the driver does nothing on loading that depends on this program's state. It starts threads, and so is
    // never unloaded. These are the functions' types in cuda.h.
    let (library, init, get, identify) = unsafe {
        let library: &'static Library = Box::leak(Box::new(Library::new("libcuda.so.1").ok()?));
        (
            library,
            library.get::<extern "C" fn(u32) -> i32>("cuInit").ok()?,
            library.get::<extern "C" fn(&mut i32, i32) -> i32>("cuDeviceGet").ok()?,
            library.get::<extern "C" fn(&mut [u8; 16], i32) -> i32>("cuDeviceGetUuid").ok()?,
        )
    };
    let device = move |ordinal| {
        let (mut device, mut uuid) = (0, [0; 16]);
        (get(&mut device, ordinal) == 0 && identify(&mut uuid, device) == 0).then_some(())?;
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        Some((device, format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|it| &hex[it]).join("-"))))
    };
    (init(0) == 0).then(|| (library, (0..MOST_CARDS as i32).map_while(device)))
}

/// Has CUDA show this process every card, in its own order. Call it before CUDA starts, and before any thread of this
/// program does.
pub fn show_all() {
    // SAFETY: this program has no other thread, and the C library frees nothing that one of NVML's could be reading.
    [VISIBLE_VARIABLE, ORDER_VARIABLE].into_iter().for_each(|name| unsafe { std::env::remove_var(name) });
}

/// The UUIDs of the cards that CUDA shows, as it numbers them.
pub fn order() -> Vec<String> {
    devices().into_iter().flat_map(|(_, devices)| devices).map(|(_, uuid)| uuid).collect()
}

/// Of the card that NVML knows by `uuid`; nothing if CUDA cannot see it.
pub fn sms(uuid: &str) -> Option<u32> {
    let ((library, mut devices), mut sms) = (devices()?, 0);
    let (device, _) = devices.find(|(_, found)| found.eq_ignore_ascii_case(uuid))?;
    // SAFETY: that is its type in cuda.h.
    let attribute =
        unsafe { library.get::<extern "C" fn(&mut i32, i32, i32) -> i32>("cuDeviceGetAttribute") };
    (attribute.ok()?(&mut sms, MULTIPROCESSOR_COUNT, device) == 0).then_some(sms as u32)
}
