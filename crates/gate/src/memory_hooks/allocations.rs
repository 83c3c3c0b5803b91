//! The calls that take memory, give it back, or say how much there is.
#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each pointer is one that the driver reads or writes too"
)]

use std::ffi::c_void;

use crate::abi::{Access, ArrayShape, Code, Handle, Location, OUT_OF_MEMORY, Properties, SUCCESS};
use crate::cards::{self, memories};
use crate::family::{Family, deliver, family, on_success, redirected};
use crate::instance::{self, memory};
use crate::memory::{Memory, footprint};
use crate::slots::Entry;
use crate::{driver, markers};

pub static FAMILIES: &[&Family] = &[
    &allocate::FAMILY,
    &pitched::FAMILY,
    &managed::FAMILY,
    &variable::FAMILY,
    &in_order::FAMILY,
    &from_pool::FAMILY,
    &flat_array::FAMILY,
    &array::FAMILY,
    &mipmapped::FAMILY,
    &free::FAMILY,
    &create::FAMILY,
    &release::FAMILY,
    &map::FAMILY,
    &grant::FAMILY,
    &unmap::FAMILY,
    &retain::FAMILY,
    &properties::FAMILY,
    &range::FAMILY,
    &free_and_total::FAMILY,
    &total::FAMILY,
    &nvml::FAMILY,
];

/// Counts an allocation of the driver's own, which `call` leaves in `made`.
fn fixed(made: *mut u64, bytes: u64, call: impl Fn() -> Code) -> Code {
    memory().allocate_fixed(footprint(bytes), call, || unsafe { *made })
}

/// Writes the results that the program has given a place for.
unsafe fn fill(places: [*mut u64; 2], values: [u64; 2]) -> Code {
    places
        .into_iter()
        .zip(values)
        .filter(|(place, _)| !place.is_null())
        .for_each(|(place, it)| unsafe { *place = it });
    SUCCESS
}

/// From `pool`, or the device's own. In a capture, it is only a node of the graph.
fn ordered(
    made: *mut u64,
    bytes: u64,
    pool: Option<Handle>,
    stream: Handle,
    call: impl Fn() -> Code,
) -> Code {
    if driver::is_capturing(stream) {
        return call();
    }
    match fixed(made, bytes, &call) {
        OUT_OF_MEMORY if memory().trim_pool(pool, stream) => fixed(made, bytes, call),
        code => code,
    }
}

family!(allocate, ["cuMemAlloc"], [cuMemAlloc_v2], (made: *mut u64, bytes: u64), |_, call| {
    match (!made.is_null()).then(|| memory().allocate_movable(bytes)).flatten() {
        Some(outcome) => unsafe { deliver(outcome, made) },
        None => fixed(made, bytes, call),
    }
});

family!(
    pitched,
    ["cuMemAllocPitch"],
    [cuMemAllocPitch_v2],
    (made: *mut u64, pitch: usize, width: u64, height: u64, element: u32),
    |_, call| fixed(made, width.div_ceil(512).saturating_mul(512).saturating_mul(height), call)
);

// It may be larger than the card, so only a reservation limits it.
family!(managed, ["cuMemAllocManaged"], [cuMemAllocManaged], (made: *mut u64, bytes: u64, flags: u32), |_, call| {
    markers::MANAGED.set_before(|| if memory().is_capped() { fixed(made, bytes, call) } else { call() })
});

// Code that is compiled at run time has its `__managed__` variables in no file that the daemon could read.
family!(variable, ["cuLibraryGetManaged"], [cuLibraryGetManaged], (a: usize, b: usize, c: usize, d: usize), |_, call| {
    markers::MANAGED.set_before(call)
});

family!(
    in_order,
    ["cuMemAllocAsync"],
    [cuMemAllocAsync, cuMemAllocAsync_ptsz],
    (made: *mut u64, bytes: u64, stream: Handle),
    |entry, call| ordered(made, bytes, None, driver::explicit(stream, entry.per_thread), call)
);

family!(
    from_pool,
    ["cuMemAllocFromPoolAsync"],
    [cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync_ptsz],
    (made: *mut u64, bytes: u64, pool: Handle, stream: Handle),
    |entry, call| ordered(made, bytes, Some(pool), driver::explicit(stream, entry.per_thread), call)
);

family!(flat_array, ["cuArrayCreate"], [cuArrayCreate_v2], (made: *mut u64, shape: *const ArrayShape<2>), |_, call| {
    fixed(made, unsafe { shape.as_ref() }.map_or(0, ArrayShape::bytes), call)
});

family!(array, ["cuArray3DCreate"], [cuArray3DCreate_v2], (made: *mut u64, shape: *const ArrayShape<3>), |_, call| {
    fixed(made, unsafe { shape.as_ref() }.map_or(0, ArrayShape::bytes), call)
});

