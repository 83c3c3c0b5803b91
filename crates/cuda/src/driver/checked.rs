//! Calls whose result codes become errors.

use std::ffi::{CStr, c_int};

use cotenant_core::{GpuError, Nanos};

use super::raw;

/// What went wrong in the driver.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DriverError {
    /// The driver lacks a function.
    #[error("the NVIDIA driver is too old: it lacks {0}")]
    Missing(&'static str),
    /// A call failed. The code is an integer, since newer drivers add codes.
    #[error("{call} failed with {}", describe(*code))]
    Code { call: &'static str, code: c_int },
    /// The card ended nothing for so long.
    #[error("the card is hung: it finished nothing in {0}")]
    Hung(Nanos),
}

impl DriverError {
    pub(super) const NOT_READY: c_int = 600;
    pub(super) const OUT_OF_MEMORY: c_int = 2;
    pub(super) const NO_SUCH_SPLIT: c_int = 915;
    const NOT_SUPPORTED: c_int = 801;

    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::Code { code: Self::OUT_OF_MEMORY, .. })
    }

    /// Whether a launch was turned down for want of resources, which leaves the context usable.
    pub fn is_passing(&self) -> bool {
        const OUT_OF_RESOURCES: c_int = 701;
        matches!(self, Self::Code { call: "cuLaunchKernelEx", code: Self::OUT_OF_MEMORY | OUT_OF_RESOURCES })
    }

    /// Whether the SMs cannot be divided as was asked.
    pub fn is_no_such_split(&self) -> bool {
        matches!(self, Self::Code { code: Self::NO_SUCH_SPLIT, .. })
    }

    /// Whether the driver or the card lacks what was asked for.
    pub fn is_unsupported(&self) -> bool {
        matches!(self, Self::Missing(_) | Self::Code { code: Self::NOT_SUPPORTED, .. })
    }
}

impl From<DriverError> for GpuError {
    fn from(error: DriverError) -> Self {
        let remedy = if error.is_out_of_memory() { "; close other programs that hold memory" } else { "" };
        Self::Failed(format!("{error}{remedy}"))
    }
}

fn describe(code: c_int) -> String {
    let mut name = std::ptr::null();
    let lookup = raw::api().and_then(|api| api.cuGetErrorName);
    // SAFETY: on success the driver points `name` at a static string that ends in a NUL.
    let known = lookup.filter(|get| unsafe { get(code, &mut name) } == 0 && !name.is_null());
    match known {
        // SAFETY: as above.
        Some(_) => format!("{} ({code})", unsafe { CStr::from_ptr(name) }.to_string_lossy()),
        None => format!("error code {code}"),
    }
}

/// Calls a function of the [`Api`](raw::Api), giving a `Result<(), DriverError>`. Needs `unsafe`.
macro_rules! call {
    ($api:expr, $name:ident($($arg:expr),* $(,)?)) => {
        match $api.$name.map(|function| function($($arg),*)) {
            Some(0) => Ok(()),
            Some(code) => Err($crate::driver::DriverError::Code { call: stringify!($name), code }),
            None => Err($crate::driver::DriverError::Missing(stringify!($name))),
        }
    };
}
pub(super) use call;
