//! Real use of a card's memory, from NVML. Reading it takes no context, and so none of that memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use cotenant_core::Bytes;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

/// One card.
#[derive(Clone)]
pub struct Card {
    nvml: Arc<Nvml>,
    index: u32,
    pub name: String,
}

/// The card's memory at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usage {
    /// By all programs; what the driver keeps for itself is in neither figure.
    pub used: Bytes,
    pub free: Bytes,
    /// By pid, if the driver tells.
    pub processes: Option<BTreeMap<i32, Bytes>>,
}

impl Card {
    /// The card that nvidia-smi numbers `index`.
    pub fn open(index: u32) -> Result<Self, String> {
        let nvml = Nvml::init().map_err(|error| format!("starting NVML: {error}"))?;
        let name =
            nvml.device_by_index(index).and_then(|device| device.name()).map_err(|error| match error {
                NvmlError::InvalidArg | NvmlError::NotFound => {
                    format!("opening card {index}: there is no such card")
                }
                error => format!("opening card {index}: {error}"),
            })?;
        Ok(Self { nvml: Arc::new(nvml), index, name })
    }

    pub fn uuid(&self) -> Result<String, String> {
        let uuid = self.nvml.device_by_index(self.index).and_then(|device| device.uuid());
        uuid.map_err(|error| format!("reading the card's UUID: {error}"))
    }

    pub fn uuid_as_number(&self) -> Option<u128> {
        u128::from_str_radix(&self.uuid().ok()?.strip_prefix("GPU-")?.replace('-', ""), 16).ok()
    }

    /// What copies move over its link in a second. A lane of PCIe 5 carries 3 GiB, and each generation doubles that.
    pub fn link(&self) -> Option<Bytes> {
        let device = self.nvml.device_by_index(self.index).ok()?;
        let (generation, lanes) = device.max_pcie_link_gen().ok().zip(device.max_pcie_link_width().ok())?;
        Some(Bytes::mib(96 << generation.min(7)) * u64::from(lanes)).filter(|_| generation > 0 && lanes > 0)
    }

    pub fn usage(&self) -> Result<Usage, String> {
        let usage = self.nvml.device_by_index(self.index).and_then(|device| usage(&device));
        usage.map_err(|error| format!("reading the card's memory: {error}"))
    }
}

/// The totals and the list come from separate calls. If an allocation falls between them its bytes would
/// seem to be a stranger's, so they are read again; failing that, the lower total stands.
fn usage(device: &Device) -> Result<Usage, NvmlError> {
    let (mut before, mut tries) = (device.memory_info()?, 0);
    loop {
        let (processes, after) = (processes(device), device.memory_info()?);
        tries += 1;
        if after.used == before.used || tries == 4 {
            let lower = if after.used < before.used { after } else { before };
            return Ok(Usage { used: Bytes(lower.used), free: Bytes(lower.free), processes });
        }
        before = after;
    }
}

fn processes(device: &Device) -> Option<BTreeMap<i32, Bytes>> {
    let clients = match device.mps_running_compute_processes() {
        // The list grew while it was read. Any other error is that of a driver or a card without MPS.
        Err(NvmlError::InsufficientSize(_)) => return None,
        clients => clients.unwrap_or_default(),
    };
    let lists =
        [device.running_compute_processes().ok()?, device.running_graphics_processes().ok()?, clients];
    let mut processes = BTreeMap::new();
    for process in lists.into_iter().flatten() {
        let UsedGpuMemory::Used(used) = process.used_gpu_memory else { return None };
        // A process can be in several lists, each time with all that it holds.
        let bytes = processes.entry(process.pid as i32).or_insert(Bytes::ZERO);
        *bytes = Bytes(used).max(*bytes);
    }
    Some(processes)
}
