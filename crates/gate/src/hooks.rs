//! What stands in for the driver's calls that give the card work, or wait for it.
//!
//! A hook passes its arguments on untouched. Where versions of a call differ in their arguments it takes six
//! words: those travel in registers, so spare ones do no harm.

use std::ffi::{CStr, c_char, c_void};

use cotenant_meter::Kind;

use crate::abi::{Code, Handle, LaunchConfig, OUT_OF_MEMORY, SUCCESS, Shape};
use crate::family::{Family, family, on_success, redirected};
use crate::gate::Gate;
use crate::instance::{all, gate, memory};
use crate::launch::{Kernel, Launch, Transfer, Work};
use crate::slots::{Entry, is_per_thread};
use crate::{cards, cutting, driver, memory_hooks, relay};

const PER_THREAD_FLAG: u64 = 2;

/// The long ways get copies of the arguments, so that the short one can keep them in registers.
#[inline(always)]
fn launch(entry: Entry, mut kernel: Kernel, call: impl Fn() -> Code + Copy) -> Code {
    kernel.config.stream = driver::explicit(kernel.config.stream, entry.per_thread);
    let code = cards::touch(
        #[inline(always)]
        || match gate() {
            gate if gate.needs_no_meter(&kernel) => gate.count_kernel(call()),
            gate => meter(gate, &{ kernel }, &{ call }),
        },
    );
    if code != OUT_OF_MEMORY {
        return code;
    }
    let (kernel, call) = (kernel, call);
    memory().retry(&|| cards::touch(|| meter(gate(), &kernel, &call)))
}

#[inline(never)]
fn meter(gate: &Gate, kernel: &Kernel, call: &dyn Fn() -> Code) -> Code {
    gate.launch(Launch { stream: kernel.config.stream, work: Work::Kernel(kernel) }, call)
}

#[inline(always)]
fn copy(entry: Entry, stream: Handle, what: Transfer, bytes: u64, call: impl FnOnce() -> Code) -> Code {
    cards::touch(|| gate().copy(driver::explicit(stream, entry.per_thread), what, bytes, call))
}

/// A copy between the host and the card, which can be cut since its parts lie one after another on both.
fn host_copy(
    entry: Entry,
    [to, from, stream]: [usize; 3],
    what: Transfer,
    bytes: u64,
    call: impl FnOnce() -> Code,
) -> Code {
    if !gate().cuts_copy(driver::explicit(stream, entry.per_thread), bytes) {
        return copy(entry, stream, what, bytes, call);
    }
    let part = |offset: u64| {
        let (bytes, offset) = (Kind::COPY_PART.min(bytes - offset), offset as usize);
        let words = [to.wrapping_add(offset), from.wrapping_add(offset), bytes as usize, stream, 0, 0, 0];
        // SAFETY: it is a part of the program's own call.
        copy(entry, stream, what, bytes, || unsafe { redirected(entry, words) })
    };
    (0..bytes).step_by(Kind::COPY_PART as usize).map(part).find(|&code| code != SUCCESS).unwrap_or(SUCCESS)
}

fn blocking_copy(entry: Entry, what: Transfer, bytes: u64, call: impl FnOnce() -> Code) -> Code {
    cards::touch(|| gate().blocking_copy(driver::explicit(0, entry.per_thread), what, bytes, call))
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
    let name = name.to_str().ok().filter(|name| name.starts_with("cu") || name.starts_with("nvml"))?;
    let (stem, _version) = name.split_once('_').unwrap_or((name, ""));
    FAMILIES
        .iter()
        .chain(memory_hooks::FAMILIES.into_iter().flatten())
        .copied()
        .find(|family| family.names.contains(&stem))
}

static FAMILIES: [&Family; 20] = [
    &kernel::FAMILY,
    &extended::FAMILY,
    &cooperative::FAMILY,
    &graph::FAMILY,
    &address::FAMILY,
    &init::FAMILY,
    &instantiate::FAMILY,
    &update::FAMILY,
    &set_node::FAMILY,
    &destroy::FAMILY,
    &begin_capture::FAMILY,
    &end_capture::FAMILY,
    &wait_for_all::FAMILY,
    &wait_for_one::FAMILY,
    &read_back::FAMILY,
    &upload::FAMILY,
    &copy_within::FAMILY,
    &fill::FAMILY,
    &copy_in::FAMILY,
    &copy_out::FAMILY,
];

