//! The stub driver, built once with rustc alone, and put in front of the program.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::{Outcome, Sandbox, in_repository};

/// The folder of the stub driver and its programs. It is named for their sources, so later runs find it built.
pub static STUBS: LazyLock<PathBuf> = LazyLock::new(|| {
    let (sources, mut hasher) = (in_repository("crates/stub-driver"), DefaultHasher::new());
    hash_files(&sources, &mut hasher);
    hash_files(&in_repository("crates/live/src/client/job.rs"), &mut hasher);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("stub-{:x}", hasher.finish()));
    if !folder.exists() {
        let draft = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Outcome::of(Command::new("bash").arg(sources.join("build.sh")).current_dir(&draft)).exits(0);
        // Another test process may have got there first.
        let _ = std::fs::rename(&draft, &folder);
    }
    folder
});

fn hash_files(path: &Path, hasher: &mut DefaultHasher) {
    match path.read_dir() {
        Ok(entries) => entries.for_each(|entry| hash_files(&entry.unwrap().path(), hasher)),
        Err(_) => std::fs::read(path).unwrap().hash(hasher),
    }
}

/// A sandbox whose libcuda is the stub.
pub struct Stubbed {
    pub sandbox: Sandbox,
    settings: Vec<(String, String)>,
}

impl Stubbed {
    pub fn new() -> Self {
        Self::without(&[])
    }

    /// With a driver that lacks these symbols.
    pub fn without(symbols: &[&str]) -> Self {
        let mut library = std::fs::read(STUBS.join("libcuda.so")).unwrap();
        for name in symbols.iter().map(|symbol| format!("\0{symbol}\0")) {
            // The table of dynamic symbols comes first in the file.
            let at = library.windows(name.len()).position(|bytes| bytes == name.as_bytes()).unwrap();
            library[at + 1] = b'_';
        }
        let sandbox = Sandbox::new();
        sandbox.write("driver/libcuda.so", library);
        Self { sandbox, settings: Vec::new() }
    }

    /// Sets one of the variables that crates/stub-driver/src/lib.rs lists, without its `STUB_`.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.settings.push((format!("STUB_{name}"), value.into()));
        self
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let (mut command, folder): (_, PathBuf) = (self.sandbox.command(args), self.sandbox.path("driver"));
        command.env("LD_LIBRARY_PATH", folder).envs(self.settings.iter().cloned());
        command
    }

    pub fn run(&self, args: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(args))
    }
}
