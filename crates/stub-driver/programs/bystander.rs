//! A program that has nothing to do with CUDA, and leans on `dlsym`. Built with `--cfg library` it is an interposer
//! of its own, which finds the function that it wraps with `RTLD_NEXT`.

use std::ffi::{CStr, c_char};

const RTLD_NEXT: usize = usize::MAX;

unsafe extern "C" {
    safe fn dlsym(handle: usize, name: *const c_char) -> usize;
}

/// If the search began at the gate, which is loaded earlier, this would find itself.
#[cfg(library)]
#[unsafe(no_mangle)]
extern "C" fn getppid() -> i32 {
    let next: extern "C" fn() -> i32 = unsafe { std::mem::transmute(dlsym(RTLD_NEXT, c"getppid".as_ptr())) };
    -next()
}

#[cfg(not(library))]
fn main() {
    #[link(name = "bystander")]
    unsafe extern "C" {
        safe fn getppid() -> i32;
    }
    unsafe extern "C" {
        safe fn dlopen(file: *const c_char, flags: i32) -> usize;
        safe fn dlerror() -> *const c_char;
    }
    assert!(getppid() < -1);
    let program = dlopen(std::ptr::null(), 1);
    for (handle, name) in
        [(0, c"cuLaunchKernel"), (program, c"cuInit"), (RTLD_NEXT, c"cuInit"), (0, c"nothing"), (RTLD_NEXT, c"nothing")]
    {
        assert_eq!(dlsym(handle, name.as_ptr()), 0);
        assert!(unsafe { CStr::from_ptr(dlerror()) }.to_string_lossy().contains(&*name.to_string_lossy()));
    }
    assert!(dlsym(program, c"malloc".as_ptr()) != 0 && dlerror().is_null());
    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    let is_gated = dlsym(0, c"cotenant_gate_job_begin".as_ptr()) != 0;
    println!("gated {is_gated}, {} threads, {} files", count("/proc/self/task"), count("/proc/self/fd"));
}
