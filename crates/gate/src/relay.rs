//! Shows the daemon that the program has called the driver at all.
//!
//! Any call blocks in a process that the driver has suspended, and it may be one that has no hook. So each entry
//! point that the CUDA runtime looks up is reached through a few instructions that set a flag and jump on.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

/// More than the driver has entry points.
const RELAYS: usize = 2048;
const RELAY_SIZE: usize = 32;

static UNREAD: AtomicU32 = AtomicU32::new(0);
static FLAG: AtomicPtr<AtomicU32> = AtomicPtr::new((&raw const UNREAD).cast_mut());
static TARGETS: [AtomicUsize; RELAYS] = [const { AtomicUsize::new(0) }; RELAYS];

/// Whether the program has entry points that it got from the loader, and so with no relay.
pub static IS_BYPASSED: AtomicBool = AtomicBool::new(false);

/// Hears of a name that the program has had the loader look up.
pub fn note_lookup(name: &[u8]) {
    // What the CUDA runtime needs in order to look up the rest through the driver.
    let first: [&[u8]; 4] = [b"cuGetProcAddress", b"cuInit", b"cuDriverGetVersion", b"cuGetExportTable"];
    if matches!(name, [b'c', b'u', b'A'..=b'Z', ..]) && !first.iter().any(|it| name.starts_with(it)) {
        IS_BYPASSED.store(true, Relaxed);
    }
}

pub fn note_calls_in(flag: &'static AtomicU32) {
    FLAG.store(std::ptr::from_ref(flag).cast_mut(), Relaxed);
}

#[inline(always)]
pub fn note_call() {
    // SAFETY: it points to a static, or into a page that is never unmapped.
    unsafe { &*FLAG.load(Relaxed) }.store(1, Relaxed);
}

/// What to hand out in place of the driver's `target`.
pub fn to(target: *mut c_void) -> *mut c_void {
    let word = target as usize;
    let takes = |slot: &AtomicUsize| {
        slot.load(Acquire) == word
            || slot.compare_exchange(0, word, AcqRel, Acquire).err().is_none_or(|it| it == word)
    };
    let first = (relays as *const () as usize).next_multiple_of(RELAY_SIZE);
    let index = (word != 0 && cfg!(target_arch = "x86_64")).then(|| TARGETS.iter().position(takes)).flatten();
    index.map_or(target, |index| (first + index * RELAY_SIZE) as *mut c_void)
}

/// Each uses only the register that no call passes anything in.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn relays() {
    std::arch::naked_asm!(
        ".set cotenant_relay, 0",
        ".rept {count}",
        ".balign {size}",
        "endbr64",
        "mov r11, qword ptr [rip + {flag}]",
        "mov dword ptr [r11], 1",
        "jmp qword ptr [rip + {targets} + 8 * cotenant_relay]",
        ".set cotenant_relay, cotenant_relay + 1",
        ".endr",
        count = const RELAYS,
        size = const RELAY_SIZE,
        flag = sym FLAG,
        targets = sym TARGETS,
    );
}

#[cfg(not(target_arch = "x86_64"))]
extern "C" fn relays() {}

/// Whether calls with no hook are noted here.
pub const NOTES_EVERY_CALL: bool = cfg!(target_arch = "x86_64");

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn a_relay_sets_the_flag_and_passes_everything_on() {
        #[allow(improper_ctypes_definitions, reason = "it stands for a struct that is passed by value")]
        extern "C" fn scale(by: f64, words: [u64; 8]) -> f64 {
            by * words[7] as f64
        }
        static CALLED: AtomicU32 = AtomicU32::new(0);
        note_calls_in(&CALLED);
        let (other, relay) = (to(std::ptr::without_provenance_mut(1)), to(scale as *mut c_void));
        assert!(relay != other && relay == to(scale as *mut c_void));
        // SAFETY: it leads to a function of that type.
        let relay = unsafe { std::mem::transmute::<*mut c_void, extern "C" fn(f64, [u64; 8]) -> f64>(relay) };
        assert_eq!((relay(1.5, [2; 8]), CALLED.load(Relaxed)), (3.0, 1));
    }
}
