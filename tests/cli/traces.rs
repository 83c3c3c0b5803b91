//! `cotenant import` loses no work and invents none, and refuses other formats as what they are.

use cotenant::{Backend, Scenario};
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::import::{host, import, kernel, public, trace, with};
use crate::support::{Sandbox, in_repository};

fn case(name: &str) -> Vec<u8> {
    std::fs::read(in_repository(&format!("tests/data/traces/{name}"))).unwrap()
}

fn summary(contents: impl AsRef<[u8]>) -> Value {
    import(contents, &[]).0.exits(0).json()
}

/// The jobs found, and the kernels of the one written.
fn shape(summary: &Value) -> [u64; 2] {
    [&summary["jobs_found"], &summary["job"]["kernels"]].map(|count| count.as_u64().unwrap())
}

fn left_out(summary: &Value) -> Vec<(&str, f64)> {
    let parts = summary["gpu_time"]["left_out"].as_array().unwrap().iter();
    parts.map(|part| (part["reason"].as_str().unwrap(), part["time_us"].as_f64().unwrap())).collect()
}

/// The milliseconds of one imported job alone.
fn alone(contents: impl AsRef<[u8]>, device: &str, sms: &str) -> f64 {
    let (outcome, sandbox) = import(contents, &[]);
    outcome.exits(0);
    simulated(&sandbox, device, sms)
}