family!(
    kernel,
    ["cuLaunchKernel"],
    [cuLaunchKernel, cuLaunchKernel_ptsz],
    (function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Handle,
        parameters: usize, extra: usize),
    |entry, call| {
        let config = LaunchConfig::plain(Shape { grid: [gx, gy, gz], block: [bx, by, bz], shared }, stream);
        launch(entry, Kernel { function, config, parameters, extra, is_cooperative: false, memory }, call)
    }
);

family!(
    extended,
    ["cuLaunchKernelEx"],
    [cuLaunchKernelEx, cuLaunchKernelEx_ptsz],
    (config: *const LaunchConfig, function: Handle, parameters: usize, extra: usize),
    // SAFETY: the driver would read it too.
    |entry, call| match unsafe { config.as_ref() } {
        Some(&config) => launch(entry, Kernel { function, config, parameters, extra, is_cooperative: false, memory }, call),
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
        let config = LaunchConfig::plain(Shape { grid: [gx, gy, gz], block: [bx, by, bz], shared }, stream);
        launch(entry, Kernel { function, config, parameters, extra: 0, is_cooperative: true, memory }, call)
    }
);

family!(
    graph,
    ["cuGraphLaunch"],
    [cuGraphLaunch, cuGraphLaunch_ptsz],
    (executable: Handle, stream: Handle),
    |entry, call| cards::touch(|| cutting::launch(gate(), executable, driver::explicit(stream, entry.per_thread), call))
);

