//! `exec --record`

use super::{Rig, stubbed};
use crate::support::{Sandbox, in_repository};

/// The kernels in the recorded job, and the median latency in milliseconds that the simulator gives it.
fn record(rig: &Rig, arguments: &str) -> (usize, f64) {
    rig.run(&format!("exec --record job.ron -- {} {arguments}", stubbed("job", "launcher")))
        .exits(0)
        .complains("wrote job.ron");
    let tenant = "(name: \"a\", arrivals: Every(\"400ms\"), work: File(\"job.ron\"))";
    rig.sandbox.write("s.ron", format!("Scenario(device: \"h200\", duration: \"1s\", tenants: [{tenant}])"));
    let latency = rig.run("run s.ron --json").exits(0).json()["tenants"][0]["latency_ms"]["p50"].as_f64();
    (rig.sandbox.read("job.ron").matches("stub kernel").count(), latency.unwrap())
}

#[test]
fn a_recording_gives_the_simulator_the_programs_job() {
    let (kernels, latency) = record(&Rig::idle(), "jobs=9 kernels=5 kernel=20000 script=h60000,h60000");
    assert!(kernels == 5 && (95.0..120.0).contains(&latency), "{kernels} kernels take {latency} ms");
}

#[test]
fn a_graph_is_recorded_as_its_kernels() {
    let arguments = "route=graph jobs=12 kernels=1 kernel=20000 script=h60000,h60000";
    let (kernels, latency) = record(&Rig::new(""), arguments);
    assert!(kernels == 3 && (55.0..75.0).contains(&latency), "{kernels} kernels take {latency} ms");
}

/// The operations of the recorded job, with a `|` for each wait.
fn outline(rig: &Rig) -> String {
    let letter = |line: &str| {
        let kinds = [("to_host", "o"), ("Copy(", "i"), ("Memset(", "f"), ("memcpy", "d"), ("Kernel(", "k")];
        let (_, letter) = kinds.into_iter().find(|(word, _)| line.contains(word))?;
        Some(format!("{}{letter}", if line.contains("sync_us") { "|" } else { "" }))
    };
    rig.sandbox.read("job.ron").lines().filter_map(letter).collect()
}

#[test]
fn an_eager_program_keeps_its_copies_waits_and_host_gaps() {
    // The first 10 ms on the host pass behind a kernel of 40, and the 30 after the wait cannot. A busy host only adds.
    let script = "script=i4096,k40000,h10000,k10001,w,h30000,f64,d64,k10002,O64,I128,k10003";
    let rig = Rig::idle();
    let (_, latency) = record(&rig, &format!("jobs=7 kernels=0 period=250 {script}"));
    assert_eq!(outline(&rig), "ikk|fdko|i|k");
    assert!((90.0..190.0).contains(&latency), "{latency} ms");

    // With the first kernel 100 ms longer, the gap after the wait still comes on top of it.
    let text = rig.sandbox.read("job.ron");
    let first = text.lines().find(|line| line.contains("Kernel(")).unwrap();
    rig.sandbox.write("job.ron", text.replacen(first, &first.replace("solo_us: ", "solo_us: 1"), 1));
    let longer =
        rig.run("run s.ron --json").exits(0).json()["tenants"][0]["latency_ms"]["max"].as_f64().unwrap();
    assert!(longer > 180.0, "{longer} ms");
}

#[test]
fn the_work_before_a_job_is_kept_and_the_sleep_before_it_is_not() {
    let (_, latency) = record(&Rig::idle(), "jobs=6 kernels=1 kernel=10000 script=h60000,h60000,c40000");
    assert!((38.0..100.0).contains(&latency), "{latency} ms");
}

#[test]
fn a_kernel_that_ends_just_before_the_exit_is_recorded() {
    assert_eq!(record(&Rig::idle(), "jobs=1 kernels=1 kernel=200 act=exit").0, 1);
}

#[test]
fn a_program_that_launches_nothing_leaves_the_old_file() {
    let rig = Rig::idle();
    rig.sandbox.write("job.ron", "old");
    rig.run("exec --record job.ron -- true").exits(2).complains("no kernel passed the gate");
    rig.run("exec --record job.ron -- false").exits(1).complains("job.ron is not written");
    rig.run("exec --record no/such/folder.ron -- touch ran").exits(2);
    assert!(rig.sandbox.read("job.ron") == "old" && !rig.sandbox.path("ran").exists());
}

#[test]
fn the_simulator_predicts_the_gated_run_on_an_h100_from_its_recordings() {
    let folder = in_repository("measure/rows/h100");
    let rows = std::fs::read_to_string(folder.join("slices.jsonl")).unwrap();
    let mut rows = rows.lines().map(|row| serde_json::from_str::<serde_json::Value>(row).unwrap());
    let card = rows.find(|row| row["t"] == "gated").unwrap();
    let run =
        Sandbox::new().run(&["run", folder.join("pair.ron").to_str().unwrap(), "--json"]).exits(0).json();
    let figure = |value: &serde_json::Value| value.as_f64().unwrap();
    let p99 = figure(&run["tenants"][0]["latency_ms"]["p99"]) / figure(&card["p99_ms"]);
    let steps = figure(&run["tenants"][1]["completed"]) / 5.0 / figure(&card["background_steps_s"]);
    assert!(
        [p99, steps].iter().all(|ratio| (0.9..1.1).contains(ratio)),
        "{p99} and {steps} times the card's"
    );
}

#[test]
fn copies_by_other_calls_are_listed_and_batches_are_counted() {
    let (rig, program) = (Rig::idle(), stubbed("job", "launcher"));
    // Its jobs are declared, and end with a kernel, so nothing depends on the host's speed.
    let job = "jobs=4 kernels=1 pause=1 script=u4096,F16,k100,v2048,P500,b1024";
    rig.run(&format!("exec --record job.ron -- {program} {job}"))
        .exits(0)
        .complains("batched copies are left out (8 in the whole run, with at least 8 KiB)");
    assert_eq!(outline(&rig).replace('|', ""), "ifkoik");
    let text = rig.sandbox.read("job.ron");
    assert!([4096, 2048, 1000].iter().all(|bytes| text.contains(&format!("Copy(bytes: {bytes},"))), "{text}");
}
