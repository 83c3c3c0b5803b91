//! Exact job boundaries. The `cotenant` crate exports these, so they can never break.
#![allow(unsafe_code, reason = "the gate is found at run time")]

use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;

type Boundary = Option<extern "C" fn()>;

static BEGIN: LazyLock<Boundary> = LazyLock::new(|| find(c"cotenant_gate_job_begin"));
static END: LazyLock<Boundary> = LazyLock::new(|| find(c"cotenant_gate_job_end"));

fn find(name: &CStr) -> Boundary {
    unsafe extern "C" {
        fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    }
    // SAFETY: the null handle searches the whole program, and the gate exports these names with this type.
    unsafe { std::mem::transmute::<*mut c_void, Boundary>(dlsym(std::ptr::null_mut(), name.as_ptr())) }
}

/// One job of this process, from [`job`] until it is dropped and the work launched by then has ended.
#[derive(Debug)]
#[must_use = "a job ends when it is dropped"]
pub struct Job(());

/// Tells the launch gate that a job begins, so that it need not guess. Outside `cotenant exec` it does nothing.
///
/// Neither end waits. Jobs that overlap, on one thread or several, count as one.
pub fn job() -> Job {
    BEGIN.inspect(|begin| begin());
    Job(())
}

impl Drop for Job {
    fn drop(&mut self) {
        END.inspect(|end| end());
    }
}
