//! The two parts of NVIDIA's driver that the daemon uses, loaded at run time.
#![allow(unsafe_code, reason = "calls into the driver")]

pub mod checkpoint;
pub mod nvml;
pub mod suspension;

use libloading::Library;

/// Loads a library for good: the driver's libraries start threads, and cannot be unloaded safely.
fn load(name: &str) -> Result<&'static Library, String> {
    // SAFETY: NVIDIA's libraries do nothing on loading that depends on this program's state.
    let library = unsafe { Library::new(name) }.map_err(|_| format!("{name} cannot be loaded"))?;
    Ok(Box::leak(Box::new(library)))
}

/// # Safety
/// `F` must be the type of the function called `name`.
unsafe fn function<F: Copy>(library: &'static Library, name: &str) -> Result<F, String> {
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    unsafe { library.get::<F>(name) }.map(|symbol| *symbol).map_err(|_| format!("the driver has no {name}"))
}
