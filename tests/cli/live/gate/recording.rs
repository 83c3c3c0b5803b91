//! `exec --record`

use super::{Rig, stubbed};

/// The kernels in the recorded job, and the median latency in milliseconds that the simulator gives it.
fn record(rig: &Rig, arguments: &str) -> (usize, f64) {
    rig.run(&format!("exec --record job.ron -- {} {arguments}", stubbed("job", "launcher")))
        .exits(0)
        .complains("wrote job.ron");
    let tenant = "(name: \"a\", arrivals: Every(\"100ms\"), work: File(\"job.ron\"))";
    rig.sandbox.write("s.ron", format!("Scenario(device: \"h200\", duration: \"1s\", tenants: [{tenant}])"));
    let latency = rig.run("run s.ron --json").exits(0).json()["tenants"][0]["latency_ms"]["p50"].as_f64();
    (rig.sandbox.read("job.ron").matches("stub kernel").count(), latency.unwrap())
}

#[test]
fn a_recording_gives_the_simulator_the_programs_job() {
    let (kernels, latency) = record(&Rig::idle(), "jobs=12 kernels=5 kernel=4000 period=40");
    assert!(kernels == 5 && (19.0..24.0).contains(&latency), "{kernels} kernels take {latency} ms");
}

#[test]
fn a_graph_is_recorded_as_its_kernels() {
    let (kernels, latency) = record(&Rig::new(""), "route=graph jobs=20 kernels=1 kernel=4000 period=30");
    assert!(kernels == 3 && (11.0..15.0).contains(&latency), "{kernels} kernels take {latency} ms");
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
