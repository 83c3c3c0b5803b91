//! What stands in for each of the driver's calls.
//!
//! A hook passes its arguments on untouched. Where versions of a call differ in their arguments it takes six
//! words: those travel in registers, so spare ones do no harm.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::driver::{self, Code, Handle, LaunchConfig, NOT_FOUND, SUCCESS, Shape};
use crate::gate::{Gate, Launch, Work};
use crate::lookup::{self, Entry, Slots};
use crate::markers::{self, IpcHandle};

const PER_THREAD_FLAG: u64 = 2;

/// Calls that one hook serves.
pub struct Family {
    /// Without the suffixes for versions and streams.
    pub names: &'static [&'static str],
    pub exports: &'static [&'static str],
    pub slots: Slots,
    pub hook: fn(usize) -> *mut c_void,
}

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Defines a family from its `body`, in which `call()` makes the driver's call, and exports its names.
macro_rules! family {
    ($module:ident, $names:expr, [$($export:ident),*], $arguments:tt, |$entry:pat_param, $call:ident| $body:expr) => {
        mod $module {
            use super::*;

            pub static FAMILY: Family =
                Family { names: &$names, exports: &[$(stringify!($export)),*], slots: Slots::new(), hook };

            family!(@hooks $arguments, |$entry, $call| $body);
            $(family!(@export $export, $arguments);)*
        }
    };
    (@hooks ($($argument:ident: $type:ty),*), |$entry:pat_param, $call:ident| $body:expr) => {
        #[allow(clippy::too_many_arguments, reason = "they are the driver's")]
        #[inline(always)]
        unsafe fn run(entry: Entry, $($argument: $type),*) -> Code {
            // SAFETY: the address is the driver's for a call of this family, and the arguments are its caller's.
            let $call = || unsafe {
                std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> Code>(entry.address)($($argument),*)
            };
            // Another interposer can lead one call through two hooks.
            if INSIDE.replace(true) {
                return $call();
            }
            let $entry = entry;
            let code = $body;
            INSIDE.set(false);
            code
        }

        unsafe extern "C" fn slotted<const SLOT: usize>($($argument: $type),*) -> Code {
            // SAFETY: a slot's hook is handed out only once the slot is filled.
            unsafe { run(FAMILY.slots.get(SLOT), $($argument),*) }
        }

        fn hook(slot: usize) -> *mut c_void {
            let hooks: [unsafe extern "C" fn($($type),*) -> Code; lookup::SLOTS] = [
                slotted::<0>, slotted::<1>, slotted::<2>, slotted::<3>, slotted::<4>, slotted::<5>,
                slotted::<6>, slotted::<7>, slotted::<8>, slotted::<9>, slotted::<10>, slotted::<11>,
            ];
            hooks[slot] as *mut c_void
        }
    };
    (@export $export:ident, ($($argument:ident: $type:ty),*)) => {
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        #[allow(non_snake_case, reason = "it is the driver's name")]
        unsafe extern "C" fn $export($($argument: $type),*) -> Code {
            static ADDRESS: AtomicUsize = AtomicUsize::new(0);
            match linked(&ADDRESS, concat!(stringify!($export), "\0")) {
                // SAFETY: the entry point is the one that the caller meant.
                Some(entry) => unsafe { run(entry, $($argument),*) },
                None => NOT_FOUND,
            }
        }
    };
}

/// The entry point that a program would have been linked to, were it not for the gate.
#[inline]
fn linked(known: &AtomicUsize, name: &'static str) -> Option<Entry> {
    if known.load(Relaxed) == 0 {
        known.store(lookup::next(CStr::from_bytes_with_nul(name.as_bytes()).ok()?)?, Relaxed);
    }
    Some(Entry {
        address: known.load(Relaxed),
        per_thread: lookup::is_per_thread(&name.as_bytes()[..name.len() - 1]),
    })
}

