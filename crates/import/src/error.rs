//! Why a trace cannot be imported.

use std::io;

use cotenant_core::{Bytes, Nanos};

use crate::WorkloadError;

/// Why a trace cannot be imported. The message does not start with the file's name.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what the variants and their fields are")]
pub enum ImportError {
    #[error("{0}")]
    Io(io::Error),
    #[error("it is empty")]
    Empty,
    #[error(
        "it is not a trace: expected a PyTorch profiler trace (.json, .json.gz), an Nsight Systems SQLite export \
         or its cuda_gpu_trace report as CSV, or trtexec's exported profile or times; a request log needs no import, \
         and goes in a scenario as `arrivals: File(\"...\")`"
    )]
    UnknownFormat,
    #[error("it is {what}; {remedy}")]
    OtherFormat { what: &'static str, remedy: &'static str },
    #[error(
        "it is a raw Nsight Systems report; export it first, then import the .sqlite file:\n  \
         nsys export --type sqlite {}", shell_word(.0)
    )]
    RawReport(String),
    #[error("it is a packed SQLite file; unpack it with gunzip first")]
    PackedDatabase,
    #[error("it is cut short (truncated); copy it again, or let the profiler finish writing it")]
    CutShort,
    #[error("it is damaged at {place}: {problem}")]
    Damaged { place: String, problem: String },
    #[error("it is damaged or cut short: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("its unpacked size is past the limit of {0}; profile fewer steps, or raise --max-unpacked")]
    TooLarge(Bytes),
    #[error("it was recorded on an AMD card (ROCm); only traces from NVIDIA cards can be imported")]
    Amd,
    #[error(
        "it has no kernels; profile with the model on the GPU and CUDA activity on \
         (ProfilerActivity.CUDA, or nsys profile --trace=cuda --cuda-graph-trace=node)"
    )]
    NoKernels,
    #[error(
        "it launches CUDA graphs, but holds none of their work; profile with \
         `nsys profile --trace=cuda --cuda-graph-trace=node`, or run the model without graphs"
    )]
    UntracedGraphs,
    #[error(
        "each job is idle for {0} between its kernels, probably during CUDA graphs, which this report omits unless \
         they were profiled with --cuda-graph-trace=node; import the file from `nsys export --type sqlite`, \
         or give --jobs if the program has no graphs"
    )]
    OmittedGraphs(Nanos),
    #[error("its inferences overlap, so none was timed alone; run trtexec on one stream (--infStreams=1)")]
    OverlappingInferences,
    #[error("it has kernels on several GPUs ({0}); choose one with --gpu")]
    SeveralGpus(String),
    #[error("it has no kernels on GPU {wanted}; --gpu can be {present}")]
    NoSuchGpu { wanted: u32, present: String },
    #[error("it has no range \"{wanted}\" with kernels in it; {present}")]
    NoSuchRange { wanted: String, present: String },
    #[error("its {kernels} kernels cannot be {jobs} jobs; lower --jobs")]
    TooManyJobs { jobs: usize, kernels: usize },
    #[error("{0}")]
    Workload(#[from] WorkloadError),
}

impl From<io::Error> for ImportError {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref::<crate::text::PastLimit>()) {
            Some(past) => Self::TooLarge(past.0),
            None if error.kind() == io::ErrorKind::UnexpectedEof => Self::CutShort,
            None => Self::Io(error),
        }
    }
}

/// A path as one word of a shell command.
fn shell_word(path: &str) -> String {
    let path = if path.starts_with('-') { format!("./{path}") } else { path.replace(char::is_control, "?") };
    let plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c));
    if plain { path } else { format!("'{}'", path.replace('\'', "'\\''")) }
}
