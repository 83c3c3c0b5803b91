//! The spec that `nvidia-ctk cdi generate` writes, which knows a card's device nodes and the driver's libraries.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::Error;

const KIND: &str = "nvidia.com/gpu";
const REMEDY: &str = "write it anew with `nvidia-ctk cdi generate`";

/// Changes to a container. They are copied as they are, whatever fields a later version has.
pub type Edits = Map<String, Value>;

/// NVIDIA's spec for the host's cards.
#[derive(Clone, Debug)]
pub struct NvidiaSpec {
    /// Where it was read.
    pub path: PathBuf,
    pub(super) version: [u32; 3],
    contents: Contents,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Contents {
    cdi_version: String,
    devices: Vec<Device>,
    container_edits: Option<Edits>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    name: String,
    container_edits: Edits,
}

#[derive(Deserialize)]
struct Heading {
    kind: String,
}

/// The files in `folder` that an engine would read and that hold `word`, with their text.
pub(super) fn specs_that_mention(word: &str, folder: &Path) -> impl Iterator<Item = (PathBuf, String)> {
    let is_spec =
        |path: &PathBuf| path.extension().is_some_and(|it| it == "yaml" || it == "json") && path.is_file();
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).filter(is_spec);
    paths.filter_map(move |path| {
        fs::read_to_string(&path).ok().filter(|it| it.contains(word)).map(|it| (path, it))
    })
}

impl NvidiaSpec {
    /// From a file of YAML or JSON.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let unusable =
            |why: String| Error::Invalid(format!("cannot use {}: {why}; {REMEDY}", path.display()));
        let text = fs::read(path).map_err(|error| unusable(error.to_string()))?;
        let Heading { kind } =
            serde_norway::from_slice(&text).map_err(|error| unusable(error.to_string()))?;
        if kind != KIND {
            return Err(unusable(format!("it is of kind {kind:?}, not {KIND}")));
        }
        let contents: Contents =
            serde_norway::from_slice(&text).map_err(|error| unusable(error.to_string()))?;
        let parts = contents.cdi_version.trim_start_matches('v').split('.').map(|part| part.parse().ok());
        let version = parts.collect::<Option<Vec<u32>>>().and_then(|parts| parts.try_into().ok());
        let version =
            version.ok_or_else(|| unusable(format!("{:?} is no cdiVersion", contents.cdi_version)))?;
        Ok(Self { path: path.to_owned(), version, contents })
    }

    /// The first in `folders`. Other vendors' specs are passed over, even broken ones.
    pub fn find(folders: &[&Path]) -> Result<Option<Self>, Error> {
        let is_nvidias =
            |text: &str| serde_norway::from_str(text).map_or(true, |it: Heading| it.kind == KIND);
        let first_in = |folder: &&Path| {
            specs_that_mention(KIND, folder).filter(|(_, text)| is_nvidias(text)).map(|(path, _)| path).min()
        };
        folders.iter().find_map(first_in).map(|path| Self::read(&path)).transpose()
    }

    pub(super) fn common_edits(&self) -> Edits {
        self.contents.container_edits.clone().unwrap_or_default()
    }

    /// For the card with these names, or with none for all cards.
    pub(super) fn edits_for(&self, card: &[String]) -> Result<Edits, Error> {
        let all = ["all".to_owned()];
        let names = if card.is_empty() { &all } else { card };
        let devices = &self.contents.devices;
        // Indices move when cards come and go. In a spec that has UUIDs, one that is missing shows that it is stale.
        let is_uuid = |name: &str| name.starts_with("GPU-");
        let count =
            if is_uuid(&names[0]) && devices.iter().any(|it| is_uuid(&it.name)) { 1 } else { names.len() };
        let device =
            names[..count].iter().find_map(|name| devices.iter().find(|device| device.name == *name));
        device.map(|device| device.container_edits.clone()).ok_or_else(|| {
            let (path, known) = (self.path.display(), Vec::from_iter(devices.iter().map(|it| &it.name[..])));
            Error::Invalid(format!(
                "{path} has no device called {}, only {}; if the host's cards have changed, {REMEDY}",
                names[0],
                known.join(", ")
            ))
        })
    }
}
