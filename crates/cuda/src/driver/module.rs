//! Loaded kernels, and the shapes that they are launched in.

use std::ffi::{CStr, c_int};
use std::sync::Arc;

use cotenant_core::Bytes;
use cudarc::driver::sys::{
    CUfunction_attribute as Attribute, CUlaunchAttribute, CUlaunchAttributeID as AttributeId, CUlaunchConfig,
};
use serde::{Deserialize, Serialize};

use super::checked::call;
use super::raw::Handle;
use super::{Device, DriverError};

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Geometry {
    pub blocks: u32,
    pub threads: u32,
    pub shared_memory: Bytes,
    pub cluster: u32,
    pub cooperative: bool,
}

impl Geometry {
    pub const fn plain(blocks: u32, threads: u32) -> Self {
        Self { blocks, threads, shared_memory: Bytes::ZERO, cluster: 1, cooperative: false }
    }

    /// Lends the driver's form of the shape, which points at attributes on the stack.
    pub(super) fn with_config<T>(&self, stream: Handle, lend: impl FnOnce(&CUlaunchConfig) -> T) -> T {
        // SAFETY: all zeros is the attribute that the driver ignores.
        let mut attributes: [CUlaunchAttribute; 2] = unsafe { std::mem::zeroed() };
        let mut count = 0;
        if self.cluster > 1 {
            attributes[0].id = AttributeId::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
            attributes[0].value.clusterDim.x = self.cluster;
            attributes[0].value.clusterDim.y = 1;
            attributes[0].value.clusterDim.z = 1;
            count += 1;
        }
        if self.cooperative {
            attributes[count].id = AttributeId::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
            attributes[count].value.cooperative = 1;
            count += 1;
        }
        lend(&CUlaunchConfig {
            gridDimX: self.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: u32::try_from(self.shared_memory.0).unwrap_or(u32::MAX),
            hStream: stream.as_pointer(),
            attrs: attributes.as_mut_ptr(),
            numAttrs: count as u32,
        })
    }
}

/// A kernel, with the module that holds it. It may use all the shared memory and the largest clusters.
pub struct Function {
    pub(super) device: Arc<Device>,
    module: Handle,
    pub(super) handle: Handle,
}

impl Function {
    /// Has the driver compile `ptx`, or take it from its cache.
    pub fn load(device: &Arc<Device>, ptx: &CStr, name: &CStr) -> Result<Self, DriverError> {
        let (api, mut module) = (device.enter()?, Handle::default());
        // SAFETY: the text ends in a NUL, and the pointer is to a local.
        unsafe { call!(api, cuModuleLoadData(&mut module, ptx.as_ptr().cast()))? };
        let mut function = Self { device: device.clone(), module, handle: Handle::default() };
        // SAFETY: the module is loaded, and the name ends in a NUL.
        unsafe { call!(api, cuModuleGetFunction(&mut function.handle, module, name.as_ptr()))? };
        let set = |attribute: Attribute, value: c_int| {
            // SAFETY: the function is loaded.
            unsafe { call!(api, cuFuncSetAttribute(function.handle, attribute as c_int, value)) }
        };
        let most = device.limits.shared_memory_per_block.0 as c_int;
        set(Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most)?;
        if device.limits.clusters {
            // A card that refuses this still runs portable clusters, and the survey finds its largest.
            set(Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1).ok();
        }
        Ok(function)
    }

    /// The registers that each thread occupies.
    pub fn registers(&self) -> Result<u32, DriverError> {
        let (mut count, attribute) = (0, Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS as c_int);
        // SAFETY: the function is loaded, and the pointer is to a local.
        unsafe { call!(self.device.enter()?, cuFuncGetAttribute(&mut count, attribute, self.handle))? };
        Ok(count.unsigned_abs())
    }

    /// How many such blocks an SM holds at once.
    pub fn blocks_per_sm(&self, geometry: &Geometry) -> Result<u32, DriverError> {
        let (api, mut count) = (self.device.enter()?, 0);
        let (threads, shared) = (geometry.threads as c_int, geometry.shared_memory.0 as usize);
        // SAFETY: the function is loaded, and the pointer is to a local.
        unsafe {
            call!(api, cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut count, self.handle, threads, shared))?
        };
        Ok(count.unsigned_abs())
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: the module was loaded for this function alone.
        self.device.release(|api| unsafe { call!(api, cuModuleUnload(self.module)) });
    }
}
