//! `cotenant import`, and what it writes in scenarios.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Outcome, Sandbox, in_repository};

pub fn recorded(model: &str) -> String {
    in_repository(&format!("tests/data/h200/{model}.pt.trace.json.gz")).display().to_string()
}

/// A kernel that fills an H200, at a time and for a time in microseconds.
pub fn kernel(name: &str, start: u64, time: u64) -> Value {
    let args = json!({"device": 0, "stream": 7, "grid": [1320, 1, 1], "block": [256, 1, 1], "registers per thread": 32});
    json!({"ph": "X", "cat": "kernel", "name": name, "ts": start, "dur": time, "args": args})
}

pub fn with(mut event: Value, key: &str, value: u64) -> Value {
    event["args"][key] = value.into();
    event
}

pub fn host(category: &str, name: &str, start: u64, time: u64) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "tid": 1, "ts": start, "dur": time, "args": {}})
}

pub fn trace(events: &[Value]) -> String {
    json!({"deviceProperties": [{"id": 0, "name": "NVIDIA H200", "numSms": 132}], "traceEvents": events})
        .to_string()
}

pub fn import(contents: impl AsRef<[u8]>, options: &[&str]) -> (Outcome, Sandbox) {
    let sandbox = Sandbox::new();
    sandbox.write("trace", contents);
    (sandbox.run(&[&["import", "trace", "-o", "out.ron", "--json"], options].concat()), sandbox)
}

#[test]
fn a_recorded_model_keeps_its_launches_and_gets_its_demands_from_shapes() {
    let sandbox = Sandbox::new();
    let summary =
        sandbox.run(&["import", &recorded("llm_prefill"), "-o", "out.ron", "--json"]).exits(0).json();
    assert_eq!((&summary["kernels_read"], &summary["jobs_found"]), (&json!(224), &json!(2)));
    assert_eq!(summary["job"]["flops"].as_f64(), Some(48.0 * 2.0 * 4096.0 * 4096.0 * 11008.0));
    assert_eq!(
        (&summary["job"]["guessed_kernels"], &summary["job"]["persistent_kernels"]),
        (&json!(0), &json!(48))
    );
    let text = sandbox.read("out.ron");
    assert!(text.contains("blocks: 132, threads: 384, registers: 168, shared_memory: 213204, cluster: 2"));
    assert!(text.contains("gap_us"));
    sandbox
        .run(&["import", &recorded("llm_prefill"), "-o", "out.ron", "--graph"])
        .exits(0)
        .prints("0 ns of host gaps");
    assert!(!sandbox.read("out.ron").contains("gap_us"));
}

#[test]
fn transforms_scatters_and_recurrent_cells_get_their_demands_from_shapes() {
    let sandbox = Sandbox::new();
    for model in ["fourier_b8", "graph_network", "lstm_b512"] {
        let summary = sandbox.run(&["import", &recorded(model), "-o", "out.ron", "--json"]).exits(0).json();
        assert_eq!(summary["job"]["guessed_kernels"], json!(0), "{model}");
    }
}

#[test]
fn a_persistent_kernel_has_its_own_tiles_unless_a_counter_is_cleared_for_it() {
    let sandbox = Sandbox::new();
    sandbox.run(&["import", &recorded("bert_b32"), "-o", "out.ron"]).exits(0);
    let text = sandbox.read("out.ron");
    let lines: Vec<_> = text.lines().collect();
    let persistent = lines.windows(2).filter(|pair| pair[1].contains("persistent"));
    let (counted, own): (Vec<_>, Vec<_>) = persistent.partition(|pair| !pair[1].contains("fixed_tiles"));
    assert_eq!((counted.len(), own.len()), (24, 60));
    assert!(counted.iter().all(|pair| pair[0].contains("Memset")));
}

#[test]
fn a_step_owns_what_was_launched_in_it_and_its_time_is_the_median() {
    let mut events = vec![kernel("left_over", 0, 900)];
    for (step, time) in [(1, 100), (2, 500), (3, 120)] {
        events.push(host("user_annotation", &format!("ProfilerStep#{step}"), step * 100, 99));
        events.push(with(host("cuda_runtime", "cudaLaunchKernel", step * 100 + 1, 5), "correlation", step));
        events.push(with(kernel("late", step * 1000, time), "correlation", step));
    }
    let summary = import(trace(&events), &[]).0.exits(0).json();
    assert_eq!((&summary["jobs_found"], &summary["kernel_time_us"]), (&json!(3), &json!(1620.0)));
    assert_eq!((&summary["job"]["kernels"], &summary["job"]["kernel_time_us"]), (&json!(1), &json!(120.0)));
}

