//! The exported functions, with the signatures of cuda.h. Handles are small integers.

use std::ffi::{CStr, c_char, c_void};
use std::time::Instant;

use crate::kernels::{self, Launch, gpcs_for};
use crate::state::{
    CURRENT, Function, ILLEGAL_ADDRESS, INVALID_CLUSTER_SIZE, INVALID_CONTEXT, INVALID_HANDLE, INVALID_VALUE,
    Object, Outcome, PAGE, PRIMARY, Place, State, current, ready, serve,
};

macro_rules! export {
    ($($name:ident($state:pat $(, $argument:tt: $type:ty)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            serve(stringify!($name), |$state| {
                #[allow(unused_unsafe, reason = "not every function takes a pointer")]
                unsafe { $body };
                Ok(())
            })
        }
    )*};
}

/// `CUdevResource`. The stub keeps the SMs' positions in the bytes that are the driver's own.
#[derive(Clone, Copy)]
#[repr(C)]
struct Resource {
    kind: u32,
    first: u32,
    fine: u32,
    /// Whether a split made it, so that it cannot be split again.
    split: u32,
    private: [u32; 20],
    sms: u32,
    rest: [u32; 11],
}

impl Resource {
    fn whole(first: u32, sms: u32) -> Self {
        Self { kind: u32::from(sms > 0), first, fine: 0, split: 0, private: [0; 20], sms, rest: [0; 11] }
    }

    fn part(&self, offset: u32, sms: u32, fine: u32) -> Self {
        Self { fine, split: 1, ..Self::whole(self.first + offset, sms) }
    }
}

fn version() -> i32 {
    std::env::var("STUB_VERSION").map_or(13000, |text| text.parse().unwrap())
}

/// `CUlaunchConfig`; each attribute is its number, padding and 64 bytes of value.
#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    stream: usize,
    attributes: *const [u32; 18],
    count: u32,
}

impl Config {
    unsafe fn launch(&self, function: Function) -> Launch {
        let attributes = unsafe { std::slice::from_raw_parts(self.attributes, self.count as usize) };
        let value = |id| attributes.iter().find(|attribute| attribute[0] == id).map(|attribute| attribute[2]);
        let (cluster, cooperative) = (value(4).unwrap_or(1), value(2) == Some(1));
        Launch {
            function,
            blocks: self.grid[0],
            threads: self.block[0],
            shared: self.shared,
            cluster,
            cooperative,
            stream: self.stream,
        }
    }
}

fn clusters_at_once(state: &mut State, launch: &Launch) -> Outcome<u32> {
    let place = state.stream(launch.stream)?.place.clone();
    if launch.cluster > place.largest_cluster || launch.cluster > 1 && state.card.architecture < 90 {
        return Ok(0);
    }
    let each = state.card.occupancy(launch.threads, launch.function.registers, launch.shared);
    Ok(gpcs_for(&state.card, &place, launch.cluster)
        .iter()
        .map(|sms| sms.len() as u32 * each / launch.cluster)
        .sum())
}

fn check(state: &mut State, launch: &Launch) -> Outcome {
    const COOPERATIVE_LAUNCH_TOO_LARGE: i32 = 720;
    if launch.blocks == 0 || !(1..=1024).contains(&launch.threads) {
        return Err(INVALID_VALUE);
    }
    match clusters_at_once(state, launch)? * launch.cluster {
        0 if launch.cluster == 1 => Err(INVALID_VALUE),
        room if room == 0 || !launch.blocks.is_multiple_of(launch.cluster) => Err(INVALID_CLUSTER_SIZE),
        room if launch.cooperative && launch.blocks > room => Err(COOPERATIVE_LAUNCH_TOO_LARGE),
        _ => Ok(()),
    }
}

/// The number that follows `label` in PTX.
fn number_after(ptx: &str, label: &str) -> Option<u32> {
    ptx.split_once(label)?.1.split(|next: char| !next.is_ascii_digit()).next()?.parse().ok()
}

