//! The copies and memsets that only a recording looks into. Like the calls in `uses`, they wait until all memory is
//! on the card. The commonest have their hooks in `hooks`.
#![allow(clippy::undocumented_unsafe_blocks, reason = "each pointer is one that the driver reads too")]

use std::ffi::c_void;

use crate::abi::{Code, Handle};
use crate::family::{Family, families, family, on_success};
use crate::instance::{self, first};
use crate::launch::Transfer::{self, Fill, ToCard, ToHost, Within};
use crate::slots::Entry;
use crate::{calls, cards, driver};

/// A `CUpointer_attribute`, and the `CUmemorytype`s that it gives.
const MEMORY_TYPE: i32 = 2;
const HOST: u32 = 1;
const UNIFIED: u32 = 4;
const BATCHED: &str = "batched copies";

/// What a call does, as far as its arguments tell.
#[derive(Debug, PartialEq)]
enum Effect {
    /// So many bytes, in order on a stream.
    Queued(Transfer, usize, Handle),
    /// The same on the default stream, and the call waits for it.
    Blocking(Transfer, usize),
    /// So many of something that a recording has no event for, with at least so many bytes.
    LeftOut(&'static str, usize, usize),
    /// Nothing on the card.
    None,
}

use Effect::{Blocking, LeftOut, Queued};

#[inline(never)]
fn transfer(
    entry: Entry,
    call: &dyn Fn() -> Code,
    words: [usize; 6],
    effect: fn([usize; 6]) -> Effect,
) -> Code {
    let gate = first().gate;
    if !gate.records {
        return cards::touch_or_retry(|| instance::gate().may_block(call));
    }
    let explicit = |stream| driver::explicit(stream, entry.per_thread);
    cards::touch_or_retry(|| match effect(words) {
        Queued(what, bytes, stream) => gate.copy(explicit(stream), what, bytes as u64, call),
        Blocking(what, bytes) => gate.blocking_copy(explicit(0), what, bytes as u64, call),
        LeftOut(what, count, bytes) => on_success(call(), || {
            gate.lock().events.recorder.iter_mut().for_each(|it| it.leave_out(what, count, bytes));
        }),
        Effect::None => call(),
    })
}

/// The driver does not know pageable memory, and refuses the question.
fn is_on_host(address: usize) -> bool {
    let mut kind = HOST;
    calls::look_up();
    calls::cuPointerGetAttribute(&mut kind, MEMORY_TYPE, address) != 0 || kind == HOST
}

/// A call with no `stream` waits, unless it stays within the card.
fn copy(to_host: bool, from_host: bool, bytes: usize, stream: Option<Handle>) -> Effect {
    let what = match (to_host, from_host) {
        (true, true) => return Effect::None,
        (true, false) => ToHost,
        (false, true) => ToCard,
        (false, false) => return Queued(Within, bytes, stream.unwrap_or(0)),
    };
    stream.map_or(Blocking(what, bytes), |stream| Queued(what, bytes, stream))
}

fn by_address(to: usize, from: usize, bytes: usize, stream: Option<Handle>) -> Effect {
    copy(is_on_host(to), is_on_host(from), bytes, stream)
}

/// To another card, it keeps a copy engine as one to the host does.
fn peer([_, to_context, _, from_context, bytes, _]: [usize; 6], stream: Handle) -> Effect {
    Queued(if to_context == from_context { Within } else { ToHost }, bytes, stream)
}

/// Where a structure has its source's type, its destination's, and its sides, in words.
struct Layout(usize, usize, std::ops::Range<usize>);

/// A `CUDA_MEMCPY2D`.
const FLAT: Layout = Layout(2, 9, 14..16);
/// A `CUDA_MEMCPY3D` or `CUDA_MEMCPY3D_PEER`.
const SOLID: Layout = Layout(4, 15, 22..25);

fn shaped(structure: usize, Layout(from, to, sides): Layout, stream: Option<Handle>) -> Effect {
    if structure == 0 {
        return Effect::None;
    }
    let word = |index| unsafe { (structure as *const usize).add(index) };
    // A unified address stands two words after its type.
    let on_host = |side| match unsafe { *word(side).cast::<u32>() } {
        UNIFIED => is_on_host(unsafe { *word(side + 2) }),
        kind => kind == HOST,
    };
    copy(on_host(to), on_host(from), product(sides.map(|side| unsafe { *word(side) })), stream)
}

fn product(sides: impl IntoIterator<Item = usize>) -> usize {
    sides.into_iter().fold(1, usize::saturating_mul)
}

/// The versions of a batched call take their stream in different places, and a hook cannot tell which it stands for.
fn batch(sizes: usize, count: usize) -> Effect {
    let sizes =
        if sizes == 0 { &[] } else { unsafe { std::slice::from_raw_parts(sizes as *const usize, count) } };
    LeftOut(BATCHED, count, sizes.iter().copied().fold(0, usize::saturating_add))
}

families! {
    transfer;
    cuMemcpy: cuMemcpy cuMemcpy_ptds, [to, from, bytes, ..] => by_address(to, from, bytes, None);
    cuMemcpyAsync: cuMemcpyAsync cuMemcpyAsync_ptsz, [to, from, bytes, on, ..] => by_address(to, from, bytes, Some(on));
    cuMemcpyWithAttributesAsync: cuMemcpyWithAttributesAsync cuMemcpyWithAttributesAsync_ptsz,
        [to, from, bytes, _, on, _] => by_address(to, from, bytes, Some(on));
    cuMemcpyPeer: cuMemcpyPeer cuMemcpyPeer_ptds, words => peer(words, 0);
    cuMemcpyPeerAsync: cuMemcpyPeerAsync cuMemcpyPeerAsync_ptsz, words => peer(words, words[5]);
    cuMemcpyDtoD: cuMemcpyDtoD_v2 cuMemcpyDtoD_v2_ptds, [_, _, bytes, ..] => Queued(Within, bytes, 0);
    cuMemcpyDtoA: cuMemcpyDtoA_v2 cuMemcpyDtoA_v2_ptds, [.., bytes, _, _] => Queued(Within, bytes, 0);
    cuMemcpyAtoD: cuMemcpyAtoD_v2 cuMemcpyAtoD_v2_ptds, [.., bytes, _, _] => Queued(Within, bytes, 0);
    cuMemcpyAtoA: cuMemcpyAtoA_v2 cuMemcpyAtoA_v2_ptds, [.., bytes, _] => Queued(Within, bytes, 0);
    cuMemcpyHtoA: cuMemcpyHtoA_v2 cuMemcpyHtoA_v2_ptds, [.., bytes, _, _] => Blocking(ToCard, bytes);
    cuMemcpyAtoH: cuMemcpyAtoH_v2 cuMemcpyAtoH_v2_ptds, [.., bytes, _, _] => Blocking(ToHost, bytes);
    cuMemcpyHtoAAsync: cuMemcpyHtoAAsync_v2 cuMemcpyHtoAAsync_v2_ptsz, [.., bytes, on, _] => Queued(ToCard, bytes, on);
    cuMemcpyAtoHAsync: cuMemcpyAtoHAsync_v2 cuMemcpyAtoHAsync_v2_ptsz, [.., bytes, on, _] => Queued(ToHost, bytes, on);
    cuMemcpy2D: cuMemcpy2D_v2 cuMemcpy2D_v2_ptds, [it, ..] => shaped(it, FLAT, None);
    cuMemcpy2DUnaligned: cuMemcpy2DUnaligned_v2 cuMemcpy2DUnaligned_v2_ptds, [it, ..] => shaped(it, FLAT, None);
    cuMemcpy2DAsync: cuMemcpy2DAsync_v2 cuMemcpy2DAsync_v2_ptsz, [it, on, ..] => shaped(it, FLAT, Some(on));
    cuMemcpy3D: cuMemcpy3D_v2 cuMemcpy3D_v2_ptds, [it, ..] => shaped(it, SOLID, None);
    cuMemcpy3DAsync: cuMemcpy3DAsync_v2 cuMemcpy3DAsync_v2_ptsz, [it, on, ..] => shaped(it, SOLID, Some(on));
    cuMemcpy3DPeer: cuMemcpy3DPeer cuMemcpy3DPeer_ptds, [it, ..] => shaped(it, SOLID, None);
    cuMemcpy3DPeerAsync: cuMemcpy3DPeerAsync cuMemcpy3DPeerAsync_ptsz, [it, on, ..] => shaped(it, SOLID, Some(on));

    cuMemsetD8: cuMemsetD8_v2 cuMemsetD8_v2_ptds, [_, _, count, ..] => Queued(Fill, count, 0);
    cuMemsetD16: cuMemsetD16_v2 cuMemsetD16_v2_ptds, [_, _, count, ..] => Queued(Fill, product([2, count]), 0);
    cuMemsetD32: cuMemsetD32_v2 cuMemsetD32_v2_ptds, [_, _, count, ..] => Queued(Fill, product([4, count]), 0);
    cuMemsetD16Async: cuMemsetD16Async cuMemsetD16Async_ptsz, [_, _, count, on, ..] => Queued(Fill, product([2, count]), on);
    cuMemsetD32Async: cuMemsetD32Async cuMemsetD32Async_ptsz, [_, _, count, on, ..] => Queued(Fill, product([4, count]), on);
    cuMemsetD2D8: cuMemsetD2D8_v2 cuMemsetD2D8_v2_ptds, [.., x, y, _] => Queued(Fill, product([x, y]), 0);
    cuMemsetD2D16: cuMemsetD2D16_v2 cuMemsetD2D16_v2_ptds, [.., x, y, _] => Queued(Fill, product([2, x, y]), 0);
    cuMemsetD2D32: cuMemsetD2D32_v2 cuMemsetD2D32_v2_ptds, [.., x, y, _] => Queued(Fill, product([4, x, y]), 0);
    cuMemsetD2D8Async: cuMemsetD2D8Async cuMemsetD2D8Async_ptsz, [.., x, y, on] => Queued(Fill, product([x, y]), on);
    cuMemsetD2D16Async: cuMemsetD2D16Async cuMemsetD2D16Async_ptsz, [.., x, y, on] => Queued(Fill, product([2, x, y]), on);
    cuMemsetD2D32Async: cuMemsetD2D32Async cuMemsetD2D32Async_ptsz, [.., x, y, on] => Queued(Fill, product([4, x, y]), on);

    cuMemcpyBatchAsync: cuMemcpyBatchAsync cuMemcpyBatchAsync_ptsz cuMemcpyBatchAsync_v2 cuMemcpyBatchAsync_v2_ptsz,
        [_, _, sizes, count, ..] => batch(sizes, count);
    cuMemcpy3DBatchAsync: cuMemcpy3DBatchAsync cuMemcpy3DBatchAsync_ptsz cuMemcpy3DBatchAsync_v2 cuMemcpy3DBatchAsync_v2_ptsz,
        [count, ..] => LeftOut(BATCHED, count, 0);
    cuMemcpy3DWithAttributesAsync: cuMemcpy3DWithAttributesAsync cuMemcpy3DWithAttributesAsync_ptsz, _ => LeftOut(BATCHED, 1, 0);
    cuMemBatchDecompressAsync: cuMemBatchDecompressAsync cuMemBatchDecompressAsync_ptsz,
        [_, count, ..] => LeftOut("decompressions", count, 0);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shaped_copy_has_the_direction_of_its_types_and_the_bytes_of_its_sides() {
        const DEVICE: usize = 2;
        const ARRAY: usize = 3;
        let flat = |from, to, stream| {
            let structure = [7, 7, from, 7, 7, 7, 7, 7, 7, to, 7, 7, 7, 7, 640, 480];
            shaped(structure.as_ptr() as usize, FLAT, stream)
        };
        assert_eq!(flat(1, DEVICE, Some(9)), Queued(ToCard, 640 * 480, 9));
        assert_eq!(flat(ARRAY, 1, None), Blocking(ToHost, 640 * 480));
        assert_eq!(flat(DEVICE, ARRAY, None), Queued(Within, 640 * 480, 0));
        assert_eq!([flat(1, 1, None), shaped(0, FLAT, None)], [Effect::None, Effect::None]);

        let side = |kind| [7, 7, 7, 7, kind, 7, 7, 7, 7, 7, 7];
        let solid = [&side(DEVICE)[..], &side(1), &[2, 3, 5]].concat();
        assert_eq!(shaped(solid.as_ptr() as usize, SOLID, Some(0)), Queued(ToHost, 30, 0));
    }
}
