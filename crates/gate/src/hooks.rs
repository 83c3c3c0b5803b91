//! What stands in for each of the driver's calls.
//!
//! A hook passes its arguments on untouched. Where versions of a call differ in their arguments it takes six
//! words: those travel in registers, so spare ones do no harm.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::{Code, Handle, LaunchConfig, NOT_FOUND, SUCCESS, Shape};
use crate::instance::gate;
use crate::launch::{Launch, Work};
use crate::markers::{self, IpcHandle};
use crate::slots::{Entry, SLOTS, Slots, is_per_thread};
use crate::{driver, loader};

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
            let hooks: [unsafe extern "C" fn($($type),*) -> Code; SLOTS] = [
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
        known.store(loader::next(CStr::from_bytes_with_nul(name.as_bytes()).ok()?)?, Relaxed);
    }
    Some(Entry {
        address: known.load(Relaxed),
        per_thread: is_per_thread(&name.as_bytes()[..name.len() - 1]),
    })
}

#[inline(always)]
fn launch(entry: Entry, stream: Handle, work: Work, call: impl FnOnce() -> Code) -> Code {
    gate().launch(Launch { stream: driver::explicit(stream, entry.per_thread), work }, call)
}

fn on_success(code: Code, then: impl FnOnce()) -> Code {
    if code == SUCCESS {
        then();
    }
    code
}

/// What to hand out in place of the driver's `found`, which was asked for as `name`.
pub fn substitute(name: &CStr, found: *mut c_void, per_thread: bool) -> *mut c_void {
    let Some(family) = family(name).filter(|_| !found.is_null()) else { return found };
    // A call that takes no stream needs only one slot, however it is asked for.
    let per_thread = per_thread && family.exports.iter().any(|export| is_per_thread(export.as_bytes()));
    let entry = Entry { address: found as usize, per_thread: per_thread || is_per_thread(name.to_bytes()) };
    family.slots.claim(entry).map_or(found, |slot| (family.hook)(slot))
}

pub fn family(name: &CStr) -> Option<&'static Family> {
    let name = name.to_str().ok().filter(|name| name.starts_with("cu"))?;
    let (stem, _version) = name.split_once('_').unwrap_or((name, ""));
    FAMILIES.iter().copied().find(|family| family.names.contains(&stem))
}

static FAMILIES: [&Family; 19] = [
    &kernel::FAMILY,
    &extended::FAMILY,
    &cooperative::FAMILY,
    &graph::FAMILY,
    &address::FAMILY,
    &init::FAMILY,
    &instantiate::FAMILY,
    &begin_capture::FAMILY,
    &begin_other_capture::FAMILY,
    &end_capture::FAMILY,
    &wait_for_all::FAMILY,
    &wait_for_one::FAMILY,
    &read_back::FAMILY,
    &copy_in::FAMILY,
    &copy_out::FAMILY,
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
    |entry, call| launch(entry, stream, Work::Graph(gate().graphs.get(executable)), call)
);

family!(
    address,
    ["cuGetProcAddress"],
    [cuGetProcAddress, cuGetProcAddress_v2],
    (name: *const c_char, found: *mut *mut c_void, version: i32, flags: u64, status: usize),
    |_, call| on_success(call(), || {
        // SAFETY: the driver has just read the one and written the other.
        unsafe { *found = substitute(CStr::from_ptr(name), *found, flags & PER_THREAD_FLAG != 0) }
    })
);

// The daemon hears of a process before it holds memory, so that one on the card with no gate stands out.
family!(init, ["cuInit"], [cuInit], (flags: u32), |_, call| on_success(call(), || _ = gate()));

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
    |_, call| on_success(call(), || gate().instantiated(unsafe { *executable }, graph))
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
        gate().begin_capture();
        call()
    }
);

family!(
    begin_other_capture,
    ["cuStreamBeginRecaptureToGraph", "cuStreamBeginCaptureToCig"],
    [
        cuStreamBeginRecaptureToGraph,
        cuStreamBeginRecaptureToGraph_ptsz,
        cuStreamBeginCaptureToCig,
        cuStreamBeginCaptureToCig_ptsz
    ],
    (a: usize, b: usize, c: usize, d: usize, e: usize, f: usize),
    |_, call| {
        gate().begin_capture();
        call()
    }
);

// A capture that fails stays counted, which only costs a question to the driver at each launch.
family!(
    end_capture,
    ["cuStreamEndCapture", "cuStreamEndCaptureToCig"],
    [cuStreamEndCapture, cuStreamEndCapture_ptsz, cuStreamEndCaptureToCig, cuStreamEndCaptureToCig_ptsz],
    (stream: Handle, graph: usize),
    |_, call| on_success(call(), driver::end_capture)
);

family!(
    wait_for_all,
    ["cuCtxSynchronize"],
    [cuCtxSynchronize, cuCtxSynchronize_v2],
    (context: Handle),
    |_, call| gate().synchronize(None, call)
);

// An event's handle is no stream's, so a wait for one says nothing of any stream.
family!(
    wait_for_one,
    ["cuStreamSynchronize", "cuEventSynchronize"],
    [cuStreamSynchronize, cuStreamSynchronize_ptsz, cuEventSynchronize],
    (object: Handle),
    |entry, call| gate().synchronize(Some(driver::explicit(object, entry.per_thread)), call)
);

// A plain `cudaMemcpy` to the host, which is the only wait in many programs.
family!(
    read_back,
    ["cuMemcpyDtoH"],
    [cuMemcpyDtoH_v2, cuMemcpyDtoH_v2_ptds],
    (to: usize, from: usize, bytes: usize),
    |entry, call| gate().synchronize(Some(driver::explicit(0, entry.per_thread)), call)
);

family!(
    copy_in,
    ["cuMemcpyHtoDAsync"],
    [cuMemcpyHtoDAsync_v2, cuMemcpyHtoDAsync_v2_ptsz],
    (to: usize, from: usize, bytes: u64, stream: Handle),
    |entry, call| gate().copy(driver::explicit(stream, entry.per_thread), bytes, false, call)
);

family!(
    copy_out,
    ["cuMemcpyDtoHAsync"],
    [cuMemcpyDtoHAsync_v2, cuMemcpyDtoHAsync_v2_ptsz],
    (to: usize, from: usize, bytes: u64, stream: Handle),
    |entry, call| gate().copy(driver::explicit(stream, entry.per_thread), bytes, true, call)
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
    |_, call| gate().end_context(call)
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
    gate().begin_job();
}

/// The job is over once the work launched so far has ended.
#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn cotenant_gate_job_end() {
    gate().end_job();
}

#[cfg(test)]
mod tests {
    use std::ptr;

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
