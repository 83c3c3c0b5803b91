//! Green contexts.

use crate::card::version;
use crate::devices::PRIMARY;
use crate::state::{INVALID_CONTEXT, INVALID_HANDLE, INVALID_VALUE, Object, Place};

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

export! {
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
