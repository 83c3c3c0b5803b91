//! Predictions from solo traces, against what the same models did together on an H200.
//!
//! `cargo test --release --test cli real_models -- --include-ignored --nocapture` prints the errors.

use std::collections::{BTreeMap, BTreeSet};

use cotenant::{Backend, Results, Scenario};
use serde::Deserialize;

use crate::import::recorded;
use crate::support::{Sandbox, in_repository};

const ALL_SMS: u32 = 132;
const MODES: [&str; 3] = ["streams", "priority", "partition"];
/// The files of rows. A foreground in them that the list below does not name is reported as held out.
const RECORDINGS: &[&str] = &["pairs-1", "pairs-2", "pairs-3", "pairs-4", "pairs-5"];
const FITTED: &[&str] = &[
    "resnet50_b8",
    "llm_decode",
    "llm_prefill",
    "bert_b32",
    "vit_b16",
    "mobilenet_b64",
    "kv_decode_b16",
    "gpt_prefill",
    "recommender",
    "llm_batch_256",
    "unet_b8",
    "speech_b8",
    "convnext_b32",
    "vgg_fp32_b16",
    "lstm_b512",
    "experts",
    "graph_network",
    "fourier_b8",
    "video_b8",
    "training_b16",
];

#[derive(Deserialize)]
struct Pair {
    mode: String,
    foreground: String,
    background: String,
    foreground_sms: Option<u32>,
    foreground_solo_ms: f64,
    background_solo_ms: f64,
    foreground_median_ms: f64,
}

impl Pair {
    fn sms(&self) -> u32 {
        self.foreground_sms.unwrap_or(ALL_SMS)
    }

    fn setting(&self) -> (&str, &str, u32) {
        (&self.background, &self.mode, self.sms())
    }
}

