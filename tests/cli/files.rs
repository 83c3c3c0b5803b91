//! Outputs beside inputs, down pipes and under signals.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::symlink;
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Outcome, Sandbox};

const REQUESTS: &str = "time_s\n0\n0.1\n";
/// Would take many minutes, so a test that waits for its end has failed.
const ENDLESS: [&str; 3] = ["detector", "--duration", "2d"];

/// `in/s.ron`, which names a profile, a workload and a request log beside it.
fn scenario_with_files() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in/card.ron", sandbox.run(&["devices", "h100", "--ron"]).exits(0).stdout);
    sandbox.write(
        "in/model.ron",
        "Workload(version: 1, ops: [Kernel(solo_us: 100.0, blocks: 80, threads: 128)])",
    );
    sandbox.write("in/requests.csv", REQUESTS);
    let tenant = r#"(name: "a", arrivals: File("requests.csv"), work: File("model.ron"), deadline: "9ms")"#;
    sandbox
        .write("in/s.ron", format!(r#"Scenario(device: "card.ron", duration: "1s", tenants: [{tenant}])"#));
    sandbox
}

#[test]
fn no_output_replaces_a_file_that_the_scenario_names() {
    let sandbox = scenario_with_files();
    symlink("in/requests.csv", sandbox.path("soft")).unwrap();
    fs::hard_link(sandbox.path("in/requests.csv"), sandbox.path("hard")).unwrap();
    sandbox.write("in/other.csv", REQUESTS);
    for command in [
        "run in/s.ron --html in/requests.csv",
        "run in/s.ron --trace soft",
        "run in/s.ron --log hard",
        "run in/s.ron -o in/../in/model.ron",
        "run in/s.ron --device h200 -o in/card.ron",
        "run detector --device in/card.ron -o in/card.ron",
        "plan in/s.ron -o in/card.ron",
        "plan in/s.ron --html soft",
        "sweep in/s.ron -o in/requests.csv",
        "sweep in/s.ron --vary a.arrivals.path=other.csv -o in/other.csv",
        "sweep in/s.ron --vary a.arrivals.path=other.csv -o in/requests.csv",
        "validate in/s.ron -o in/model.ron",
        "exec --record in/model.ron -- cat in/model.ron",
    ] {
        sandbox.run(&command.split(' ').collect::<Vec<_>>()).exits(2).complains("already reads");
    }
    assert_eq!(sandbox.read("in/requests.csv"), REQUESTS);
}

#[test]
fn a_redirected_input_is_an_input() {
    let sandbox = Sandbox::new();
    sandbox.run(&["init"]).exits(0);
    let scenario = File::open(sandbox.path("scenario.ron")).unwrap();
    Outcome::of(sandbox.command(&["run", "-", "-o", "scenario.ron"]).stdin(scenario))
        .exits(2)
        .complains("already reads");
}

#[test]
fn two_outputs_share_nothing_but_a_device() {
    let sandbox = Sandbox::new();
    symlink("not-yet", sandbox.path("link")).unwrap();
    let run = |one, other| sandbox.run(&["run", "detector", "--duration", "1s", "-o", one, "--html", other]);
    run("link", "not-yet").exits(2).complains("already writes");
    run("-", "/dev/stdout").exits(2).complains("already writes");
    run("/dev/null", "/dev/null").exits(0).prints("detector");
}

#[test]
fn a_file_on_standard_output_is_alone_there() {
    let sandbox = scenario_with_files();
    for stdout in ["-", "/dev/stdout"] {
        let planned = sandbox.run(&["plan", "in/s.ron", "-o", stdout]).exits(0);
        sandbox.write("piped", planned.stdout);
        let mut run = sandbox.command(&["run", "-", "-o", stdout]);
        let outcome = Outcome::of(run.stdin(File::open(sandbox.path("piped")).unwrap())).exits(0);
        assert_eq!(outcome.complains("p99").json()["tenants"][0]["completed"], 2);
    }
}

/// Starts an endless run whose log goes down a pipe, and waits until the run is under way.
fn under_way(sandbox: &Sandbox, options: &[&str]) -> Child {
    let mut command = sandbox.command(&[&["run", "--log", "-"], &ENDLESS[..], options].concat());
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 20_000]).unwrap();
    child
}

#[test]
fn a_closed_pipe_ends_a_run_or_a_sweep() {
    let sandbox = Sandbox::new();
    let code_once_closed = |mut child: Child| {
        drop(child.stdout.take());
        child.wait().unwrap().code()
    };
    for command in ["run", "sweep"] {
        let child = sandbox.command(&[&[command], &ENDLESS[..]].concat()).stdout(Stdio::piped()).spawn();
        assert_eq!(code_once_closed(child.unwrap()), Some(0), "{command}");
    }
    assert_eq!(code_once_closed(under_way(&sandbox, &[])), Some(0));
    assert_eq!(code_once_closed(under_way(&sandbox, &["--set", "detector.expect.max_misses=0"])), Some(141));
    assert_eq!(code_once_closed(under_way(&sandbox, &["--trace", "trace.json"])), Some(141));
    assert_eq!(sandbox.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn a_signal_leaves_the_old_file_and_no_other() {
    let sandbox = Sandbox::new();
    sandbox.write("trace.json", "old");
    let mut child = under_way(&sandbox, &["--trace", "trace.json"]);
    // Not SIGINT, which a test that was started in the background inherits as ignored.
    kill(Pid::from_raw(child.id() as i32), Signal::SIGKILL).unwrap();
    child.wait().unwrap();
    assert_eq!((sandbox.path("").read_dir().unwrap().count(), &*sandbox.read("trace.json")), (1, "old"));
}

#[test]
fn every_command_says_how_a_request_log_was_read_and_what_is_left_out() {
    let sandbox = scenario_with_files();
    for command in ["run", "check", "plan", "sweep"] {
        let outcome = sandbox.run(&[command, "in/s.ron", "--duration", "50ms"]).exits(0);
        outcome.complains(r#"column "time_s", as timestamps in seconds"#).complains("1 of the 2 requests");
    }
}