fn simulated(sandbox: &Sandbox, device: &str, sms: &str) -> f64 {
    let tenant = format!(r#"(name: "a", arrivals: At(["0ms"]), sms: {sms}, work: File("out.ron"))"#);
    let scenario =
        format!(r#"Scenario(device: "{device}", policy: Native, duration: "100s", tenants: [{tenant}])"#);
    sandbox.write("scenario.ron", scenario);
    let results = Scenario::load(sandbox.path("scenario.ron")).unwrap().run(Backend::Sim).unwrap();
    results.tenants[0].latency_ms.p50.unwrap()
}

#[track_caller]
fn assert_near(value: f64, expected: f64, percent: f64) {
    assert!(
        (value / expected - 1.0).abs() * 100.0 <= percent,
        "{value} is not within {percent}% of {expected}"
    );
}

/// The graph-level trace after an SQL `change`.
fn graph_level(change: &str) -> Vec<u8> {
    let sandbox = Sandbox::new();
    sandbox.write("trace", case("graph-level.sqlite"));
    Connection::open(sandbox.path("trace")).unwrap().execute_batch(change).unwrap();
    std::fs::read(sandbox.path("trace")).unwrap()
}

/// An Nsight report with a row for each name, start and time in microseconds. Only kernels have a grid.
fn nsight_csv(rows: impl IntoIterator<Item = (&'static str, u64, u64)>) -> String {
    let row = |(name, start, time): (&str, u64, u64)| {
        let launch = if name.starts_with('[') { ",,,,,,80" } else { "1056,1,1,256,1,1," };
        format!("{start},{time},{launch},NVIDIA H100 80GB HBM3 (0),7,{name}\n")
    };
    let header = "Start (us),Duration (us),GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Bytes (MB),Device,Strm,Name\n";
    header.to_owned() + &rows.into_iter().map(row).collect::<String>()
}

/// A program as PyTorch traces it, written a call at a time.
#[derive(Default)]
struct Program {
    events: Vec<Value>,
    now: u64,
    busy_until: u64,
}

impl Program {
    fn issue(&mut self, call: &str, blocks: bool, mut activity: Value) -> &mut Self {
        let (id, start) = (self.events.len() as u64 + 1, self.busy_until.max(self.now + 5));
        self.busy_until = start + activity["dur"].as_u64().unwrap();
        activity["ts"] = start.into();
        let took = if blocks { self.busy_until - self.now } else { 4 };
        let call = host("cuda_runtime", call, self.now, took);
        self.events.extend([call, activity].map(|event| with(event, "correlation", id)));
        self.sleep(took + 1)
    }

    fn launch(&mut self, name: &str, time: u64) -> &mut Self {
        self.issue("cudaLaunchKernel", false, kernel(name, 0, time))
    }

    fn copy(&mut self, way: &str, bytes: u64, time: u64) -> &mut Self {
        let args = json!({"device": 0, "stream": 7, "bytes": bytes});
        self.issue("cudaMemcpy", true, json!({"cat": "gpu_memcpy", "name": way, "dur": time, "args": args}))
    }

    fn wait(&mut self) -> &mut Self {
        let took = self.busy_until.saturating_sub(self.now);
        self.events.push(host("cuda_runtime", "cudaDeviceSynchronize", self.now, took));
        self.sleep(took + 1)
    }

    fn sleep(&mut self, time: u64) -> &mut Self {
        self.now += time;
        self
    }

    fn times(&mut self, count: u64, each: impl Fn(&mut Self, u64) -> &mut Self) -> &mut Self {
        (0..count).fold(self, each)
    }

    fn trace(&self) -> String {
        trace(&self.events)
    }
}

#[test]
fn graphs_that_nsight_timed_whole_are_kept() {
    let found = summary(case("graph-level.sqlite"));
    assert_eq!((shape(&found), &found["job"]["kernel_time_us"]), ([30, 3], &json!(12_040.0)));
    assert_eq!(left_out(&found), []);
    assert_near(alone(case("graph-level.sqlite"), "h100", "All"), 12.04, 1.0);
    for (change, kernels, micros) in [
        ("DROP TABLE CUPTI_ACTIVITY_KIND_KERNEL", 1, 12_000.0),
        ("UPDATE CUPTI_ACTIVITY_KIND_GRAPH_TRACE SET graphId = correlationId", 3, 12_040.0),
        // A graph whose node is in the trace too counts once.
        (
            "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, streamId, correlationId, globalPid)
             SELECT start, end, deviceId, streamId, correlationId, globalPid FROM CUPTI_ACTIVITY_KIND_GRAPH_TRACE",
            3,
            12_040.0,
        ),
    ] {
        let found = summary(graph_level(change));
        assert_eq!((shape(&found), &found["job"]["kernel_time_us"]), ([30, kernels], &json!(micros)), "{change}");
    }
}

#[test]
fn a_trace_that_lacks_its_graphs_is_refused_with_the_flag() {
    let around = |job: u64| [("copy", job * 33_000, 20), ("argmax", job * 33_000 + 12_040, 20)];
    let graphs = (0..8).map(|job| ("[CUDA Graph]", job * 33_000 + 30, 12_000));
    let omitted = nsight_csv((0..8).flat_map(around));
    for contents in [graph_level("DROP TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE"), omitted.clone().into_bytes()]
    {
        import(contents, &[]).0.exits(2).complains("--cuda-graph-trace=node");
    }
    import(omitted, &["--jobs", "8"]).0.exits(0).complains("omits CUDA graphs");
    assert_eq!(summary(nsight_csv((0..8).flat_map(around).chain(graphs)))["job"]["kernel_time_us"], 12_040.0);
}

#[test]
fn work_outside_the_typical_job_is_named_with_its_time() {
    let (outcome, sandbox) = import(case("prefill-dropped.json"), &[]);
    let found = outcome.exits(0).complains("20 ms of the 41 ms").complains("prompt_a, prompt_b").json();
    assert_eq!(left_out(&found), [("before_jobs", 20_000.0)]);
    assert_eq!(
        (&found["gpu_time"]["jobs"], &found["gpu_time"]["in_workload_us"]),
        (&json!(7), &json!(21_000.0))
    );
    sandbox.run(&["import", "trace"]).prints("left out 20 ms before the first job");
    let whole = sandbox.run(&["import", "trace", "--jobs", "1", "--json"]).json();
    assert_eq!((left_out(&whole), &whole["job"]["kernel_time_us"]), (vec![], &json!(41_000.0)));
}

#[test]
fn every_way_of_being_left_out_is_told_apart() {
    let mut events = vec![kernel("load", 0, 7), kernel("log", 15_000, 11), kernel("save", 90_000, 13)];
    let steps = [("a", 100), ("a", 100), ("a", 130), ("a", 900), ("a", 100), ("b", 100)];
    for (start, (name, time)) in (10_000..).step_by(10_000).zip(steps) {
        events.extend([host("user_annotation", "ProfilerStep#1", start, 1000), kernel(name, start, time)]);
    }
    events.push(with(kernel("a", 0, 17), "device", 1));
    let found = import(trace(&events), &["--gpu", "0"]).0.exits(0).json();
    let parts = [
        ("before_jobs", 7.0),
        ("between_jobs", 11.0),
        ("after_jobs", 13.0),
        ("unlike_jobs", 1000.0),
        ("variation", 30.0),
        ("other_gpus", 17.0),
    ];
    assert_eq!(left_out(&found), parts);
    assert_eq!([&found["gpu_time"]["in_workload_us"], &found["gpu_time"]["total_us"]], [400.0, 1478.0]);
}

#[test]
fn the_layers_of_one_pass_are_one_job() {
    assert_eq!(shape(&summary(case("layers-as-jobs.json"))), [1, 20]);
    assert_near(alone(case("layers-as-jobs.json"), "h100", "All"), 6.22, 1.0);

    let layer =
        |at: u64| [("a", at, 400), ("[CUDA memcpy Device-to-Device]", at + 400, 300), ("b", at + 700, 300)];
    let rows =
        [("stem", 0, 1000), ("head", 7000, 100)].into_iter().chain((1..7).flat_map(|at| layer(at * 1000)));
    assert_eq!(shape(&summary(nsight_csv(rows))), [1, 14]);

    let mut slow_host = Program::default();
    slow_host
        .launch("stem", 50)
        .times(6, |it, _| it.launch("a", 20).launch("b", 20).sleep(300).launch("c", 20));
    assert_eq!(shape(&summary(slow_host.launch("head", 50).wait().trace())), [1, 20]);
}

#[test]
fn jobs_end_where_the_program_fetches_its_result_and_may_vary_in_size() {
    let mut fetching = Program::default();
    fetching
        .times(4, |it, _| it.times(3, |it, _| it.launch("a", 50).launch("b", 50)).copy("Memcpy DtoH", 64, 2));
    assert_eq!(shape(&summary(fetching.trace())), [4, 6]);

    let mut growing = Program::default();
    growing.times(5, |it, step| {
        let mut attention = kernel("attention", 0, 100 + step);
        attention["args"]["grid"][0] = (1000 + step).into();
        it.launch("a", 50).issue("cudaLaunchKernel", false, attention).wait()
    });
    let found = summary(growing.trace());
    assert_eq!((shape(&found), &found["job"]["kernel_time_us"]), ([5, 2], &json!(152.0)));
}

#[test]
fn weights_that_are_loaded_before_the_first_job_are_not_in_every_job() {
    let mut program = Program::default();
    program.copy("Memcpy HtoD", 1 << 30, 90_000).times(2, |it, _| it.launch("a", 50).launch("b", 50).wait());
    let found = summary(program.trace());
    assert_eq!((&found["job"]["copies"], left_out(&found)), (&json!(0), vec![("unlike_jobs", 90_100.0)]));
}

#[test]
fn copies_take_their_traced_time_unless_another_cards_link_is_slower() {
    assert_near(alone(case("slow-copy.json"), "h100", "All"), 16.3, 0.5);
    assert_near(alone(case("slow-copy.json"), "h200", "All"), 16.3, 1.5);
    // 200 GB/s on the H200 that it was traced on, and the H100's 51.6.
    let quick = Program::default().copy("Memcpy HtoD", 1_000_000_000, 5000).launch("a", 10).trace();
    assert_near(alone(&quick, "h200", "All"), 5.02, 1.0);
    assert_near(alone(&quick, "h100", "All"), 19.4, 1.0);
}

#[test]
fn memsets_and_device_copies_are_not_counted_as_kernels() {
    let (outcome, sandbox) = import(case("memset-counted.json"), &[]);
    let job = &outcome.exits(0).json()["job"];
    assert_eq!((&job["kernels"], &job["memsets"]), (&json!(2), &json!(1)));
    sandbox.run(&["import", "trace"]).prints("one job  2 kernels (0 persistent), 1 memset on");
    assert_eq!(summary(case("layers-as-jobs.json"))["job"]["device_copies"], 6);
}

#[test]
fn a_products_bound_is_inferred_from_its_launch_and_its_time() {
    for name in ["decode-gemm-with-shapes.json", "decode-gemm.json"] {
        assert_near(alone(case(name), "h100", "Count(32)"), 0.131, 5.0);
    }
    // The part of an A100's bandwidth that it is taken to use.
    let traffic = |name: &str, blocks: u64, time: u64| {
        let mut product = kernel(&format!("ampere_bf16_s16816gemm_bf16_{name}"), 0, time);
        product["args"]["grid"][0] = blocks.into();
        let found = import(json!([product]).to_string(), &["--card", "A100"]).0.exits(0).json();
        found["job"]["bytes"].as_f64().unwrap() / (time as f64 * 1555e3)
    };
    // One token through 4,096 by 14,336 weights, and then 4,096 tokens.
    assert_near(traffic("64x64_sliced1x2_ldg8_f2f_stages_64x6_tn", 224, 88), 0.86, 10.0);
    assert_near(traffic("256x128_ldg8_f2f_stages_64x3_tn", 1792, 2200), 0.078, 20.0);
}

#[test]
fn trtexecs_exports_are_read() {
    for (name, jobs_and_kernels) in [("trtexec-profile.json", [1, 2]), ("trtexec-times.json", [3, 1])] {
        let found = summary(case(name));
        assert_eq!((shape(&found), &found["job"]["kernel_time_us"]), (jobs_and_kernels, &json!(4000.0)));
        assert_near(alone(case(name), "h100", "All"), 4.0, 1.0);
    }
    let times = String::from_utf8(case("trtexec-times.json")).unwrap();
    let copying = times.replace("\"h2dMs\": 0", "\"h2dMs\": 1.5").replace("\"d2hMs\": 0", "\"outMs\": 0.5");
    assert_near(alone(copying, "h100", "All"), 6.0, 1.0);
    for (from, to, cause) in [
        ("\"computeMs\": 4.0", "\"computeMs\": 8.0", "--infStreams=1"),
        ("\"computeMs\": 4.0", "\"computeMs\": -4.0", "-4 ms cannot be a time"),
        ("}]", "}, {\"latencyMs\": 4.0}]", "`computeMs`"),
    ] {
        import(times.replace(from, to), &[]).0.exits(2).complains(cause);
    }
}

#[test]
fn other_formats_are_refused_as_what_they_are() {
    let nvprof = graph_level("ALTER TABLE StringIds RENAME TO StringTable");
    let onnx =
        json!([host("Session", "model_run", 0, 9), host("Kernel", "MemcpyHostToDevice", 1, 5)]).to_string();
    let chrome = json!([host("fee", "main", 0, 9)]).to_string();
    let cases: [(&[u8], &str); 15] = [
        (&case("tf-timeline.json"), "a TensorFlow or JAX timeline; profile the program with `nsys profile"),
        (&case("ncu.csv"), "Nsight Compute"),
        (b"==PROF== Connected to process 7\n", "Nsight Compute"),
        (b"\"Start\",\"Duration\",\"Grid X\",\"Grid Y\",\"Grid Z\",\"Name\"\nus,us,,,,\n", "nvprof"),
        (&nvprof, "nvprof"),
        (onnx.as_bytes(), "ONNX Runtime"),
        (chrome.as_bytes(), "another profiler"),
        (b"Time (%),Total Time (ns),Instances,Name\n100,9,1,k\n", "summary"),
        (b" Start (ns)  Duration (ns)  GrdX  Name\n 1  2  3  k\n", "not in CSV"),
        (b"[{\"Start (ns)\": 1, \"Duration (ns)\": 2, \"GrdX\": 3, \"Name\": \"k\"}]", "not in CSV"),
        (b"Index,KernelName,BeginNs,EndNs\n0,k,1,2\n", "AMD"),
        (b"&&&& RUNNING TensorRT.trtexec [TensorRT v100700]\n", "--exportProfile"),
        (b"PK\x03\x04\x14\0\0\0", "archive"),
        (b"// One job\nWorkload(\n    version: 1,\n", "work: File"),
        (b"[{\"timestamp\": 0.5}]", "a request log needs no import"),
    ];
    for (contents, what) in cases {
        import(contents, &[]).0.exits(2).complains(what);
    }
}

/// The public traces, and the GPU to take from each.
const PUBLIC: [(&str, &str); 10] = [
    ("a100_alexnet_2023.json.gz", "0"),
    ("a100_multistream_events.json.gz", "0"),
    ("a100_5streams.json.gz", "0"),
    ("h100_bert_small.json.gz", "0"),
    ("h100_qwen05b.json.gz", "0"),
    ("resnet50_2021-02.json.gz", "0"),
    ("mfu_2gpu_before.sqlite", "0"),
    ("mfu_2gpu_before.sqlite", "1"),
    ("v100_trixi.sqlite", "0"),
    ("v100_trixi_cuda_gpu_trace.csv", "0"),
];

/// The microseconds of everything that a trace's GPUs did, read without the importer.
fn gpu_time_in(path: &str) -> f64 {
    if path.ends_with(".sqlite") {
        let database = Connection::open_with_flags(path, rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
        let sum = |kind| format!("SELECT total(end - start) / 1e3 FROM CUPTI_ACTIVITY_KIND_{kind}");
        let sum = |kind| database.query_row(&sum(kind), [], |row| row.get::<_, f64>(0)).ok();
        ["KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE"].into_iter().filter_map(sum).sum()
    } else if path.ends_with(".csv") {
        let nanos = |line: &str| line.split(',').nth(1).unwrap().parse::<f64>().unwrap();
        std::fs::read_to_string(path).unwrap().lines().skip(1).map(nanos).sum::<f64>() / 1e3
    } else {
        let text = std::io::read_to_string(flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap()));
        let trace: Value = serde_json::from_str(&text.unwrap()).unwrap();
        let kinds = ["kernel", "Kernel", "gpu_memcpy", "Memcpy", "gpu_memset", "Memset"];
        let events = trace["traceEvents"].as_array().unwrap().iter();
        events
            .filter(|event| kinds.iter().any(|kind| event["cat"] == *kind))
            .filter_map(|it| it["dur"].as_f64())
            .sum()
    }
}

#[test]
#[ignore = "needs the public traces in ../shared/data/public"]
fn public_traces_account_for_their_gpu_time() {
    let sandbox = Sandbox::new();
    for (name, gpu) in PUBLIC {
        let found =
            sandbox.run(&["import", &public(name), "--gpu", gpu, "-o", "out.ron", "--json"]).exits(0).json();
        let time = |rest: &str| rest.split([',', ')']).next().unwrap().parse::<f64>().unwrap();
        let written: f64 = sandbox.read("out.ron").split("solo_us: ").skip(1).map(time).sum();
        let kept = written * found["gpu_time"]["jobs"].as_f64().unwrap();
        let named: f64 = left_out(&found).iter().map(|part| part.1).sum();
        let traced = gpu_time_in(&public(name));
        println!("{name:32} GPU {gpu}: {kept:9.1} us kept, {named:9.1} named, of {traced:9.1}");
        assert_near(kept + named, traced, 0.01);
    }
}

#[test]
fn a_trace_from_a_card_of_the_catalogue_runs_on_it() {
    assert_near(alone(case("rtx4090.json"), "rtx4090", "All"), 1.0, 5.0);
}

#[test]
#[ignore = "needs the public traces in ../shared/data/public"]
fn public_traces_take_their_traced_time_on_their_own_cards() {
    for (name, gpu) in PUBLIC {
        let (outcome, sandbox) = import(std::fs::read(public(name)).unwrap(), &["--gpu", gpu]);
        let found = outcome.exits(0).json();
        let Some(card) = found["card"].as_str().filter(|card| !card.is_empty()) else { continue };
        let (simulated, traced) =
            (simulated(&sandbox, card, "All"), found["job"]["elapsed_us"].as_f64().unwrap() / 1e3);
        println!("{name:32} {card:28} {simulated:9.3} ms, traced {traced:9.3}");
        assert_near(simulated, traced, 10.0);
    }
}