fn pairs(files: &[&str]) -> Vec<Pair> {
    let read =
        |file| std::fs::read_to_string(in_repository(&format!("tests/data/h200/{file}.jsonl"))).unwrap();
    let text: String = files.iter().map(read).collect();
    text.lines()
        .filter(|row| row.contains(r#""t": "pair""#))
        .map(|row| serde_json::from_str(row).unwrap())
        .collect()
}

/// The median of a model's measured times alone on the whole card.
fn solo_ms(pairs: &[Pair], model: &str) -> f64 {
    let whole_card = pairs.iter().filter(|pair| pair.sms() == ALL_SMS);
    let both = whole_card
        .flat_map(|p| [(&p.foreground, p.foreground_solo_ms), (&p.background, p.background_solo_ms)]);
    let mut times: Vec<_> = both.filter(|(name, _)| *name == model).map(|(_, time)| time).collect();
    times.sort_by(f64::total_cmp);
    times[(times.len() - 1) / 2].midpoint(times[times.len() / 2])
}

/// Runs scenarios of recorded models, importing each when it is first named.
struct Bench(Sandbox);

impl Bench {
    /// Imports each of `models` as if it had been traced without `record_shapes`.
    fn without_shapes<'a>(models: impl Iterator<Item = &'a str>) -> Self {
        let sandbox = Sandbox::new();
        for model in models.collect::<BTreeSet<_>>() {
            let packed = flate2::read::GzDecoder::new(std::fs::File::open(recorded(model)).unwrap());
            sandbox.write("trace", std::io::read_to_string(packed).unwrap().replace("Input Dims", ""));
            sandbox
                .run(&["import", "trace", "--graph", "-o", &format!("{model}.ron")])
                .exits(0)
                .complains("was guessed");
        }
        Self(sandbox)
    }

    fn work(&self, model: &str) -> String {
        let file = format!("{model}.ron");
        if !self.0.path(&file).exists() {
            self.0.run(&["import", &recorded(model), "--graph", "-o", &file]).exits(0);
        }
        format!("work: File({file:?})")
    }

    fn run(&self, device: &str, policy: &str, millis: f64, tenants: &str) -> Results {
        let text = format!(
            r#"Scenario(device: "{device}", policy: {policy}, duration: "{millis:.0}ms", tenants: [{tenants}])"#
        );
        self.0.write("scenario.ron", text);
        Scenario::load(self.0.path("scenario.ron")).unwrap().run(Backend::Sim).unwrap()
    }

    fn latency(&self, policy: &str, millis: f64, tenants: &str) -> f64 {
        self.run("h200", policy, millis, tenants).tenants[0]
            .latency_ms
            .p50
            .expect("a job ends within the run")
    }

    /// How many times as long as on the whole card a kernel with these fields takes alone on `sms`.
    fn slowdown_on(&self, sms: u32, kernel: &str) -> f64 {
        self.0.write("kernel.ron", format!("Workload(version: 1, ops: [Kernel({kernel})])"));
        let on = |sms: &str| {
            let tenant =
                format!(r#"(name: "a", arrivals: At(["0ms"]), sms: {sms}, work: File("kernel.ron"))"#);
            self.latency("Native", 10.0, &tenant)
        };
        on(&format!("Count({sms})")) / on("All")
    }

    /// As it was measured: jobs back to back, once the background has been busy for a while.
    fn predict(&self, pair: &Pair) -> f64 {
        let (front, back) = match pair.sms() {
            ALL_SMS => ("All".into(), "All"),
            sms => (format!("Count({sms})"), "Rest"),
        };
        let tenants = format!(
            r#"(name: "front", priority: 1, deadline: "10s", joins: "10ms", arrivals: Backlogged, sms: {front}, {}),
               (name: "back", arrivals: Backlogged, sms: {back}, {})"#,
            self.work(&pair.foreground),
            self.work(&pair.background),
        );
        let millis = 10.0 + (3.6 * pair.foreground_median_ms).max(25.0);
        self.latency(if pair.mode == "priority" { "Priority" } else { "Native" }, millis, &tenants)
    }
}

fn error_pct(predicted: f64, measured: f64) -> f64 {
    (predicted / measured - 1.0).abs() * 100.0
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

#[test]
fn models_alone_take_their_measured_time_however_they_arrive() {
    let (bench, pairs) = (Bench(Sandbox::new()), pairs(&["pairs-1"]));
    for model in ["resnet50_b8", "bert_b32", "llm_decode", "llm_prefill"] {
        let measured = solo_ms(&pairs, model);
        for arrivals in ["Backlogged", "Every(\"1s\")"] {
            let tenant = format!(r#"(name: "alone", arrivals: {arrivals}, {})"#, bench.work(model));
            let predicted = bench.latency("Native", 8.0 * measured, &tenant);
            println!("{model:12} {arrivals:12} {predicted:6.2} ms, measured {measured:6.2} ms");
            assert!((predicted - measured).abs() <= (0.05 * measured).max(0.25), "{model}");
        }
    }
}

#[test]
fn products_with_their_own_tiles_take_whole_waves_in_a_partition() {
    let bench = Bench(Sandbox::new());
    let ratio = |kernel: &str| {
        let product =
            "solo_us: 1000.0, blocks: 132, threads: 384, registers: 168, persistent: true, tiles: 1320";
        bench.slowdown_on(96, &format!("{product}, {kernel}"))
    };
    assert!(error_pct(ratio("fixed_tiles: false"), 1.4) < 2.0);
    assert!(error_pct(ratio("fixed_tiles: true"), 2.0) < 2.0);
}

#[test]
fn a_product_near_peak_arithmetic_slows_with_its_sms_whatever_its_traffic() {
    let bench = Bench(Sandbox::new());
    let product =
        "solo_us: 570.0, blocks: 112, threads: 384, registers: 168, math: Tensor, bytes: 1800000000";
    assert!(bench.slowdown_on(32, &format!("{product}, flops: 3.6e11")) > 2.5);
    assert!(bench.slowdown_on(32, &format!("{product}, flops: 1e9")) < 1.7);
}

#[test]
fn a_short_product_pays_its_start_up_once_for_all_its_waves() {
    let bench = Bench(Sandbox::new());
    let slowdown = |micros: f64| {
        let product =
            format!("Kernel(solo_us: {micros:?}, blocks: 128, threads: 384, registers: 168, math: Tensor),");
        bench.0.write("products.ron", format!("Workload(version: 1, ops: [{}])", product.repeat(50)));
        let on = |sms: &str| {
            let tenant =
                format!(r#"(name: "a", arrivals: At(["0ms"]), sms: {sms}, work: File("products.ron"))"#);
            bench.latency("Native", 100.0, &tenant)
        };
        (on("Count(32)") - on("All")) * 1e3 / 50.0 / micros
    };
    // Three more waves, each without the start-up.
    assert!((2.2..2.7).contains(&slowdown(8.0)));
    assert!((2.9..3.4).contains(&slowdown(200.0)));
}

#[test]
fn a_kernel_well_short_of_the_bandwidth_slows_with_its_sms() {
    let bench = Bench(Sandbox::new());
    let pass = "solo_us: 500.0, blocks: 400000, threads: 128";
    assert!(bench.slowdown_on(64, &format!("{pass}, bytes: 1500000000")) > 1.5);
    assert!(bench.slowdown_on(64, &format!("{pass}, bytes: 2100000000")) < 1.3);
}

#[test]
fn tiny_blocks_that_wait_to_be_started_lose_little_on_fewer_sms() {
    let bench = Bench(Sandbox::new());
    let gather = "solo_us: 800.0, threads: 32, bytes: 600000000, memory_wait_pct: 100.0";
    assert!(bench.slowdown_on(96, &format!("{gather}, blocks: 1310720")) < 1.05);
    assert!(bench.slowdown_on(96, &format!("{gather}, blocks: 655360")) > 1.25);
}

#[test]
fn two_processes_take_turns_as_measured() {
    let bench = Bench(Sandbox::new());
    let tenants = format!(
        r#"(name: "camera", process: "a", deadline: "33ms", arrivals: Every("33ms"), {}),
           (name: "prefill", process: "b", arrivals: Backlogged, {})"#,
        bench.work("resnet50_b16"),
        bench.work("llm_prefill"),
    );
    let results = bench.run("h200", "Native", 2000.0, &tenants);
    let latency = &results.tenants[0].latency_ms;
    let steps = results.tenants[1].completed as f64 / 2.0;
    for (figure, predicted, measured) in [
        ("p50 ms", latency.p50.unwrap(), 25.04),
        ("p99 ms", latency.p99.unwrap(), 26.6),
        ("steps/s", steps, 20.58),
    ] {
        println!("two processes, {figure}: {predicted:.2}, measured {measured}");
        assert!(error_pct(predicted, measured) <= 10.0, "{figure}");
    }
}

#[test]
fn the_example_holds_what_import_writes() {
    let bench = Bench(Sandbox::new());
    for model in ["resnet50_b16", "llm_prefill"] {
        bench.work(model);
        let kept = in_repository(&format!("scenarios/workloads/{}.ron", model.replace('_', "-")));
        assert!(bench.0.read(&format!("{model}.ron")) == std::fs::read_to_string(kept).unwrap(), "{model}");
    }
}

#[test]
fn a_timing_corrects_its_own_partition_and_leaves_the_whole_card() {
    let bench = Bench(Sandbox::new());
    bench
        .0
        .run(&["import", &recorded("llm_decode"), "--graph", "--solo", "32=4ms", "-o", "timed.ron"])
        .exits(0);
    let time = |work: &str, sms| {
        bench.latency("Native", 20.0, &format!(r#"(name: "a", arrivals: Backlogged, sms: {sms}, {work})"#))
    };
    let (timed, plain) = (r#"work: File("timed.ron")"#, bench.work("llm_decode"));
    assert!(error_pct(time(timed, "Count(32)"), 4.0) < 2.0);
    assert!(time(timed, "Count(64)") > 1.3 * time(&plain, "Count(64)"));
    assert!(error_pct(time(timed, "All"), time(&plain, "All")) < 0.05);
}

#[test]
fn another_card_gets_a_scaled_estimate_and_a_warning() {
    let bench = Bench(Sandbox::new());
    let tenant = format!(r#"(name: "decode", arrivals: At(["0ms"]), {})"#, bench.work("llm_decode"));
    // It streams 4.3 GB of weights, at about 4,000 GB/s on the one card and 400 on the other.
    for (device, millis, warned) in [("h200", 1.3..1.7, false), ("rtx3070-laptop", 10.0..14.0, true)] {
        let results = bench.run(device, "Sliced", 50.0, &tenant);
        assert!(millis.contains(&results.tenants[0].latency_ms.p50.unwrap()), "{results}");
        assert_eq!(results.warnings.iter().any(|warning| warning.contains("traced on NVIDIA H200")), warned);
    }
}

#[test]
#[ignore = "simulates hundreds of pairs, which is slow in a debug build"]
fn pairs_are_predicted_from_solo_traces() {
    check_errors(&Bench(Sandbox::new()), &pairs(RECORDINGS));
}

#[test]
#[ignore = "simulates hundreds of pairs, which is slow in a debug build"]
fn pairs_are_predicted_from_solo_traces_without_shapes() {
    let pairs = pairs(RECORDINGS);
    check_errors(
        &Bench::without_shapes(pairs.iter().flat_map(|it| [&*it.foreground, &*it.background])),
        &pairs,
    );
}

/// Prints the errors by model, and holds their mean to 10% and the worst to a third.
fn check_errors(bench: &Bench, pairs: &[Pair]) {
    let among = |models: &[&str]| -> Vec<_> {
        pairs.iter().filter(|pair| models.contains(&pair.foreground.as_str())).collect()
    };
    let foregrounds: BTreeSet<_> = pairs.iter().map(|pair| pair.foreground.as_str()).collect();
    let held_out: Vec<_> = foregrounds.into_iter().filter(|model| !FITTED.contains(model)).collect();
    let solo = |pair: &Pair| solo_ms(pairs, &pair.foreground);
    let mut slowdowns: BTreeMap<_, Vec<f64>> = BTreeMap::new();
    for pair in among(FITTED) {
        slowdowns.entry(pair.setting()).or_default().push(pair.foreground_median_ms / solo(pair));
    }
    let by_sms = |pair: &Pair| solo(pair) * f64::from(ALL_SMS) / f64::from(pair.sms());
    let by_constant = |pair: &Pair| solo(pair) * mean(slowdowns[&pair.setting()].iter().copied());

    println!(
        "mean error, %   pairs    all  worst   bias    streams   priority  partition | by SMs  constant"
    );
    for (group, models) in [("FITTED", FITTED), ("HELD OUT", &held_out)] {
        let predictions: Vec<_> = among(models).into_iter().map(|pair| (pair, bench.predict(pair))).collect();
        let print = |label: &str, wanted: &dyn Fn(&Pair) -> bool| {
            let rows = || predictions.iter().copied().filter(|(pair, _)| wanted(pair));
            let error = |(pair, predicted): (&Pair, f64)| error_pct(predicted, pair.foreground_median_ms);
            let of_mode = |mode| format!("{:11.1}", mean(rows().filter(|row| row.0.mode == mode).map(error)));
            let naive =
                |guess: &dyn Fn(&Pair) -> f64| mean(rows().map(|(pair, _)| error((pair, guess(pair)))));
            let (all, worst) = (mean(rows().map(error)), rows().map(error).fold(0.0, f64::max));
            let bias =
                100.0 * mean(rows().map(|(pair, predicted)| predicted / pair.foreground_median_ms - 1.0));
            let (count, modes) = (rows().count(), MODES.map(of_mode).concat());
            println!(
                "{label:16}{count:5}{all:7.1}{worst:7.1}{bias:+7.1}{modes} |{:7.1}{:10.1}",
                naive(&by_sms),
                naive(&by_constant)
            );
            (all, worst)
        };
        let (all, worst) = print(group, &|_| true);
        for model in models {
            print(&format!("  {model}"), &|pair| pair.foreground == *model);
        }
        assert!(all <= 10.0 && worst <= 33.3, "{group}");
    }
}
