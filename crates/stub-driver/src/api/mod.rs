//! The exported functions, with the signatures of cuda.h and nvml.h. Handles are small integers.

/// Defines functions that run under the state's lock, and fail with `?`.
macro_rules! export {
    ($($name:ident($state:pat $(, $argument:tt: $type:ty)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            crate::state::serve(stringify!($name), |$state| {
                #[allow(unused_unsafe, reason = "not every function takes a pointer")]
                unsafe { $body };
                Ok(())
            })
        }
    )*};
}

mod checkpoint;
mod context;
mod graph;
mod green;
mod launch;
mod memory;
mod nvml;
mod stream;
mod virtual_memory;
