//! Files that people take for traces, told apart so that each is refused as what it is.

use crate::ImportError;

const PROFILE: &str = "profile the program with `nsys profile --trace=cuda,nvtx --cuda-graph-trace=node`, \
                       and import the file from `nsys export --type sqlite`";
const EXPORT: &str = "import the file from `nsys export --type sqlite`";
const TRTEXEC: &str = "import the file from `trtexec --exportProfile=FILE` or `--exportTimes=FILE`";
const PYTORCH: &str = "import the file from `torch.profiler`'s `export_chrome_trace`";
const NVIDIA: &str = "only traces from NVIDIA cards can be imported";

/// Marks of a kind of file, what it is, and what to do instead. The first with any of its marks is taken.
///
/// Marks are in lower case, without spaces, quotes or separators. `^` is the start of the file, and `<pb>` its extension.
const KINDS: &[(&[&str], &str, &str)] = &[
    (
        &["^pk\x03\x04", "^(\u{b5}/", "7zxz", "^bzh9", "ustar"],
        "an archive or a spreadsheet",
        "unpack it, or save it as CSV",
    ),
    (&["workload(version:"], "a workload file already", "name it in a scenario as `work: File(\"...\")`"),
    (
        &["<ncu-rep>", "==prof==", "metricname", "gpu__time_duration", "processnamehostnamekernelname"],
        "from Nsight Compute, which replays each kernel by itself at a fixed clock",
        PROFILE,
    ),
    (&["<nvprof>", "<nvvp>", "nvprof", "gridxgridygridz", "cupti_activity_kind"], "from nvprof", PROFILE),
    (&["rocpd_", "beginns", "dispatch_id"], "from rocprof, for AMD cards", NVIDIA),
    (&["grdx"], "an Nsight Systems GPU trace that is not in CSV", EXPORT),
    (
        &["totaltime(", "totaltimeinstances"],
        "an Nsight Systems summary, which has no single launches",
        EXPORT,
    ),
    (&["corrid"], "an Nsight Systems report other than cuda_gpu_trace", EXPORT),
    (&["cudaevent:", "type:string"], "an Nsight Systems export that is not SQLite", EXPORT),
    (&["<qdstrm>"], "an unfinished Nsight Systems report", "convert it with QdstrmImporter, and export that"),
    (&["/device:gpu", "/job:localhost", "/host:cpu"], "a TensorFlow or JAX timeline", PROFILE),
    (&["cat:session", "cat:node"], "an ONNX Runtime profile", PROFILE),
    (&["tensorrt.trtexec"], "trtexec's log", TRTEXEC),
    (&["{layers:"], "trtexec's list of layers, which has no times", TRTEXEC),
    (&["selfcpu"], "a table of the PyTorch profiler's totals", PYTORCH),
    (&["ctrl_deps", "rf_id"], "a PyTorch execution trace, which has no GPU times", PYTORCH),
    (&["<pickle>", "<pkl>"], "a Python pickle, such as a PyTorch memory snapshot", PYTORCH),
    (&["utilization.gpu", "nvidia-smi"], "output of nvidia-smi, which has no kernels", PROFILE),
    (
        &["<pftrace>", "<perfetto-trace>", "<pb>"],
        "a protocol buffer, as Perfetto and TensorFlow write",
        PROFILE,
    ),
    (&["traceevents:", "ph:x", "ph:b"], "a Chrome trace from another profiler than PyTorch's", PROFILE),
];

/// Why a file that no reader knows is refused, from its extension and its `start`.
pub fn refusal(extension: &str, start: &[u8]) -> ImportError {
    let kept = start.iter().filter(|byte| !byte.is_ascii_whitespace() && !b"\"',;\0".contains(byte));
    let text: String = kept.map(|&byte| char::from(byte)).collect();
    let text = format!("<{extension}>^{text}").to_ascii_lowercase();
    let kind = KINDS.iter().find(|(marks, ..)| marks.iter().any(|mark| text.contains(mark)));
    kind.map_or(ImportError::UnknownFormat, |&(_, what, remedy)| ImportError::OtherFormat { what, remedy })
}
