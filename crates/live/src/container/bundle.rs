//! What an OCI runtime tells a hook about the container.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::PathBuf;

use serde::Deserialize;

use crate::error::{Doing, Error};

/// A container that is being created.
#[derive(Clone, Debug)]
pub struct Bundle {
    /// The engine's identifier for it.
    pub id: String,
    /// What its program will start with.
    pub environment: BTreeMap<String, String>,
    /// Of its first process, on the host.
    pub(super) pid: i32,
    /// What will be its root, with no link on the way.
    pub(super) root: PathBuf,
}

#[derive(Deserialize)]
struct State {
    id: String,
    pid: i32,
    bundle: PathBuf,
}

#[derive(Deserialize)]
struct Config {
    root: Root,
    #[serde(default)]
    process: Program,
}

#[derive(Deserialize)]
struct Root {
    path: PathBuf,
}

#[derive(Default, Deserialize)]
struct Program {
    env: Option<Vec<String>>,
}

impl Bundle {
    /// From the state that the runtime writes to the hook's input, and the `config.json` that it names.
    pub fn read(input: impl Read) -> Result<Self, Error> {
        let state = State::deserialize(&mut serde_json::Deserializer::from_reader(input)).map_err(|error| {
            Error::Invalid(format!(
                "standard input is not a container's state: {error}; a container's runtime calls this command, \
                 through the spec that `cotenant cdi` writes"
            ))
        })?;
        let file = state.bundle.join("config.json");
        let text = fs::read(&file).doing(format_args!("read {}", file.display()))?;
        let config: Config = serde_json::from_slice(&text).map_err(|error| {
            Error::Invalid(format!("{} is not a container's config: {error}", file.display()))
        })?;
        let root = state.bundle.join(config.root.path);
        let variables = config.process.env.iter().flatten().filter_map(|line| line.split_once('='));
        Ok(Self {
            id: state.id,
            environment: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            pid: state.pid,
            root: root.canonicalize().doing(format_args!("find the container's root, {}", root.display()))?,
        })
    }
}