family!(
    mipmapped,
    ["cuMipmappedArrayCreate"],
    [cuMipmappedArrayCreate],
    (made: *mut u64, shape: *const ArrayShape<3>, levels: u32),
    |_, call| fixed(made, unsafe { shape.as_ref() }.map_or(0, ArrayShape::bytes).div_ceil(3).saturating_mul(4), call)
);

family!(
    free,
    ["cuMemFree", "cuMemFreeAsync", "cuArrayDestroy", "cuMipmappedArrayDestroy"],
    [cuMemFree_v2, cuMemFreeAsync, cuMemFreeAsync_ptsz, cuArrayDestroy, cuMipmappedArrayDestroy],
    (key: u64, stream: Handle),
    |_, call| cards::free(key, call)
);

family!(
    create,
    ["cuMemCreate"],
    [cuMemCreate],
    (made: *mut Handle, size: u64, properties: *const Properties, flags: u64),
    |_, call| match unsafe { properties.as_ref() } {
        Some(&properties) if properties.location == Location::device(properties.location.id) => unsafe {
            deliver(instance::reach(properties.location.id).memory.create(size, properties, call, || *made), made)
        },
        _ => call(),
    }
);

family!(release, ["cuMemRelease"], [cuMemRelease], (name: Handle), |_, call| {
    memories().find_map(|it| it.release(name)).unwrap_or_else(call)
});

family!(map, ["cuMemMap"], [cuMemMap], (address: u64, size: u64, offset: usize, name: Handle, flags: usize), |entry, _call| {
    cards::touch(|| {
        let words = [address as usize, size as usize, offset, cards::handle(name, offset > 0), flags, 0, 0];
        on_success(unsafe { redirected(entry, words) }, || memories().for_each(|it| it.mapped(name, address, size)))
    })
});

family!(
    grant,
    ["cuMemSetAccess"],
    [cuMemSetAccess],
    (address: u64, size: u64, access: *const Access, count: usize),
    |_, call| cards::touch_or_retry(|| {
        let note = |it: &Memory| it.granted(address, size, unsafe { std::slice::from_raw_parts(access, count) });
        on_success(call(), || memories().for_each(note))
    })
);

family!(unmap, ["cuMemUnmap"], [cuMemUnmap], (address: u64, size: u64), |_, call| cards::unmap(address, size, &call));

family!(retain, ["cuMemRetainAllocationHandle"], [cuMemRetainAllocationHandle], (found: *mut Handle, address: u64), |_, call| {
    memories().find_map(|it| it.retain(address)).map_or_else(call, |outcome| unsafe { deliver(outcome, found) })
});

family!(
    properties,
    ["cuMemGetAllocationPropertiesFromHandle"],
    [cuMemGetAllocationPropertiesFromHandle],
    (found: usize, name: Handle),
    |entry, _call| cards::touch(|| unsafe { redirected(entry, [found, cards::handle(name, false), 0, 0, 0, 0, 0]) })
);

family!(range, ["cuMemGetAddressRange"], [cuMemGetAddressRange_v2], (start: *mut u64, size: *mut u64, address: u64), |_, call| {
    memories().find_map(|it| it.range(address)).map_or_else(|| cards::touch(call), |found| unsafe { fill([start, size], found.into()) })
});

family!(free_and_total, ["cuMemGetInfo"], [cuMemGetInfo_v2], (free: *mut u64, total: *mut u64), |_, call| {
    on_success(call(), || {
        let seen = memory().view(None, unsafe { total.as_ref() }.map_or(u64::MAX, |&it| it));
        seen.into_iter().for_each(|seen| _ = unsafe { fill([free, total], seen.into()) });
    })
});

family!(total, ["cuDeviceTotalMem"], [cuDeviceTotalMem_v2], (total: *mut u64, device: i32), |_, call| {
    on_success(call(), || unsafe { *total = instance::of_device(device).memory.view(Some(device), *total).map_or(*total, |seen| seen.1) })
});

// The first version gives the total, the free and the used. The second begins with its own number, and puts what is
// reserved after the total.
family!(
    nvml,
    ["nvmlDeviceGetMemoryInfo"],
    [nvmlDeviceGetMemoryInfo, nvmlDeviceGetMemoryInfo_v2],
    (device: Handle, figures: *mut u64),
    |entry, call| on_success(call(), || unsafe {
        let is_second = Some(entry.address) == crate::loader::next(c"nvmlDeviceGetMemoryInfo_v2");
        match memories().find_map(|it| it.view_in_nvml(device, *figures.add(is_second.into()))) {
            Some((free, total)) if is_second => figures.add(1).cast::<[u64; 4]>().write([total, 0, free, total - free]),
            Some((free, total)) => figures.cast::<[u64; 3]>().write([total, free, total - free]),
            None => {}
        }
    })
);
