//! NVML, which shows the shared cards. A card's handle is one more than its index.

use crate::devices;
use crate::folder::{cards, holders, is_client, is_named, number, of, path, read, used};

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> i32 {
    if is_named() && path("capacity").exists() { 0 } else { 9 }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> i32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, handle: &mut usize) -> i32 {
    *handle = index as usize + 1;
    if *handle <= cards() { 0 } else { 2 }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetName(_: usize, name: &mut [u8; 10], _: u32) -> i32 {
    *name = *b"Stub card\0";
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetUUID(handle: usize, uuid: &mut [u8; 41], _: u32) -> i32 {
    uuid.copy_from_slice((devices::uuid(handle - 1) + "\0").as_bytes());
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(handle: usize, memory: &mut [u64; 5]) -> i32 {
    const RESERVED: u64 = 300;
    const NOT_SUPPORTED: i32 = 3;
    if path("unified").exists() {
        return NOT_SUPPORTED;
    }
    let (capacity, used) = (number(&of(handle - 1, "capacity")), used(handle - 1));
    memory[1..].copy_from_slice(
        &[capacity + RESERVED, RESERVED, capacity.saturating_sub(used), used].map(|mib| mib << 20),
    );
    if capacity == 0 { 15 } else { 0 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(
    handle: usize,
    count: &mut u32,
    infos: *mut [u64; 3],
) -> i32 {
    unsafe { list(handle - 1, false, count, infos) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetMPSComputeRunningProcesses_v3(
    handle: usize,
    count: &mut u32,
    infos: *mut [u64; 3],
) -> i32 {
    unsafe { list(handle - 1, true, count, infos) }
}

unsafe fn list(card: usize, of_mps: bool, count: &mut u32, infos: *mut [u64; 3]) -> i32 {
    let pids = read("pids");
    let offset = if pids == "foreign" { 1 << 23 } else { 0 };
    let mut listed = if pids == "none" { Vec::new() } else { holders(card) };
    listed.retain(|&(pid, _)| is_client(pid) == of_mps);
    if std::mem::replace(count, listed.len() as u32) < listed.len() as u32 {
        return 7;
    }
    for (index, (pid, mib)) in listed.into_iter().enumerate() {
        unsafe { infos.add(index).write([u64::from(pid) + offset, mib << 20, 0]) };
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetGraphicsRunningProcesses_v3(_: usize, count: &mut u32, _: *mut [u64; 3]) -> i32 {
    *count = 0;
    0
}
