//! The driver's functions, each looked up before use.
//!
//! cudarc finds the library and gives the structures' layouts. Its wrappers are not used: they panic
//! on a missing symbol, and return a closed enum that lacks the codes of newer drivers.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevResource, CUlaunchConfig, CUmemAllocationProp};

/// An opaque pointer that the driver gave. Any thread may use it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(usize);

macro_rules! api {
    (required { $($name:ident($($arg:ty),*);)* } optional { $($extra:ident($($extra_arg:ty),*);)* }) => {
        /// The functions; `None` where the driver lacks one.
        #[allow(non_snake_case, reason = "these are the symbols' names")]
        pub struct Api {
            $(pub $name: Option<unsafe extern "C" fn($($arg),*) -> c_int>,)*
            $(pub $extra: Option<unsafe extern "C" fn($($extra_arg),*) -> c_int>,)*
        }

        impl Api {
            fn look_up(library: &'static libloading::Library) -> Self {
                // SAFETY: each type is that of the symbol in cuda.h, and the library is never unloaded.
                unsafe {
                    Self {
                        $($name: library.get(stringify!($name)).ok().map(|symbol| *symbol),)*
                        $($extra: library.get(stringify!($extra)).ok().map(|symbol| *symbol),)*
                    }
                }
            }

            /// A function that every run needs and this driver lacks.
            pub fn missing(&self) -> Option<&'static str> {
                [$((stringify!($name), self.$name.is_none())),*].into_iter().find(|entry| entry.1).map(|entry| entry.0)
            }
        }
    };
}

api! {
    required {
        cuInit(c_uint);
        cuDriverGetVersion(*mut c_int);
        cuDeviceGet(*mut c_int, c_int);
        cuDeviceGetName(*mut c_char, c_int, c_int);
        cuDeviceTotalMem_v2(*mut usize, c_int);
        cuDeviceGetAttribute(*mut c_int, c_int, c_int);
        cuDevicePrimaryCtxRetain(*mut Handle, c_int);
        cuDevicePrimaryCtxRelease_v2(c_int);
        cuCtxSetCurrent(Handle);
        cuCtxGetStreamPriorityRange(*mut c_int, *mut c_int);
        cuMemGetInfo_v2(*mut usize, *mut usize);
        cuMemAlloc_v2(*mut u64, usize);
        cuMemFree_v2(u64);
        cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
        cuMemFreeHost(*mut c_void);
        cuMemsetD8Async(u64, u8, usize, Handle);
        cuMemcpyDtoH_v2(*mut c_void, u64, usize);
        cuMemcpyDtoHAsync_v2(*mut c_void, u64, usize, Handle);
        cuMemcpyHtoDAsync_v2(u64, *const c_void, usize, Handle);
        cuModuleLoadData(*mut Handle, *const c_void);
        cuModuleUnload(Handle);
        cuModuleGetFunction(*mut Handle, Handle, *const c_char);
        cuFuncSetAttribute(Handle, c_int, c_int);
        cuFuncGetAttribute(*mut c_int, c_int, Handle);
        cuOccupancyMaxActiveBlocksPerMultiprocessor(*mut c_int, Handle, c_int, usize);
        cuStreamCreateWithPriority(*mut Handle, c_uint, c_int);
        cuStreamDestroy_v2(Handle);
        cuStreamQuery(Handle);
        cuEventCreate(*mut Handle, c_uint);
        cuEventDestroy_v2(Handle);
        cuEventRecord(Handle, Handle);
        cuEventQuery(Handle);
        cuLaunchKernelEx(*const CUlaunchConfig, Handle, *mut *mut c_void, *mut *mut c_void);
    }
    optional {
        cuGetErrorName(c_int, *mut *const c_char);
        cuMemGetAllocationGranularity(*mut usize, *const CUmemAllocationProp, c_uint);
        cuMemCreate(*mut u64, usize, *const CUmemAllocationProp, u64);
        cuMemRelease(u64);
        cuDeviceGetPCIBusId(*mut c_char, c_int, c_int);
        cuOccupancyMaxActiveClusters(*mut c_int, Handle, *const CUlaunchConfig);
        cuDeviceGetDevResource(c_int, *mut CUdevResource, c_uint);
        cuDevSmResourceSplitByCount(*mut CUdevResource, *mut c_uint, *const CUdevResource, *mut CUdevResource, c_uint, c_uint);
        cuDevResourceGenerateDesc(*mut Handle, *mut CUdevResource, c_uint);
        cuGreenCtxCreate(*mut Handle, Handle, c_int, c_uint);
        cuGreenCtxDestroy(Handle);
        cuGreenCtxGetDevResource(Handle, *mut CUdevResource, c_uint);
        cuGreenCtxStreamCreate(*mut Handle, Handle, c_uint, c_int);
        cuCtxFromGreenCtx(*mut Handle, Handle);
        cuCtxPushCurrent_v2(Handle);
        cuCtxPopCurrent_v2(*mut Handle);
    }
}

impl Handle {
    /// As cudarc's structures hold it.
    pub fn as_pointer<T>(self) -> *mut T {
        self.0 as *mut T
    }
}

/// The driver, if this machine has one.
pub fn api() -> Option<&'static Api> {
    static API: OnceLock<Option<Api>> = OnceLock::new();
    // SAFETY: loading libcuda runs only its initialisers. `culib` panics unless it is present.
    API.get_or_init(|| unsafe { sys::is_culib_present().then(|| Api::look_up(sys::culib())) }).as_ref()
}
