//! What the CUDA driver says of itself and of one card.
#![allow(unsafe_code, reason = "calls into the driver")]

use std::ffi::CStr;

use cotenant_core::Bytes;
use libloading::Library;

const INTEGRATED: i32 = 18;
const COMPUTE_MODE: i32 = 20;
const CAPABILITY_MAJOR: i32 = 75;
const CAPABILITY_MINOR: i32 = 76;
const VIRTUAL_MEMORY: i32 = 102;
const EXCLUSIVE_PROCESS: i32 = 3;
/// CUDA is asked about this many cards at most.
const MOST_CARDS: i32 = 64;

pub struct Driver {
    /// The newest CUDA release that it supports, as in 12040.
    pub cuda: u32,
    pub has_virtual_memory: bool,
    pub has_checkpoints: bool,
}

pub struct Card {
    pub name: String,
    /// As in 86.
    pub architecture: i32,
    pub memory: Bytes,
    pub has_virtual_memory: bool,
    /// Whether its memory is the host's.
    pub is_integrated: bool,
    /// Whether it takes only one process at a time.
    pub is_exclusive: bool,
}

/// Why there is no card to work with.
#[derive(Clone, Copy)]
pub enum Absence {
    NoLibrary,
    /// `cuInit` gave this code.
    Failed(i32),
    /// CUDA works, but not on the card that was asked for.
    Unseen,
    /// The driver did not answer.
    Silent,
}

/// The card is the one with that UUID, or else CUDA's of that number.
pub fn examine(uuid: Option<[u8; 16]>, number: u32) -> (Option<Driver>, Result<Card, Absence>) {
    // SAFETY: the driver does nothing on loading that depends on this program's state.
    let Ok(library) = (unsafe { Library::new("libcuda.so.1") }) else {
        return (None, Err(Absence::NoLibrary));
    };
    // It starts threads, and cannot be unloaded safely.
    let library = Box::leak(Box::new(library));
    // SAFETY: the symbol is never called.
    let has = |name: &str| unsafe { library.get::<extern "C" fn()>(name) }.is_ok();
    // SAFETY: these are the functions' types in cuda.h.
    let functions = unsafe {
        let version = library.get::<extern "C" fn(&mut u32) -> i32>("cuDriverGetVersion");
        version.ok().zip(library.get::<extern "C" fn(u32) -> i32>("cuInit").ok())
    };
    let Some((version, init)) = functions else { return (None, Err(Absence::NoLibrary)) };
    let mut driver = Driver {
        cuda: 0,
        has_virtual_memory: has("cuMemCreate") && has("cuMemMap"),
        has_checkpoints: has("cuCheckpointProcessCheckpoint"),
    };
    version(&mut driver.cuda);
    let card = match init(0) {
        0 => card(library, uuid, number).ok_or(Absence::Unseen),
        code => Err(Absence::Failed(code)),
    };
    (Some(driver), card)
}

fn card(library: &Library, uuid: Option<[u8; 16]>, number: u32) -> Option<Card> {
    // SAFETY: these are the functions' types in cuda.h.
    let (get, identify, name_of, memory_of, attribute) = unsafe {
        (
            library.get::<extern "C" fn(&mut i32, i32) -> i32>("cuDeviceGet").ok()?,
            library.get::<extern "C" fn(&mut [u8; 16], i32) -> i32>("cuDeviceGetUuid").ok()?,
            library.get::<extern "C" fn(&mut [u8; 256], i32, i32) -> i32>("cuDeviceGetName").ok()?,
            library.get::<extern "C" fn(&mut usize, i32) -> i32>("cuDeviceTotalMem_v2").ok()?,
            library.get::<extern "C" fn(&mut i32, i32, i32) -> i32>("cuDeviceGetAttribute").ok()?,
        )
    };
    let (mut device, mut found, mut name, mut memory) = (0, [0; 16], [0; 256], 0);
    // CUDA numbers cards in an order of its own.
    (0..MOST_CARDS).find(|&ordinal| {
        get(&mut device, ordinal) == 0
            && uuid
                .map_or(ordinal as u32 == number, |uuid| identify(&mut found, device) == 0 && found == uuid)
    })?;
    (name_of(&mut name, 255, device) == 0 && memory_of(&mut memory, device) == 0).then_some(())?;
    let read = |which| {
        let mut value = 0;
        if attribute(&mut value, which, device) == 0 { value } else { 0 }
    };
    Some(Card {
        name: CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned(),
        architecture: read(CAPABILITY_MAJOR) * 10 + read(CAPABILITY_MINOR),
        memory: Bytes(memory as u64),
        has_virtual_memory: read(VIRTUAL_MEMORY) != 0,
        is_integrated: read(INTEGRATED) != 0,
        is_exclusive: read(COMPUTE_MODE) == EXCLUSIVE_PROCESS,
    })
}
