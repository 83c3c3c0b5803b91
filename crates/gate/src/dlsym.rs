//! Stands in for `dlsym`, so that a program which looks the driver's calls up by name gets the hooks.

use std::ffi::{CStr, c_char, c_void};

use crate::hooks::{family, substitute};
use crate::loader::{Dlsym, RTLD_DEFAULT, RTLD_NEXT, find, next, real_dlsym};

/// The function that a call of `dlsym` goes on to.
unsafe extern "C" fn route(handle: *mut c_void, name: *const c_char) -> Dlsym {
    // SAFETY: `dlsym` is given a string.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    name.into_iter().for_each(|name| crate::relay::note_lookup(name.to_bytes()));
    let hooked = name.filter(|name| family(name).is_some());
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
