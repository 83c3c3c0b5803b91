//! Real use of a card's memory, from NVML. Reading it takes no context, and so none of that memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use cotenant_core::Bytes;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use crate::placement::MOST_CARDS;

/// One card.
#[derive(Clone)]
pub struct Card {
    nvml: Arc<Nvml>,
    pub index: u32,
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
    /// The host's cards as nvidia-smi numbers them, of which there is at least one. Any may fail to open.
    pub fn all() -> Result<Vec<Result<Self, String>>, String> {
        let nvml = Arc::new(Nvml::init().map_err(|error| format!("starting NVML: {error}"))?);
        let open = |index| match nvml.device_by_index(index).and_then(|device| device.name()) {
            Ok(name) => Some(Ok(Self { nvml: nvml.clone(), index, name })),
            Err(NvmlError::InvalidArg | NvmlError::NotFound) => None,
            Err(error) => Some(Err(format!("opening card {index}: {error}"))),
        };
        let cards: Vec<_> = (0..MOST_CARDS).map_while(open).collect();
        if cards.is_empty() { Err("NVML lists no card".into()) } else { Ok(cards) }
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

    /// Nothing on a board whose memory is the host's.
    pub fn usage(&self) -> Result<Option<Usage>, String> {
        match self.nvml.device_by_index(self.index).and_then(|device| usage(&device)) {
            Err(NvmlError::NotSupported) => Ok(None),
            usage => usage.map(Some).map_err(|error| format!("reading the card's memory: {error}")),
        }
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
