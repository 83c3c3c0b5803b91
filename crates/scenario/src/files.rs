//! The files that a scenario names. Each is read once, however many tenants or variations name it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cotenant_core::Workload;

use crate::Profile;
use crate::requests::{LogOptions, Requests, read_requests};
use crate::source::{read_file, require_regular_file};
use crate::stored::{parse_workload, read_workload};

/// Where a scenario's relative paths lead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Folder {
    /// A directory.
    Disk(PathBuf),
    /// Workloads built into the program, as paths and texts.
    Embedded(&'static [(&'static str, &'static str)]),
}

#[derive(Clone, Debug)]
pub(crate) struct FileError {
    pub message: String,
    pub remedy: &'static str,
}

#[derive(Debug)]
pub(crate) struct Files {
    pub folder: Folder,
    opened: Mutex<BTreeSet<PathBuf>>,
    profiles: Cache<Profile>,
    workloads: Cache<Workload>,
    logs: Cache<Requests>,
}

#[derive(Debug)]
struct Cache<T>(Mutex<BTreeMap<String, Result<Arc<T>, FileError>>>);

impl<T> Cache<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get(&self, key: &str, read: impl FnOnce() -> Result<Arc<T>, FileError>) -> Result<Arc<T>, FileError> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(key.to_owned()).or_insert_with(read).clone()
    }
}

impl Files {
    pub fn new(folder: Folder) -> Self {
        Self {
            folder,
            opened: Mutex::default(),
            profiles: Cache::new(),
            workloads: Cache::new(),
            logs: Cache::new(),
        }
    }

    /// A built-in profile, or one from a file. A file comes before the catalogue, which grows.
    pub fn profile(&self, path: &str) -> Result<Arc<Profile>, FileError> {
        let built_in =
            || if self.resolve(path).is_file() { Profile::stored(path) } else { Profile::built_in(path) };
        self.profiles.get(path, || built_in().map_or_else(|| self.read_profile(path), Ok).map(Arc::new))
    }

    fn read_profile(&self, path: &str) -> Result<Profile, FileError> {
        let text = self.read(path, "profile", read_file)?;
        Profile::from_ron(&text).map_err(|error| {
            let place = format!("{}:{}:{}", self.resolve(path).display(), error.line, error.column);
            unusable("profile", place, error.message)
        })
    }

    pub fn workload(&self, path: &str) -> Result<Arc<Workload>, FileError> {
        let embedded = match self.folder {
            Folder::Embedded(files) => files.iter().find(|(name, _)| *name == path),
            Folder::Disk(_) => None,
        };
        self.workloads.get(path, || match embedded {
            Some((_, text)) => parse_workload(text).map(Arc::new).map_err(|e| unusable("workload", path, e)),
            None => self.read(path, "workload", read_workload).map(Arc::new),
        })
    }

    pub fn requests(&self, path: &str, options: &LogOptions) -> Result<Arc<Requests>, FileError> {
        let read = |path: &Path| read_requests(path, options);
        self.logs.get(&format!("{path:?} {options:?}"), || self.read(path, "request log", read).map(Arc::new))
    }

    pub fn opened(&self) -> MutexGuard<'_, BTreeSet<PathBuf>> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn resolve(&self, path: &str) -> PathBuf {
        match &self.folder {
            Folder::Disk(directory) => directory.join(path),
            Folder::Embedded(_) => path.into(),
        }
    }

    fn read<T, E: Display>(
        &self,
        path: &str,
        what: &str,
        read: impl FnOnce(&Path) -> Result<T, E>,
    ) -> Result<T, FileError> {
        let path = self.resolve(path);
        self.opened().insert(path.clone());
        require_regular_file(&path).map_err(|cause| FileError {
            message: format!("cannot read the {what} {}: {cause}", path.display()),
            remedy: "name a file; a path is relative to the scenario",
        })?;
        read(&path).map_err(|cause| unusable(what, path.display(), cause))
    }
}

fn unusable(what: &str, path: impl Display, cause: impl Display) -> FileError {
    FileError { message: format!("cannot use the {what} {path}: {cause}"), remedy: "" }
}

/// `path`, which is relative to the directory `from`, as a path relative to the directory `to`.
pub(crate) fn rebase(path: &str, from: &Path, to: &Path) -> String {
    let real = |directory: &Path| {
        let directory = Path::new(".").join(directory);
        directory.canonicalize().or_else(|_| std::path::absolute(&directory)).unwrap_or(directory)
    };
    if Path::new(path).is_absolute() {
        return path.to_owned();
    }
    let (from, to) = (real(from), real(to));
    let shared = from.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    let up = to.components().skip(shared).map(|_| Component::ParentDir);
    let between: PathBuf = up.chain(from.components().skip(shared)).collect();
    between.join(path).to_string_lossy().into_owned()
}
