//! Everything that a diagnosis rests on, read from the machine.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use cotenant_core::Bytes;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::cuda::{self, Absence, Card, Driver};
use crate::client::status;
use crate::error::Error;
use crate::exec::install_gate;
use crate::mps::CONTROL_PROGRAM;
use crate::placement::MOST_CARDS;
use crate::status::Status;
use crate::system::host_memory;
use crate::system::process::Process;

/// A cold driver can take seconds for each card. One that has lost a card may never answer.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Facts {
    /// The card that was asked for.
    pub gpu: u32,
    pub driver: Option<Driver>,
    pub card: Result<Card, Absence>,
    pub nvml: Result<Management, String>,
    /// The host's other cards, by index.
    pub others: Vec<(u32, Result<Card, Absence>)>,
    /// What this process could still allocate.
    pub host_memory: Option<Bytes>,
    /// What `serve` lets swapped memory take of the host's, unless it is told otherwise.
    pub host_budget: Option<Bytes>,
    pub mps_control: Option<PathBuf>,
    pub gate: Result<PathBuf, Error>,
    pub daemon: Result<Status, Error>,
}

/// What NVML says.
pub struct Management {
    /// As in `580.95.05`.
    pub driver_version: Option<String>,
    pub tells_memory: bool,
    uuid: Option<[u8; 16]>,
    /// The index and the UUID of each other card.
    others: Vec<(u32, Option<[u8; 16]>)>,
}

impl Facts {
    pub fn gather(gpu: u32, socket: Option<&Path>) -> Self {
        let (answer, answered) = mpsc::channel();
        thread::spawn(move || {
            let nvml = management(gpu);
            let cuda = match &nvml {
                Err(NvmlError::InvalidArg | NvmlError::NotFound) => {
                    (cuda::examine(None, gpu).0, Err(Absence::Unseen))
                }
                nvml => cuda::examine(nvml.as_ref().ok().and_then(|it| it.uuid), gpu),
            };
            let others = nvml.iter().flat_map(|it| &it.others);
            let examine = |&(index, uuid): &(u32, Option<_>)| {
                (index, uuid.ok_or(Absence::Unseen).and_then(|uuid| cuda::examine(Some(uuid), index).1))
            };
            let others: Vec<_> = others.map(examine).collect();
            let _ = answer.send((nvml.map_err(|error| error.to_string()), cuda, others));
        });
        let silence = || (Err("it did not answer".to_owned()), (None, Err(Absence::Silent)), Vec::new());
        let (nvml, (driver, card), others) = answered.recv_timeout(PATIENCE).unwrap_or_else(|_| silence());
        let is_program = |path: &PathBuf| {
            path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        let folders = env::var_os("PATH").unwrap_or_default();
        Self {
            gpu,
            driver,
            card,
            nvml,
            others,
            host_memory: Process::current().and_then(host_memory::available_to),
            host_budget: host_memory::total().map(|it| it / 2),
            mps_control: env::split_paths(&folders)
                .map(|folder| folder.join(CONTROL_PROGRAM))
                .find(is_program),
            gate: install_gate(),
            daemon: status(socket),
        }
    }
}

fn management(gpu: u32) -> Result<Management, NvmlError> {
    let nvml = Nvml::init()?;
    let device = nvml.device_by_index(gpu)?;
    let bytes = |uuid: String| u128::from_str_radix(&uuid.strip_prefix("GPU-")?.replace('-', ""), 16).ok();
    let uuid = |device: &Device| device.uuid().ok().and_then(bytes).map(u128::to_be_bytes);
    let other = |index| match nvml.device_by_index(index) {
        Err(NvmlError::InvalidArg | NvmlError::NotFound) => None,
        device => Some((index, device.ok().and_then(|it| uuid(&it)))),
    };
    Ok(Management {
        others: (0..MOST_CARDS).filter(|&index| index != gpu).map_while(other).collect(),
        driver_version: nvml.sys_driver_version().ok(),
        tells_memory: device.memory_info().is_ok(),
        uuid: uuid(&device),
    })
}