#[inline(always)]
fn launch(entry: Entry, stream: Handle, work: Work, call: impl FnOnce() -> Code) -> Code {
    Gate::get().launch(Launch { stream: driver::explicit(stream, entry.per_thread), work }, call)
}

fn on_success(code: Code, then: impl FnOnce()) -> Code {
    if code == SUCCESS {
        then();
    }
    code
}

pub static FAMILIES: [&Family; 16] = [
    &kernel::FAMILY,
    &extended::FAMILY,
    &cooperative::FAMILY,
    &graph::FAMILY,
    &address::FAMILY,
    &init::FAMILY,
    &instantiate::FAMILY,
    &begin_capture::FAMILY,
    &end_capture::FAMILY,
    &wait_for_all::FAMILY,
    &wait_for_one::FAMILY,
    &read_back::FAMILY,
    &end_context::FAMILY,
    &managed::FAMILY,
    &share::FAMILY,
    &open_shared::FAMILY,
];

family!(
    kernel,
    ["cuLaunchKernel"],
    [cuLaunchKernel, cuLaunchKernel_ptsz],
    (function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Handle,
        parameters: usize, extra: usize),
    |entry, call| {
        launch(entry, stream, Work::Kernel(function, Shape { grid: [gx, gy, gz], block: [bx, by, bz], shared }), call)
    }
);

family!(
    extended,
    ["cuLaunchKernelEx"],
    [cuLaunchKernelEx, cuLaunchKernelEx_ptsz],
    (config: *const LaunchConfig, function: Handle, parameters: usize, extra: usize),
    // SAFETY: the driver would read it too.
    |entry, call| match unsafe { config.as_ref() } {
        Some(config) => launch(entry, config.stream, Work::Kernel(function, config.shape), call),
        None => call(),
    }
);

family!(
    cooperative,
    ["cuLaunchCooperativeKernel"],
    [cuLaunchCooperativeKernel, cuLaunchCooperativeKernel_ptsz],
    (function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Handle,
        parameters: usize),
    |entry, call| {
        launch(entry, stream, Work::Kernel(function, Shape { grid: [gx, gy, gz], block: [bx, by, bz], shared }), call)
    }
);

family!(
    graph,
    ["cuGraphLaunch"],
    [cuGraphLaunch, cuGraphLaunch_ptsz],
    (executable: Handle, stream: Handle),
    |entry, call| launch(entry, stream, Work::Graph(Gate::get().graphs.get(executable)), call)
);

family!(
    address,
    ["cuGetProcAddress"],
    [cuGetProcAddress, cuGetProcAddress_v2],
    (name: *const c_char, found: *mut *mut c_void, version: i32, flags: u64, status: usize),
    |_, call| on_success(call(), || {
        // SAFETY: the driver has just read the one and written the other.
        unsafe { *found = lookup::substitute(CStr::from_ptr(name), *found, flags & PER_THREAD_FLAG != 0) }
    })
);

// The daemon hears of a process before it holds memory, so that one on the card with no gate stands out.
family!(init, ["cuInit"], [cuInit], (flags: u32), |_, call| on_success(call(), || _ = Gate::get()));

family!(
    instantiate,
    ["cuGraphInstantiate", "cuGraphInstantiateWithFlags", "cuGraphInstantiateWithParams"],
    [
        cuGraphInstantiate,
        cuGraphInstantiate_v2,
        cuGraphInstantiateWithFlags,
        cuGraphInstantiateWithParams,
        cuGraphInstantiateWithParams_ptsz
    ],
    (executable: *mut Handle, graph: Handle, c: usize, d: usize, e: usize, f: usize),
    // SAFETY: the driver has just written it.
    |_, call| on_success(call(), || Gate::get().instantiated(unsafe { *executable }, graph))
);