#[test]
fn jobs_come_from_a_range_a_count_or_the_repetition() {
    let mut events: Vec<_> =
        (0..12).map(|index| kernel(["a", "b", "c"][index % 3], index as u64 * 10, 10)).collect();
    events.extend([0, 60].map(|start| host("user_annotation", "serve batch", start, 60)));
    for (options, jobs, kernels) in
        [(&[][..], 4, 3), (&["--range", "serve"], 2, 6), (&["--jobs", "1"], 1, 12)]
    {
        let summary = import(trace(&events), options).0.exits(0).json();
        assert_eq!((&summary["jobs_found"], &summary["job"]["kernels"]), (&json!(jobs), &json!(kernels)));
    }
    import(trace(&events), &["--range", "train"]).0.exits(2).complains("\"serve batch\"");
    import(trace(&events), &["--jobs", "13"]).0.exits(2).complains("12 kernels");
}

#[test]
fn overlapping_streams_take_as_long_as_they_did_together() {
    let events = [kernel("a", 0, 100), with(kernel("b", 50, 100), "stream", 9)];
    let (outcome, sandbox) = import(trace(&events), &[]);
    let summary = outcome.exits(0).complains("2 streams").json();
    assert_eq!(summary["job"]["kernel_time_us"], 150.0);
    assert!(sandbox.read("out.ron").contains("stream: 9, overlap_us: 25.0"));
}

#[test]
fn what_profilers_really_write_is_accepted() {
    let clean = trace(&[kernel("a", 5, 10)]);
    let marked = format!("\u{feff}{clean}");
    for contents in [
        clean.replace("\"kernel\"", "\"Kernel\"").replace(":10,", ":\"10.000\",").into_bytes(),
        clean
            .replace("\"device\"", "\"blocks per SM\": inf, \"x\": -Infinity, \"device\": 0, \"device\"")
            .into_bytes(),
        clean
            .replace("\"a\"", "\"\u{1}?\"")
            .bytes()
            .map(|byte| if byte == b'?' { 0xe9 } else { byte })
            .collect(),
        json!([kernel("a", 5, 10)]).to_string().replace("}]", "},]").into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.into_bytes(),
    ] {
        assert_eq!(import(contents, &[]).0.exits(0).json()["kernel_time_us"], 10.0);
    }
}

const NSIGHT_CSV: &str = "\
Start (ns),Duration (ns),GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Reg/Trd,StcSMem (MB),DymSMem (MB),Bytes (MB),Device,Strm,Name
1000,2000,,,,,,,,,,1.049,NVIDIA L4 (0),7,[CUDA memcpy Host-to-Device]
50000,12500,58,2,1,32,4,1,40,0.001,0.048,,NVIDIA L4 (0),7,\"void scale<float, 2>(float*, int)\"
";

#[test]
fn an_nsight_table_reads_the_same_from_a_spreadsheet() {
    let (outcome, clean) = import(NSIGHT_CSV, &[]);
    assert_eq!(outcome.exits(0).json()["kernel_time_us"], 12.5);
    assert!(clean.read("out.ron").contains("Copy(bytes: 1049000"));
    assert!(clean.read("out.ron").contains("blocks: 116, threads: 128, registers: 40, shared_memory: 49000"));
    let saved =
        format!("GPU trace\n\n{}", NSIGHT_CSV.replace(',', ";").replace('.', ",").replace('\n', "\r\n"));
    let units_below = NSIGHT_CSV.replace(" (MB)", "").replace("Name\n", "Name\nns,ns,,,,,,,-,MB,MB,MB,,,\n");
    let pasted = format!("```csv\n{}```\n", NSIGHT_CSV.replace("CUDA memcpy ", "cuda\u{a0}memcpy\u{a0}"));
    for contents in [saved, units_below, pasted] {
        assert_eq!(import(contents, &[]).1.read("out.ron"), clean.read("out.ron"));
    }
}

