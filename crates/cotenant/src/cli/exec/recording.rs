//! `cotenant exec --record`

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cotenant_import::{FoundBy, ImportError, import_recording};
use cotenant_report::wording::count;
use tempfile::TempDir;

use crate::cli::{Failure, output};

pub struct Recording {
    file: PathBuf,
    program: String,
    folder: TempDir,
    /// `exec` returns in two processes, and the first writes the file.
    writer: u32,
}

impl Recording {
    pub fn prepare(file: PathBuf, command: &[OsString]) -> Result<Self, Failure> {
        output::check_paths(command, &[Some(&file)])?;
        let folder =
            std::path::absolute(std::env::temp_dir()).and_then(|it| TempDir::with_prefix_in("cotenant-", it));
        let folder = folder.map_err(Failure::writing(&std::env::temp_dir()))?;
        Ok(Self { file, program: plain_name(&command[0]), folder, writer: std::process::id() })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// `code` is the command's, if it ran. One that failed keeps its own code, so a failure here is only told.
    pub fn finish(mut self, code: Option<u8>) -> Result<(), Failure> {
        self.folder.disable_cleanup(std::process::id() != self.writer);
        match code.filter(|_| std::process::id() == self.writer) {
            None => Ok(()),
            Some(0) => self.write(),
            Some(_) => {
                if self.write().is_err() {
                    output::warn(format_args!("{} is not written", self.file.display()));
                }
                Ok(())
            }
        }
    }

    fn write(&self) -> Result<(), Failure> {
        let imported = import_recording(self.folder(), &self.program).map_err(|error| match error {
            ImportError::NoKernels => Failure::Input(format!(
                "{} is not written: no kernel passed the gate; the program must use CUDA and be linked dynamically",
                self.file.display()
            )),
            error => Failure::writing(&self.file)(error),
        })?;
        cotenant_report::AtomicFile::write(&self.file, imported.text())
            .map_err(Failure::writing(&self.file))?;
        let summary = &imported.summary;
        summary.warnings.iter().for_each(output::warn);
        if summary.found_by == FoundBy::WholeTrace {
            output::warn("nothing repeats, so the whole run is one job; `cotenant.job()` can mark the jobs");
        }
        output::note(format_args!(
            "cotenant: wrote {}: a job of {} kernels that take {:.2} ms, with {} and {}, {:.2} ms in all; typical of {}",
            self.file.display(),
            summary.job.kernels,
            summary.job.kernel_time_us / 1e3,
            match summary.job.copies {
                1 => "1 copy".to_owned(),
                copies => format!("{copies} copies"),
            },
            count(imported.syncs() as u64, "inner wait"),
            summary.job.elapsed_us / 1e3,
            summary.jobs_found
        ));
        Ok(())
    }
}

pub fn plain_name(program: &std::ffi::OsStr) -> String {
    let file = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    file.chars().filter(|&c| c.is_alphanumeric() || c.is_ascii_punctuation()).take(24).collect()
}