family!(
    begin_capture,
    ["cuStreamBeginCapture", "cuStreamBeginCaptureToGraph"],
    [
        cuStreamBeginCapture,
        cuStreamBeginCapture_ptsz,
        cuStreamBeginCapture_v2,
        cuStreamBeginCapture_v2_ptsz,
        cuStreamBeginCaptureToGraph,
        cuStreamBeginCaptureToGraph_ptsz
    ],
    (a: usize, b: usize, c: usize, d: usize, e: usize, f: usize),
    |_, call| {
        Gate::get().begin_capture();
        call()
    }
);

// A capture that fails stays counted, which only costs a question to the driver at each launch.
family!(
    end_capture,
    ["cuStreamEndCapture"],
    [cuStreamEndCapture, cuStreamEndCapture_ptsz],
    (stream: Handle, graph: usize),
    |_, call| on_success(call(), driver::end_capture)
);

family!(
    wait_for_all,
    ["cuCtxSynchronize"],
    [cuCtxSynchronize, cuCtxSynchronize_v2],
    (context: Handle),
    |_, call| Gate::get().synchronize(None, call)
);

// An event's handle is no stream's, so a wait for one says nothing of any stream.
family!(
    wait_for_one,
    ["cuStreamSynchronize", "cuEventSynchronize"],
    [cuStreamSynchronize, cuStreamSynchronize_ptsz, cuEventSynchronize],
    (object: Handle),
    |entry, call| Gate::get().synchronize(Some(driver::explicit(object, entry.per_thread)), call)
);

// A plain `cudaMemcpy` to the host, which is the only wait in many programs.
family!(
    read_back,
    ["cuMemcpyDtoH"],
    [cuMemcpyDtoH_v2, cuMemcpyDtoH_v2_ptds],
    (to: usize, from: usize, bytes: usize),
    |entry, call| Gate::get().synchronize(Some(driver::explicit(0, entry.per_thread)), call)
);

family!(
    end_context,
    ["cuCtxDestroy", "cuCtxDetach", "cuDevicePrimaryCtxRelease", "cuDevicePrimaryCtxReset", "cuGreenCtxDestroy"],
    [
        cuCtxDestroy,
        cuCtxDestroy_v2,
        cuCtxDetach,
        cuDevicePrimaryCtxRelease,
        cuDevicePrimaryCtxRelease_v2,
        cuDevicePrimaryCtxReset,
        cuDevicePrimaryCtxReset_v2,
        cuGreenCtxDestroy
    ],
    (object: Handle),
    |_, call| Gate::get().end_context(call)
);

family!(
    managed,
    ["cuMemAllocManaged"],
    [cuMemAllocManaged],
    (address: usize, bytes: usize, flags: u32),
    |_, call| markers::MANAGED.set_before(call)
);

family!(
    share,
    [
        "cuIpcGetMemHandle",
        "cuIpcGetEventHandle",
        "cuMemExportToShareableHandle",
        "cuMemImportFromShareableHandle",
        "cuMemPoolExportToShareableHandle",
        "cuMemPoolImportFromShareableHandle",
        "cuMulticastCreate",
        "cuImportExternalMemory"
    ],
    [
        cuIpcGetMemHandle,
        cuIpcGetEventHandle,
        cuMemExportToShareableHandle,
        cuMemImportFromShareableHandle,
        cuMemPoolExportToShareableHandle,
        cuMemPoolImportFromShareableHandle,
        cuMulticastCreate,
        cuImportExternalMemory
    ],
    (a: usize, b: usize, c: usize, d: usize),
    |_, call| markers::IPC.set_before(call)
);

family!(
    open_shared,
    ["cuIpcOpenMemHandle", "cuIpcOpenEventHandle"],
    [cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2, cuIpcOpenEventHandle],
    (opened: usize, handle: IpcHandle, flags: u32),
    |_, call| markers::IPC.set_before(call)
);

/// A job begins. This name and the next are the interface for programs that cooperate, and can never change.
#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn cotenant_gate_job_begin() {
    Gate::get().begin_job();
}

/// The job is over once the work launched so far has ended.
#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn cotenant_gate_job_end() {
    Gate::get().end_job();
}
