//! Real use of a card's memory, from NVML. Reading it takes no context, and so none of that memory.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};

use cotenant_core::Bytes;

use super::{function, load};

const INSUFFICIENT_SIZE: i32 = 7;
const NOT_AVAILABLE: u64 = u64::MAX;

#[repr(C)]
#[derive(Clone, Copy)]
struct Handle(*mut c_void);

// SAFETY: NVML is thread-safe, and its handles stay valid until a shutdown, which is never called.
unsafe impl Send for Handle {}

#[repr(C)]
#[derive(Default)]
struct Memory {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct ProcessInfo {
    pid: u32,
    used: u64,
    gpu_instance: u32,
    compute_instance: u32,
}

type List = unsafe extern "C" fn(Handle, *mut u32, *mut ProcessInfo) -> i32;

/// One card.
#[derive(Clone)]
pub struct Nvml {
    handle: Handle,
    memory: unsafe extern "C" fn(Handle, *mut Memory) -> i32,
    /// Of compute and of graphics processes.
    lists: Option<[List; 2]>,
    pub name: String,
}

/// The card's memory at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usage {
    /// By all programs; what the driver keeps for itself is in neither figure.
    pub used: Bytes,
    pub free: Bytes,
    /// By pid, if the driver tells.
    pub processes: Option<BTreeMap<i32, Bytes>>,
}

fn check(call: &str, code: i32) -> Result<(), String> {
    let meaning = match code {
        0 => return Ok(()),
        2 | 6 => "there is no such card",
        3 => "not supported on this card",
        4 => "permission denied",
        9 => "the kernel driver is not loaded",
        15 => "the card has fallen off the bus",
        18 => "the library and the kernel driver differ in version",
        _ => "failed",
    };
    Err(format!("{call}: {meaning} (NVML error {code})"))
}

impl Nvml {
    /// The card that nvidia-smi numbers `index`.
    pub fn open(index: u32) -> Result<Self, String> {
        let library = load("libnvidia-ml.so.1")?;
        let mut handle = Handle(std::ptr::null_mut());
        let mut name = [0u8; 96];
        // SAFETY: the types are nvml.h's, and each pointer is to a local of the size that the call is told.
        unsafe {
            let init: unsafe extern "C" fn() -> i32 = function(library, "nvmlInit_v2")?;
            let by_index: unsafe extern "C" fn(u32, *mut Handle) -> i32 =
                function(library, "nvmlDeviceGetHandleByIndex_v2")?;
            let get_name: unsafe extern "C" fn(Handle, *mut u8, u32) -> i32 =
                function(library, "nvmlDeviceGetName")?;
            check("starting NVML", init())?;
            check(&format!("opening card {index}"), by_index(index, &mut handle))?;
            check("reading the card's name", get_name(handle, name.as_mut_ptr(), name.len() as u32))?;
            let list =
                |kind| function::<List>(library, &format!("nvmlDeviceGet{kind}RunningProcesses_v3")).ok();
            Ok(Self {
                handle,
                memory: function(library, "nvmlDeviceGetMemoryInfo_v2")?,
                lists: list("Compute").zip(list("Graphics")).map(Into::into),
                name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            })
        }
    }

    /// The totals and the list come from separate calls. If an allocation falls between them its bytes would
    /// seem to be a stranger's, so they are read again; failing that, the lower total stands.
    pub fn usage(&self) -> Result<Usage, String> {
        let mut before = self.totals()?;
        let mut tries = 0;
        loop {
            let processes = self.processes();
            let after = self.totals()?;
            tries += 1;
            if after.used == before.used || tries == 4 {
                let lower = if after.used < before.used { after } else { before };
                return Ok(Usage { used: Bytes(lower.used), free: Bytes(lower.free), processes });
            }
            before = after;
        }
    }

    fn totals(&self) -> Result<Memory, String> {
        let mut memory = Memory { version: size_of::<Memory>() as u32 | 2 << 24, ..Memory::default() };
        // SAFETY: the handle is valid, and `memory` is an nvmlMemory_v2_t that states its version.
        check("reading the card's memory", unsafe { (self.memory)(self.handle, &mut memory) })?;
        Ok(memory)
    }

    fn processes(&self) -> Option<BTreeMap<i32, Bytes>> {
        let mut processes = BTreeMap::new();
        for list in self.lists? {
            for info in self.list(list)? {
                if info.used == NOT_AVAILABLE {
                    return None;
                }
                // A process that computes and draws is in both lists, each time with all that it holds.
                let bytes = processes.entry(info.pid as i32).or_insert(Bytes::ZERO);
                *bytes = Bytes(info.used).max(*bytes);
            }
        }
        Some(processes)
    }

    fn list(&self, list: List) -> Option<Vec<ProcessInfo>> {
        let mut count = 64;
        for _ in 0..4 {
            let mut infos = vec![ProcessInfo::default(); count as usize];
            // SAFETY: the handle is valid, and `infos` has room for `count` entries.
            match unsafe { list(self.handle, &mut count, infos.as_mut_ptr()) } {
                0 => {
                    infos.truncate(count as usize);
                    return Some(infos);
                }
                INSUFFICIENT_SIZE => count = count.min(1 << 16) * 2,
                _ => break,
            }
        }
        None
    }
}
