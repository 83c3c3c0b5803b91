//! How a program comes by the hooks: by linking to the driver's names, through `dlsym`, or through
//! `cuGetProcAddress`, which is itself hooked.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::hooks::{self, Family};
use crate::os;

const RTLD_DEFAULT: *mut c_void = ptr::null_mut();
const RTLD_NEXT: *mut c_void = ptr::without_provenance_mut(usize::MAX);
const RTLD_LAZY_NOLOAD: i32 = 0x1 | 0x4;
/// One call has several entry points: by version, and by which stream is the default.
pub const SLOTS: usize = 12;

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// One of the driver's entry points.
#[derive(Clone, Copy)]
pub struct Entry {
    pub address: usize,
    /// Whether it takes the null stream to be the calling thread's own.
    pub per_thread: bool,
}

/// The entry points that one family's hooks stand for, each as its address doubled plus `per_thread`.
pub struct Slots([AtomicUsize; SLOTS]);

impl Slots {
    pub const fn new() -> Self {
        Self([const { AtomicUsize::new(0) }; SLOTS])
    }

    pub fn get(&self, slot: usize) -> Entry {
        let word = self.0[slot].load(Acquire);
        Entry { address: word >> 1, per_thread: word & 1 == 1 }
    }

    fn claim(&self, entry: Entry) -> Option<usize> {
        let word = entry.address << 1 | usize::from(entry.per_thread);
        let takes = |slot: &AtomicUsize| {
            slot.compare_exchange(0, word, AcqRel, Acquire).err().is_none_or(|it| it == word)
        };
        self.0.iter().position(takes)
    }
}

/// What to hand out in place of the driver's `found`, which was asked for as `name`.
pub fn substitute(name: &CStr, found: *mut c_void, per_thread: bool) -> *mut c_void {
    let Some(family) = family(name).filter(|_| !found.is_null()) else { return found };
    // A call that takes no stream needs only one slot, however it is asked for.
    let per_thread = per_thread && family.exports.iter().any(|export| is_per_thread(export.as_bytes()));
    let entry = Entry { address: found as usize, per_thread: per_thread || is_per_thread(name.to_bytes()) };
    family.slots.claim(entry).map_or(found, |slot| (family.hook)(slot))
}

#[inline]
pub fn is_per_thread(name: &[u8]) -> bool {
    name.ends_with(b"_ptsz") || name.ends_with(b"_ptds")
}

fn family(name: &CStr) -> Option<&'static Family> {
    let name = name.to_str().ok().filter(|name| name.starts_with("cu"))?;
    let (stem, _version) = name.split_once('_').unwrap_or((name, ""));
    hooks::FAMILIES.iter().copied().find(|family| family.names.contains(&stem))
}

/// The C library's `dlsym`, which has this name only under a version.
fn real_dlsym() -> Dlsym {
    static FOUND: AtomicUsize = AtomicUsize::new(0);
    let mut address = FOUND.load(Relaxed);
    // The oldest version on each architecture, which every later C library keeps.
    let oldest = if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
    for version in [oldest, c"GLIBC_2.34"] {
        if address == 0 {
            // SAFETY: both strings end in a zero.
            address = unsafe { os::dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), version.as_ptr()) } as usize;
            FOUND.store(address, Relaxed);
        }
    }
    // SAFETY: that is the function's type, and `Option` covers its absence.
    unsafe { std::mem::transmute::<usize, Option<Dlsym>>(address) }.unwrap_or(find_nothing)
}

unsafe extern "C" fn find_nothing(_: *mut c_void, _: *const c_char) -> *mut c_void {
    ptr::null_mut()
}

/// The address of `name` in the libraries after this one, or else in the driver, if the program has loaded it.
pub fn next(name: &CStr) -> Option<usize> {
    find(RTLD_NEXT, name).or_else(|| loaded(c"libcuda.so.1", name))
}

/// The address of `name` in `library`, if the program has loaded that.
pub fn loaded(library: &CStr, name: &CStr) -> Option<usize> {
    // SAFETY: the string ends in a zero. The handle is never closed, so that the address stays valid.
    let handle = unsafe { os::dlopen(library.as_ptr(), RTLD_LAZY_NOLOAD) };
    os::dlerror();
    if handle.is_null() { None } else { find(handle, name) }
}

fn find(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the string ends in a zero, and the handle is the loader's.
    let found = unsafe { real_dlsym()(handle, name.as_ptr()) };
    // The program must not find the gate's failures there.
    os::dlerror();
    (!found.is_null()).then_some(found as usize)
}

/// The function that a call of `dlsym` goes on to.
unsafe extern "C" fn route(handle: *mut c_void, name: *const c_char) -> Dlsym {
    // SAFETY: `dlsym` is given a string.
    let hooked =
        (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }).filter(|name| family(name).is_some());
    let is_global = handle == RTLD_DEFAULT || handle == RTLD_NEXT;
    match hooked {
        // These two search the gate too, and find its exports; but with no driver there is nothing to find.
        Some(name) if is_global && next(name).is_none() => find_beyond_gate,
        Some(_) if !is_global => find_hook,
        _ => real_dlsym(),
    }
}

unsafe extern "C" fn find_beyond_gate(_: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the caller's string. `black_box` prevents a tail call, which would search from the caller.
    std::hint::black_box(unsafe { real_dlsym()(RTLD_NEXT, name) })
}

unsafe extern "C" fn find_hook(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the caller's handle and string.
    unsafe {
        let (found, symbol) = (real_dlsym()(handle, name), CStr::from_ptr(name));
        // The program's own handle searches the gate as well.
        if !found.is_null() && find(RTLD_DEFAULT, symbol) == Some(found as usize) && next(symbol).is_none() {
            return find_beyond_gate(handle, name);
        }
        substitute(symbol, found, false)
    }
}

/// `dlsym` searches from wherever its return address lies, so it must be jumped to and not called.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[cfg_attr(preloaded, unsafe(no_mangle))]
#[unsafe(naked)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        "endbr64",
        "push rdi",
        "push rsi",
        "sub rsp, 8",
        "call {route}",
        "add rsp, 8",
        "pop rsi",
        "pop rdi",
        "jmp rax",
        route = sym route,
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        "stp x29, x30, [sp, #-32]!",
        "stp x0, x1, [sp, #16]",
        "bl {route}",
        "mov x16, x0",
        "ldp x0, x1, [sp, #16]",
        "ldp x29, x30, [sp], #32",
        "br x16",
        route = sym route,
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_entry_point_gets_a_hook_of_its_own() {
        let hook = |name, address| substitute(name, ptr::without_provenance_mut(address), false) as usize;
        let (legacy, per_thread) = (hook(c"cuGraphLaunch", 0x1000), hook(c"cuGraphLaunch_ptsz", 0x2000));
        assert!(![0x1000, 0x2000, per_thread].contains(&legacy));
        assert_eq!(hook(c"cuGraphLaunch", 0x1000), legacy);
        assert_eq!(hook(c"cuGraphLaunch", 0), 0);
        assert_eq!(hook(c"cuGraphLaunchLater", 0x3000), 0x3000);
    }

    #[test]
    fn there_is_a_hook_for_every_version_however_it_is_asked_for() {
        let family = family(c"cuCtxDestroy").unwrap();
        for (address, export) in (0x1000..).zip(family.exports) {
            let (name, found) =
                (std::ffi::CString::new(*export).unwrap(), ptr::without_provenance_mut(address));
            assert!(
                [false, true].iter().all(|&per_thread| substitute(&name, found, per_thread) != found),
                "{export}"
            );
        }
    }
}
