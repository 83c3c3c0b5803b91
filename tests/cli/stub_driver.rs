//! The stub driver, built once with rustc alone, and put in front of the program.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::support::{Outcome, Sandbox, in_repository};

static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = Sandbox::new();
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.args(["--edition=2024", "--crate-type=cdylib", "-Cstrip=debuginfo", "-o"]).arg(folder.path("stub"));
    Outcome::of(rustc.arg(in_repository("crates/stub-driver/src/lib.rs"))).exits(0);
    std::fs::read(folder.path("stub")).unwrap()
});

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
        let mut library = LIBRARY.clone();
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
