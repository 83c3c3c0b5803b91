//! Finds the functions that the gate's own stand in front of.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::os;

pub const RTLD_DEFAULT: *mut c_void = ptr::null_mut();
pub const RTLD_NEXT: *mut c_void = ptr::without_provenance_mut(usize::MAX);
const RTLD_LAZY_NOLOAD: i32 = 0x1 | 0x4;

pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// The C library's `dlsym`, which has this name only under a version.
pub fn real_dlsym() -> Dlsym {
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
    let library = if name.to_bytes().starts_with(b"nvml") { c"libnvidia-ml.so.1" } else { c"libcuda.so.1" };
    find(RTLD_NEXT, name).or_else(|| loaded(library, name))
}

/// The address of `name` in `library`, if the program has loaded that.
pub fn loaded(library: &CStr, name: &CStr) -> Option<usize> {
    // SAFETY: the string ends in a zero. The handle is never closed, so that the address stays valid.
    let handle = unsafe { os::dlopen(library.as_ptr(), RTLD_LAZY_NOLOAD) };
    os::dlerror();
    if handle.is_null() { None } else { find(handle, name) }
}

pub fn find(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the string ends in a zero, and the handle is the loader's.
    let found = unsafe { real_dlsym()(handle, name.as_ptr()) };
    // The program must not find the gate's failures there.
    os::dlerror();
    (!found.is_null()).then_some(found as usize)
}
