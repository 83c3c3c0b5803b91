//! The spec of the Container Device Interface (CDI) that makes containers tenants.

use std::path::{Path, PathBuf};

use cotenant_gate::container::{FOLDER, GATE};
use serde_json::{Value, json};

use super::nvidia::{Edits, NvidiaSpec, specs_that_mention};
use crate::ask::Ask;
use crate::driver::nvml::Card;
use crate::error::Error;
use crate::placement::ANY;
use crate::system::socket::SocketPath;

/// glibc's loader reads this. Unlike `LD_PRELOAD` it replaces none of the image's variables, outlasts a cleared
/// environment, and means nothing to musl, which could not load the gate.
pub const PRELOAD_PATH: &str = "/etc/ld.so.preload";
/// What the file that is mounted there holds.
pub const PRELOAD_LIST: &str = GATE;
/// The first in which a device's name can begin with a digit.
const VERSION: [u32; 3] = [0, 5, 0];

/// One device of a spec.
#[derive(Clone, Debug)]
pub struct CdiDevice {
    /// What follows the `=` in `--device`.
    pub name: String,
    /// What its card is called, best name first; nothing if the daemon picks.
    pub card: Vec<String>,
}

impl CdiDevice {
    /// `any`, and each of the host's cards by index and by UUID.
    pub fn of_host() -> Result<Vec<Self>, Error> {
        let no_card = |why| Error::Device(format!("no usable GPU: {why}"));
        let mut devices = vec![Self { name: ANY.into(), card: Vec::new() }];
        for card in Card::all().map_err(no_card)?.into_iter().flatten() {
            let card = vec![card.uuid().map_err(no_card)?, card.index.to_string()];
            devices.extend(card.iter().rev().map(|name| Self { name: name.clone(), card: card.clone() }));
        }
        Ok(devices)
    }

    /// Engines ignore a whole spec that holds one bad name.
    fn check(&self) -> Result<(), Error> {
        let is_plain = |c: char| c.is_ascii_alphanumeric();
        let name = &self.name;
        if name.starts_with(is_plain)
            && name.ends_with(is_plain)
            && name.chars().all(|c| is_plain(c) || "_-.".contains(c))
        {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "{name:?} cannot name a device: use letters and digits, with `_`, `-` or `.` between them"
        )))
    }
}

/// What a spec is made from.
#[derive(Clone, Debug)]
pub struct Cdi {
    /// What precedes the `=` in `--device`.
    pub kind: &'static str,
    /// At least one.
    pub devices: Vec<CdiDevice>,
    /// The host's path to `cotenant`.
    pub program: PathBuf,
    /// The daemon's socket, if not the default.
    pub socket: Option<PathBuf>,
    /// The hook's other flags.
    pub flags: Vec<String>,
    /// What they ask for.
    pub ask: Ask,
    /// The host's path to a file that holds [`PRELOAD_LIST`].
    pub preload: PathBuf,
    /// Where the card's device nodes and the driver's libraries come from.
    pub nvidia: Option<NvidiaSpec>,
}

impl Cdi {
    /// The spec, as JSON. One unknown field would make an engine ignore it.
    pub fn spec(&self) -> Result<Value, Error> {
        self.ask.check()?;
        let mut edits = self.nvidia.as_ref().map(NvidiaSpec::common_edits).unwrap_or_default();
        let options = ["nosuid", "nodev", "mode=755", "size=16m"];
        add(
            &mut edits,
            "mounts",
            json!({"hostPath": "tmpfs", "containerPath": FOLDER, "type": "tmpfs", "options": options}),
        );
        let (preload, options) = (absolute(&self.preload)?, ["bind", "ro", "nosuid", "nodev"]);
        add(
            &mut edits,
            "mounts",
            json!({"hostPath": preload, "containerPath": PRELOAD_PATH, "options": options}),
        );
        let version = self.nvidia.as_ref().map_or(VERSION, |nvidia| nvidia.version.max(VERSION));
        Ok(json!({
            "cdiVersion": version.map(|part| part.to_string()).join("."),
            "kind": self.kind,
            "devices": self.devices.iter().map(|device| self.device(device)).collect::<Result<Vec<_>, _>>()?,
            "containerEdits": edits,
        }))
    }

    /// Fails if a spec beside `path` has one of its devices, since engines then drop that device from both.
    pub fn check_neighbours(&self, path: &Path) -> Result<(), Error> {
        let neighbours = specs_that_mention(self.kind, path.parent().unwrap_or(path));
        for (other, text) in neighbours.filter(|(other, _)| other != path) {
            let spec: Value = serde_norway::from_str(&text).unwrap_or_default();
            let theirs = spec["devices"].as_array().filter(|_| spec["kind"] == self.kind);
            let is_theirs =
                |ours: &&CdiDevice| theirs.into_iter().flatten().any(|it| it["name"] == ours.name);
            if let Some(CdiDevice { name, .. }) = self.devices.iter().find(is_theirs) {
                return Err(Error::Invalid(format!(
                    "{} already has the device {}={name}, and engines ignore one that two specs have; \
                     remove that file, or give it as --output",
                    other.display(),
                    self.kind
                )));
            }
        }
        Ok(())
    }

    fn device(&self, device: &CdiDevice) -> Result<Value, Error> {
        device.check()?;
        let mut edits =
            self.nvidia.as_ref().map(|it| it.edits_for(&device.card)).transpose()?.unwrap_or_default();
        let socket = absolute(SocketPath::new(self.socket.as_deref())?.path())?;
        SocketPath::new(Some(Path::new(&socket)))?;
        let mut words = vec!["cotenant".into(), "cdi-hook".into(), format!("--socket={socket}")];
        words.extend(device.card.first().map(|card| format!("--gpu={card}")));
        words.extend(self.flags.iter().cloned());
        add(
            &mut edits,
            "hooks",
            json!({"hookName": "createRuntime", "path": absolute(&self.program)?, "args": words}),
        );
        Ok(json!({"name": device.name, "containerEdits": edits}))
    }
}

fn add(edits: &mut Edits, list: &str, item: Value) {
    match edits.get_mut(list) {
        Some(Value::Array(items)) => items.push(item),
        _ => _ = edits.insert(list.into(), json!([item])),
    }
}

fn absolute(path: &Path) -> Result<String, Error> {
    let text = std::path::absolute(path).ok().and_then(|path| path.into_os_string().into_string().ok());
    text.ok_or_else(|| {
        Error::Invalid(format!("a spec cannot hold the path {path:?}; choose one that is UTF-8"))
    })
}