family!(
    address,
    ["cuGetProcAddress"],
    [cuGetProcAddress, cuGetProcAddress_v2],
    (name: *const c_char, found: *mut *mut c_void, version: i32, flags: u64, status: usize),
    |_, call| on_success(call(), || {
        // SAFETY: the driver has just read the one and written the other.
        let (name, found) = unsafe { (CStr::from_ptr(name), &mut *found) };
        *found = if family(name).is_some() { substitute(name, *found, flags & PER_THREAD_FLAG != 0) } else { relay::to(*found) };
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
    |_, call| cards::touch_or_retry(|| on_success(call(), || cutting::instantiated(gate(), unsafe { *executable }, graph)))
);

family!(
    update,
    ["cuGraphExecUpdate"],
    [cuGraphExecUpdate, cuGraphExecUpdate_v2],
    (executable: Handle, graph: Handle, c: usize, d: usize),
    |_, call| cards::touch(|| cutting::updated(gate(), executable, graph, call()))
);

// Graphs with other kinds of node are never cut.
family!(
    set_node,
    [
        "cuGraphExecChildGraphNodeSetParams",
        "cuGraphExecKernelNodeSetParams",
        "cuGraphExecMemcpyNodeSetParams",
        "cuGraphExecMemsetNodeSetParams",
        "cuGraphExecNodeSetParams",
        "cuGraphNodeSetEnabled"
    ],
    [
        cuGraphExecChildGraphNodeSetParams,
        cuGraphExecKernelNodeSetParams,
        cuGraphExecKernelNodeSetParams_v2,
        cuGraphExecMemcpyNodeSetParams,
        cuGraphExecMemsetNodeSetParams,
        cuGraphExecNodeSetParams,
        cuGraphNodeSetEnabled
    ],
    (executable: Handle, node: Handle, c: usize, d: usize),
    |entry, call| cards::touch(|| on_success(call(), || {
        type Set = extern "C" fn(Handle, Handle, usize, usize) -> Code;
        // SAFETY: it is the call that has just been made.
        let set = unsafe { std::mem::transmute::<usize, Set>(entry.address) };
        cutting::node_set(gate(), executable, node, |part, node| set(part, node, c, d))
    }))
);

family!(destroy, ["cuGraphExecDestroy"], [cuGraphExecDestroy], (executable: Handle), |_, call| {
    cutting::destroy(gate(), executable, call)
});

family!(
    begin_capture,
    ["cuStreamBeginCapture", "cuStreamBeginCaptureToGraph", "cuStreamBeginRecaptureToGraph", "cuStreamBeginCaptureToCig"],
    [
        cuStreamBeginCapture,
        cuStreamBeginCapture_ptsz,
        cuStreamBeginCapture_v2,
        cuStreamBeginCapture_v2_ptsz,
        cuStreamBeginCaptureToGraph,
        cuStreamBeginCaptureToGraph_ptsz,
        cuStreamBeginRecaptureToGraph,
        cuStreamBeginRecaptureToGraph_ptsz,
        cuStreamBeginCaptureToCig,
        cuStreamBeginCaptureToCig_ptsz
    ],
    (a: usize, b: usize, c: usize, d: usize, e: usize, f: usize),
    |entry, call| cards::begin_capture(driver::explicit(a, entry.per_thread), call)
);

// A capture that fails stays counted, which only costs a question to the driver at each launch.
family!(
    end_capture,
    ["cuStreamEndCapture", "cuStreamEndCaptureToCig"],
    [cuStreamEndCapture, cuStreamEndCapture_ptsz, cuStreamEndCaptureToCig, cuStreamEndCaptureToCig_ptsz],
    (stream: Handle, graph: usize),
    |entry, call| {
        const INVALIDATED: Code = 901;
        const UNJOINED: Code = 904;
        let code = on_success(call(), driver::end_capture);
        if [SUCCESS, INVALIDATED, UNJOINED].contains(&code) {
            cards::end_capture(driver::explicit(stream, entry.per_thread));
        }
        code
    }
);

family!(
    wait_for_all,
    ["cuCtxSynchronize"],
    [cuCtxSynchronize, cuCtxSynchronize_v2],
    (context: Handle),
    |_, call| memory().wait(|| gate().synchronize(None, call))
);

// An event's handle is no stream's, so a wait for one says nothing of any stream.
family!(
    wait_for_one,
    ["cuStreamSynchronize", "cuEventSynchronize"],
    [cuStreamSynchronize, cuStreamSynchronize_ptsz, cuEventSynchronize],
    (object: Handle),
    |entry, call| memory().wait(|| gate().synchronize(Some(driver::explicit(object, entry.per_thread)), call))
);

// A plain `cudaMemcpy` to the host, which is the only wait in many programs.
family!(
    read_back,
    ["cuMemcpyDtoH"],
    [cuMemcpyDtoH_v2, cuMemcpyDtoH_v2_ptds],
    (to: usize, from: usize, bytes: u64),
    |entry, call| blocking_copy(entry, Transfer::ToHost, bytes, call)
);

family!(
    upload,
    ["cuMemcpyHtoD"],
    [cuMemcpyHtoD_v2, cuMemcpyHtoD_v2_ptds],
    (to: usize, from: usize, bytes: u64),
    |entry, call| blocking_copy(entry, Transfer::ToCard, bytes, call)
);

family!(
    copy_within,
    ["cuMemcpyDtoDAsync"],
    [cuMemcpyDtoDAsync_v2, cuMemcpyDtoDAsync_v2_ptsz],
    (to: usize, from: usize, bytes: u64, stream: Handle),
    |entry, call| copy(entry, stream, Transfer::Within, bytes, call)
);

family!(
    fill,
    ["cuMemsetD8Async"],
    [cuMemsetD8Async, cuMemsetD8Async_ptsz],
    (to: usize, byte: u8, bytes: u64, stream: Handle),
    |entry, call| copy(entry, stream, Transfer::Fill, bytes, call)
);

family!(
    copy_in,
    ["cuMemcpyHtoDAsync"],
    [cuMemcpyHtoDAsync_v2, cuMemcpyHtoDAsync_v2_ptsz],
    (to: usize, from: usize, bytes: u64, stream: Handle),
    |entry, call| host_copy(entry, [to, from, stream], Transfer::ToCard, bytes, call)
);

family!(
    copy_out,
    ["cuMemcpyDtoHAsync"],
    [cuMemcpyDtoHAsync_v2, cuMemcpyDtoHAsync_v2_ptsz],
    (to: usize, from: usize, bytes: u64, stream: Handle),
    |entry, call| host_copy(entry, [to, from, stream], Transfer::ToHost, bytes, call)
);

/// A job begins. This name and the next are the interface for programs that cooperate, and can never change.
#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn cotenant_gate_job_begin() {
    all().iter().for_each(|it| it.gate.begin_job());
}

/// The job is over once the work launched so far has ended.
#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn cotenant_gate_job_end() {
    all().iter().for_each(|it| it.gate.end_job());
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
