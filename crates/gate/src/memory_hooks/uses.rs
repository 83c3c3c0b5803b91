//! The other calls that use the card's memory or look at it, and so wait until all of it is there. Those that give
//! the card work which is timed have their hooks in `hooks`.

use std::ffi::c_void;

use crate::abi::Code;
use crate::cards;
use crate::family::{Family, family};
use crate::slots::Entry;

/// None takes more than ten words. The spare ones are only read from the caller's stack and passed on.
macro_rules! uses {
    ($($name:ident: $($export:ident)*;)*) => {
        pub static FAMILIES: &[&Family] = &[$(&$name::FAMILY),*];

        $(family!(
            $name,
            [stringify!($name)],
            [$($export),*],
            (a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize),
            |_, call| using(&call)
        );)*
    };
}

#[inline(never)]
fn using(call: &dyn Fn() -> Code) -> Code {
    cards::touch_or_retry(call)
}

uses! {
    cuMemcpy: cuMemcpy cuMemcpy_ptds;
    cuMemcpyAsync: cuMemcpyAsync cuMemcpyAsync_ptsz;
    cuMemcpyPeer: cuMemcpyPeer cuMemcpyPeer_ptds;
    cuMemcpyPeerAsync: cuMemcpyPeerAsync cuMemcpyPeerAsync_ptsz;
    cuMemcpyDtoD: cuMemcpyDtoD_v2 cuMemcpyDtoD_v2_ptds;
    cuMemcpyDtoA: cuMemcpyDtoA_v2 cuMemcpyDtoA_v2_ptds;
    cuMemcpyAtoD: cuMemcpyAtoD_v2 cuMemcpyAtoD_v2_ptds;
    cuMemcpy2D: cuMemcpy2D_v2 cuMemcpy2D_v2_ptds;
    cuMemcpy2DUnaligned: cuMemcpy2DUnaligned_v2 cuMemcpy2DUnaligned_v2_ptds;
    cuMemcpy3D: cuMemcpy3D_v2 cuMemcpy3D_v2_ptds;
    cuMemcpy2DAsync: cuMemcpy2DAsync_v2 cuMemcpy2DAsync_v2_ptsz;
    cuMemcpy3DAsync: cuMemcpy3DAsync_v2 cuMemcpy3DAsync_v2_ptsz;
    cuMemcpy3DPeer: cuMemcpy3DPeer cuMemcpy3DPeer_ptds;
    cuMemcpy3DPeerAsync: cuMemcpy3DPeerAsync cuMemcpy3DPeerAsync_ptsz;
    cuMemcpyBatchAsync: cuMemcpyBatchAsync cuMemcpyBatchAsync_ptsz cuMemcpyBatchAsync_v2 cuMemcpyBatchAsync_v2_ptsz;
    cuMemcpy3DBatchAsync: cuMemcpy3DBatchAsync cuMemcpy3DBatchAsync_ptsz cuMemcpy3DBatchAsync_v2 cuMemcpy3DBatchAsync_v2_ptsz;
    cuStreamWaitValue32: cuStreamWaitValue32 cuStreamWaitValue32_ptsz cuStreamWaitValue32_v2 cuStreamWaitValue32_v2_ptsz;
    cuStreamWaitValue64: cuStreamWaitValue64 cuStreamWaitValue64_ptsz cuStreamWaitValue64_v2 cuStreamWaitValue64_v2_ptsz;
    cuStreamWriteValue32: cuStreamWriteValue32 cuStreamWriteValue32_ptsz cuStreamWriteValue32_v2 cuStreamWriteValue32_v2_ptsz;
    cuStreamWriteValue64: cuStreamWriteValue64 cuStreamWriteValue64_ptsz cuStreamWriteValue64_v2 cuStreamWriteValue64_v2_ptsz;
    cuStreamBatchMemOp: cuStreamBatchMemOp cuStreamBatchMemOp_ptsz cuStreamBatchMemOp_v2 cuStreamBatchMemOp_v2_ptsz;
    cuMemsetD8: cuMemsetD8_v2 cuMemsetD8_v2_ptds;
    cuMemsetD16: cuMemsetD16_v2 cuMemsetD16_v2_ptds;
    cuMemsetD16Async: cuMemsetD16Async cuMemsetD16Async_ptsz;
    cuMemsetD32: cuMemsetD32_v2 cuMemsetD32_v2_ptds;
    cuMemsetD32Async: cuMemsetD32Async cuMemsetD32Async_ptsz;
    cuMemsetD2D8: cuMemsetD2D8_v2 cuMemsetD2D8_v2_ptds;
    cuMemsetD2D8Async: cuMemsetD2D8Async cuMemsetD2D8Async_ptsz;
    cuMemsetD2D16: cuMemsetD2D16_v2 cuMemsetD2D16_v2_ptds;
    cuMemsetD2D16Async: cuMemsetD2D16Async cuMemsetD2D16Async_ptsz;
    cuMemsetD2D32: cuMemsetD2D32_v2 cuMemsetD2D32_v2_ptds;
    cuMemsetD2D32Async: cuMemsetD2D32Async cuMemsetD2D32Async_ptsz;
    cuMemcpyWithAttributesAsync: cuMemcpyWithAttributesAsync cuMemcpyWithAttributesAsync_ptsz;
    cuMemcpy3DWithAttributesAsync: cuMemcpy3DWithAttributesAsync cuMemcpy3DWithAttributesAsync_ptsz;
    cuMemBatchDecompressAsync: cuMemBatchDecompressAsync cuMemBatchDecompressAsync_ptsz;
    cuGraphUpload: cuGraphUpload cuGraphUpload_ptsz;
    cuLaunch: cuLaunch;
    cuLaunchGrid: cuLaunchGrid;
    cuLaunchGridAsync: cuLaunchGridAsync;
    cuLaunchCooperativeKernelMultiDevice: cuLaunchCooperativeKernelMultiDevice;
    cuPointerGetAttribute: cuPointerGetAttribute;
    cuPointerGetAttributes: cuPointerGetAttributes;
    cuMemGetAccess: cuMemGetAccess;
    cuTexObjectCreate: cuTexObjectCreate;
    cuGraphAddMemcpyNode: cuGraphAddMemcpyNode;
    cuGraphAddMemsetNode: cuGraphAddMemsetNode;
    cuGraphMemcpyNodeSetParams: cuGraphMemcpyNodeSetParams;
    cuGraphMemsetNodeSetParams: cuGraphMemsetNodeSetParams;
    cuGraphAddBatchMemOpNode: cuGraphAddBatchMemOpNode;
    cuGraphNodeSetParams: cuGraphNodeSetParams;
    cuGraphExecChildGraphNodeSetParams: cuGraphExecChildGraphNodeSetParams;
    cuModuleLoad: cuModuleLoad;
    cuModuleLoadData: cuModuleLoadData;
    cuModuleLoadDataEx: cuModuleLoadDataEx;
    cuModuleLoadFatBinary: cuModuleLoadFatBinary;
    cuGraphAddNode: cuGraphAddNode cuGraphAddNode_v2;
}