#[test]
fn bad_traces_are_refused_with_their_cause_and_leave_no_file() {
    let good = trace(&[kernel("a", 0, 10)]);
    let packed = std::fs::read(recorded("llm_decode")).unwrap();
    let hip = trace(&[host("cuda_runtime", "hipLaunchKernel", 0, 1), kernel("a", 0, 10)]);
    let two_gpus = trace(&[kernel("a", 0, 10), with(kernel("a", 0, 10), "device", 3)]);
    let cases: [(&[u8], &[&str], &str); 21] = [
        (b"", &[], "empty"),
        (b"[1, 2]", &[], "not a trace"),
        (b"time,size\n1,2\n", &[], "not a trace"),
        (b"{\"traceEvents\": []}", &[], "no kernels"),
        (b"{\"traceEvents\": [{\"cat\": \"kernel\", \"ts\": 1, \"dur\": -1}]}", &[], "`dur`"),
        (b"{\"traceEvents\": [{\"cat\" 1}]}", &[], "damaged at byte 25"),
        (b"NVIDIA Tegra Profiler Report 2@0", &[], "nsys export --type sqlite trace"),
        (&good.replace(":10,", ":NaN,").into_bytes(), &[], "`dur`"),
        (&format!("# GPU 0\n{good}").into_bytes(), &[], "other text comes before its JSON"),
        (&NSIGHT_CSV.replace("Duration", "Length").into_bytes(), &[], "no column Duration"),
        (b"SQLite format 3\0", &[], "cut short"),
        (&good.as_bytes()[..good.len() - 1], &[], "cut short"),
        (&NSIGHT_CSV.as_bytes()[..NSIGHT_CSV.len() - 9], &[], "cut short"),
        (&packed[..packed.len() / 2], &[], "cut short"),
        (&packed[..packed.len() - 4], &[], "cut short"),
        (&packed, &["--max-unpacked", "100KiB"], "limit of 100 KiB"),
        (&good.replace("NVIDIA H200", "AMD Instinct MI300X").into_bytes(), &[], "AMD"),
        (hip.as_bytes(), &[], "AMD"),
        (two_gpus.as_bytes(), &[], "several GPUs (0, 3)"),
        (two_gpus.as_bytes(), &["--gpu", "1"], "--gpu can be 0, 3"),
        (good.as_bytes(), &["--solo", "200=1ms"], "between 1 and the card's"),
    ];
    for (contents, options, cause) in cases {
        let (outcome, sandbox) = import(contents, options);
        outcome.exits(2).complains("cannot import trace").complains(cause);
        assert!(!sandbox.path("out.ron").exists());
    }
}

#[test]
fn the_trace_is_never_replaced() {
    let (_, sandbox) = import(NSIGHT_CSV, &[]);
    sandbox.run(&["import", "trace", "-o", "./trace"]).exits(2);
    assert_eq!(sandbox.read("trace"), NSIGHT_CSV);
}

pub fn public(name: &str) -> String {
    in_repository(&format!("../shared/data/public/{name}")).display().to_string()
}

#[test]
#[ignore = "needs the public traces in ../shared/data/public"]
fn public_traces_have_their_known_totals() {
    let sandbox = Sandbox::new();
    for (name, gpu, kernels, micros, jobs) in [
        ("a100_alexnet_2023.json.gz", "0", 79, 10_692.0, 2),
        ("a100_multistream_events.json.gz", "0", 3, 369.0, 1),
        ("a100_5streams.json.gz", "0", 6080, 401_445.0, 5),
        ("h100_bert_small.json.gz", "0", 60, 307.2, 1),
        ("h100_qwen05b.json.gz", "0", 1465, 45_432.7, 1),
        ("resnet50_2021-02.json.gz", "0", 9456, 649_808.0, 6),
        ("mfu_2gpu_before.sqlite", "0", 1993, 270_875.9, 15),
        ("mfu_2gpu_before.sqlite", "1", 2017, 264_324.7, 16),
        ("v100_trixi.sqlite", "0", 1, 13_935.6, 1),
        ("v100_trixi_cuda_gpu_trace.csv", "0", 1, 13_935.6, 1),
    ] {
        let summary =
            sandbox.run(&["import", &public(name), "--gpu", gpu, "-o", "out.ron", "--json"]).exits(0).json();
        assert_eq!(
            (&summary["kernels_read"], &summary["jobs_found"]),
            (&json!(kernels), &json!(jobs)),
            "{name}"
        );
        assert!((summary["kernel_time_us"].as_f64().unwrap() - micros).abs() < 0.051, "{name}: {summary}");
        cotenant_scenario::stored::read_workload(&sandbox.path("out.ron")).unwrap();
    }
    // The first of its two jobs spends 12 s on loading libraries.
    sandbox.run(&["import", &public("a100_alexnet_2023.json.gz")]).prints("26.15 ms of host gaps");
    sandbox.run(&["import", &public("edge_cpu_only.json.gz")]).exits(2).complains("no kernels");
    sandbox.run(&["import", &public("mfu_2gpu_before.sqlite")]).exits(2).complains("--gpu");
}

#[test]
#[ignore = "needs the public logs in ../shared/data/public"]
fn public_request_logs_have_their_known_spans() {
    for (name, requests, last_ms) in
        [("azure_llm_2023_code.csv", 8819, 3_435_948.056), ("orion_inter_arrival.json", 6240, 299_733.0)]
    {
        let read = cotenant_scenario::read_requests(public(name).as_ref(), &Default::default()).unwrap();
        assert_eq!((read.arrivals.len(), read.last().as_millis()), (requests, last_ms), "{name}");
    }
}

#[test]
fn a_dash_reads_a_trace_from_a_pipe() {
    let (sandbox, trace) = (Sandbox::new(), recorded("nerf"));
    let mut cat = Command::new("cat").arg(&trace).stdout(Stdio::piped()).spawn().unwrap();
    let piped = Outcome::of(sandbox.command(&["import", "-", "--json"]).stdin(cat.stdout.take().unwrap()));
    assert!(cat.wait().unwrap().success());
    assert_eq!(piped.exits(0).json(), sandbox.run(&["import", &trace, "--json"]).exits(0).json());
}