fn report_leaks(state: &State) {
    let owned = state
        .objects
        .values()
        .filter(|object| !matches!(object, Object::Function(_) | Object::Description(_)));
    if std::env::var_os("STUB_LEAKS").is_some() {
        eprintln!("stub driver: {} leaks", owned.count() + state.allocations.len());
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetErrorName(code: i32, name: *mut *const c_char) -> i32 {
    let known = match code {
        2 => c"CUDA_ERROR_OUT_OF_MEMORY",
        100 => c"CUDA_ERROR_NO_DEVICE",
        ILLEGAL_ADDRESS => c"CUDA_ERROR_ILLEGAL_ADDRESS",
        _ => return INVALID_VALUE,
    };
    unsafe { *name = known.as_ptr() };
    0
}

export! {
    cuInit(_, _: u32) {}
    cuDriverGetVersion(_, found: *mut i32) { *found = version() }
    cuDeviceGet(_, device: *mut i32, ordinal: i32) { *device = ordinal }
    cuDeviceGetName(state, name: *mut u8, _: i32, _: i32) {
        name.copy_from(format!("{}\0", state.card.name).as_ptr(), state.card.name.len() + 1);
    }
    cuDeviceGetAttribute(state, value: *mut i32, attribute: i32, _: i32) {
        *value = state.card.attribute(attribute).ok_or(INVALID_VALUE)?;
    }
    cuDevicePrimaryCtxRetain(state, context: *mut usize, _: i32) {
        const DEVICE_UNAVAILABLE: i32 = 46;
        if std::env::var_os("STUB_EXCLUSIVE").is_some() && std::env::args_os().any(|word| word == "__cotenant-worker") {
            return Err(DEVICE_UNAVAILABLE);
        }
        state.retains += 1;
        *context = PRIMARY;
    }
    cuDevicePrimaryCtxRelease_v2(state, _: i32) {
        state.retains -= 1;
        report_leaks(state);
    }
    cuCtxSetCurrent(_, context: usize) { CURRENT.set(vec![context]) }
    cuCtxPushCurrent_v2(_, context: usize) { CURRENT.with_borrow_mut(|stack| stack.push(context)) }
    cuCtxPopCurrent_v2(_, context: *mut usize) { *context = CURRENT.with_borrow_mut(Vec::pop).ok_or(INVALID_VALUE)? }
    cuCtxGetStreamPriorityRange(_, lowest: *mut i32, highest: *mut i32) { (*lowest, *highest) = (0, -5) }

    cuMemGetInfo_v2(state, free: *mut u64, total: *mut u64) { (*free, *total) = (state.free_memory(), state.card.memory) }
    cuMemAlloc_v2(state, address: *mut u64, size: u64) { *address = state.allocate(size)? }
    cuMemFree_v2(state, address: u64) { state.allocations.remove(&address).ok_or(INVALID_VALUE)? }
    cuMemGetAllocationGranularity(_, page: *mut u64, _: usize, _: u32) { *page = PAGE }
    cuMemCreate(state, handle: *mut u64, size: u64, kind: *const [u32; 4], _: u64) {
        *handle = if size.is_multiple_of(PAGE) && *kind == [1, 0, 1, 0] { state.allocate(size) } else { Err(INVALID_VALUE) }?;
    }
    cuMemRelease(state, handle: u64) { state.allocations.remove(&handle).ok_or(INVALID_VALUE)? }
    cuMemHostAlloc(state, pointer: *mut *mut u64, size: usize, _: u32) {
        let mut words = vec![0; size.div_ceil(8)];
        *pointer = words.as_mut_ptr();
        state.objects.insert(*pointer as usize, Object::Host(words));
    }
    cuMemFreeHost(state, pointer: usize) { state.remove(pointer)? }
    cuMemsetD8Async(state, address: u64, byte: u8, size: u64, stream: usize) {
        let allocation = state.allocation(address, size)?;
        allocation.bytes = vec![byte; allocation.bytes.len()];
        allocation.patterned = 0;
        state.stream(stream)?.occupy(1000.0);
    }
    cuMemcpyDtoH_v2(state, host: *mut u8, address: u64, size: usize) { host.copy_from(state.bytes(address, size)?.as_ptr(), size) }
    cuMemcpyDtoHAsync_v2(state, host: *mut u8, address: u64, size: usize, stream: usize) {
        state.stream(stream)?.occupy(3000.0 + size as f64 / 10.0);
        host.copy_from(state.bytes(address, size)?.as_ptr(), size);
    }
    cuMemcpyHtoDAsync_v2(state, address: u64, host: *const u8, size: usize, stream: usize) {
        state.stream(stream)?.occupy(3000.0 + size as f64 / 10.0);
        host.copy_to(state.bytes(address, size)?.as_mut_ptr(), size);
    }

    cuModuleLoadData(state, module: *mut usize, ptx: *const c_char) {
        const INVALID_PTX: i32 = 218;
        let ptx = CStr::from_ptr(ptx).to_str().map_err(|_| INVALID_PTX)?;
        number_after(ptx, ".target sm_").filter(|&target| target as i32 <= state.card.architecture).ok_or(INVALID_PTX)?;
        *module = state.add(Object::Module(ptx.into()));
    }
    cuModuleUnload(state, module: usize) { state.remove(module)? }
    cuModuleGetFunction(state, function: *mut usize, module: usize, name: *const c_char) {
        const NOT_FOUND: i32 = 500;
        let Some(Object::Module(ptx)) = state.objects.get(&module) else { return Err(INVALID_HANDLE) };
        let name = CStr::from_ptr(name).to_string_lossy().into_owned();
        let (_, entry) = ptx.split_once(&format!(".entry {name}(")).ok_or(NOT_FOUND)?;
        let registers = number_after(entry, ".maxnreg ").unwrap_or(32);
        *function = state.add(Object::Function(Function { name, registers }));
    }
    cuFuncSetAttribute(state, function: usize, _: i32, _: i32) { state.function(function)? }
    cuFuncGetAttribute(state, value: *mut u32, _: i32, function: usize) { *value = state.function(function)?.registers }
    cuOccupancyMaxActiveBlocksPerMultiprocessor(state, count: *mut u32, function: usize, threads: u32, shared: usize) {
        *count = state.card.occupancy(threads, state.function(function)?.registers, shared as u32);
    }
    cuOccupancyMaxActiveClusters(state, count: *mut u32, function: usize, config: *const Config) {
        *count = clusters_at_once(state, &(*config).launch(state.function(function)?))?;
    }
    cuLaunchKernelEx(state, config: *const Config, function: usize, parameters: *mut *mut c_void, _: usize) {
        let launch = (*config).launch(state.function(function)?);
        check(state, &launch)?;
        kernels::run(state, &launch, parameters)?;
    }

    cuStreamCreateWithPriority(state, stream: *mut usize, _: u32, _: i32) {
        let context = current().unwrap();
        *stream = state.add_stream(context, context)?;
    }
    cuStreamDestroy_v2(state, stream: usize) { state.remove(stream)? }
    cuStreamQuery(state, stream: usize) { ready(state.stream(stream)?.busy_until)? }
    cuEventCreate(state, event: *mut usize, _: u32) {
        *event = state.add(Object::Event { context: current().unwrap(), reached: Instant::now() });
    }
    cuEventDestroy_v2(state, event: usize) { state.remove(event)? }
    cuEventRecord(state, event: usize, stream: usize) {
        let (own, busy_until) = state.stream(stream).map(|stream| (stream.context, stream.busy_until))?;
        match state.objects.get_mut(&event) {
            Some(Object::Event { context, reached }) if *context == own => *reached = busy_until,
            _ => return Err(INVALID_HANDLE),
        }
    }
    cuEventQuery(state, event: usize) {
        let Some(Object::Event { reached, .. }) = state.objects.get(&event) else { return Err(INVALID_HANDLE) };
        ready(*reached)?;
    }

    cuDeviceGetDevResource(state, _: i32, resource: *mut Resource, _: u32) { *resource = Resource::whole(0, state.card.sms()) }
    cuGreenCtxGetDevResource(state, context: usize, resource: *mut Resource, _: u32) {
        let Some(Object::Green(place)) = state.objects.get(&context) else { return Err(INVALID_CONTEXT) };
        let first = state.card.split_order().iter().position(|&sm| sm == place.sms[0]).unwrap();
        *resource = Resource::whole(first as u32, place.sms.len() as u32);
    }
    cuDevSmResourceSplitByCount(state, groups: *mut Resource, count: *mut u32, whole: *const Resource, remainder: *mut Resource, fine: u32, least: u32) {
        let (whole, size) = (&*whole, state.card.group_size(least, fine == 1));
        if whole.split == 1 || least > whole.sms || fine != 0 && version() < 12050 {
            return Err(INVALID_VALUE);
        }
        let most = std::env::var("STUB_GROUPS").map_or(u32::MAX, |text| text.parse().unwrap());
        *count = (*count).min(whole.sms / size).min(most);
        (0..*count).for_each(|group| *groups.add(group as usize) = whole.part(group * size, size, fine));
        *remainder = whole.part(*count * size, whole.sms - *count * size, fine);
    }
    cuDevResourceGenerateDesc(state, description: *mut usize, parts: *const Resource, count: u32) {
        let (parts, order) = (std::slice::from_raw_parts(parts, count as usize), state.card.split_order());
        parts.first().filter(|_| parts.iter().all(|part| part.kind == 1)).ok_or(INVALID_VALUE)?;
        if count > 1 && version() < 12050 {
            return Err(INVALID_VALUE);
        }
        let sms = parts.iter().flat_map(|part| &order[part.first as usize..][..part.sms as usize]).copied().collect();
        *description = state.add(Object::Description(Place { sms, largest_cluster: if parts[0].fine == 1 { 2 } else { 8 } }));
    }
    cuGreenCtxCreate(state, context: *mut usize, description: usize, _: i32, _: u32) {
        let Some(Object::Description(place)) = state.objects.remove(&description) else { return Err(INVALID_HANDLE) };
        *context = state.add(Object::Green(place));
    }
    cuGreenCtxDestroy(state, context: usize) { state.remove(context)? }
    cuGreenCtxStreamCreate(state, stream: *mut usize, context: usize, _: u32, _: i32) { *stream = state.add_stream(context, PRIMARY)? }
    cuCtxFromGreenCtx(_, context: *mut usize, green: usize) { *context = green }
}
