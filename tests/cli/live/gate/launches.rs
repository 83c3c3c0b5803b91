//! Every way of launching passes the gate, and programs that do not launch are left alone.

use super::{MS, Rig, stubbed};
use crate::support::{Outcome, in_repository};

/// A daemon with a foreground that has nothing to do, so that all background is sliced.
fn contended() -> (Rig, super::Program) {
    let rig = Rig::new("");
    let (idle, _) = rig.launcher("idle", "--deadline 100ms", "jobs=0");
    (rig, idle)
}

#[test]
fn every_route_is_counted_and_bounded_by_time() {
    let (rig, _idle) = contended();
    let plain = ["linked", "extended", "cooperative", "default", "next", "green"];
    for route in plain.into_iter().chain(["dlsym", "dlsym-per-thread", "address", "address-per-thread"]) {
        let (mut program, _) =
            rig.launcher(route, "", &format!("route={route} jobs=1 kernels=40 kernel=2000"));
        program.await_text("finished");
        let (gate, launches) = (rig.gate(route), rig.launches(route));
        assert_eq!((gate.launches, gate.kernels, launches.len()), (40, 40, 40), "{route}");
        let deepest = launches.iter().map(|it| it.start - it.called).max().unwrap();
        assert!(deepest < 8 * MS && gate.held > 20, "{route} queued {deepest} ns of 80 ms: {gate:?}");
        program.finish();
    }
}

#[test]
fn short_kernels_queue_many_deep() {
    let (rig, _idle) = contended();
    let (mut program, _) = rig.launcher("short", "", "jobs=1 kernels=2000 kernel=100");
    program.await_text("finished");
    let depths: Vec<_> = rig.launches("short").iter().map(|it| (it.start - it.called) / 100_000).collect();
    let deepest = depths.into_iter().max().unwrap();
    assert!((4..100).contains(&deepest), "{deepest} kernels were in flight");
}

#[test]
fn a_capture_is_left_alone_and_its_graph_counts_its_kernels() {
    let (rig, _idle) = contended();
    for route in ["graph", "recapture"] {
        let (mut program, _) = rig.launcher(route, "", &format!("route={route} jobs=2 kernels=5"));
        program.await_text("finished");
        let gate = rig.gate(route);
        assert_eq!((gate.launches, gate.kernels), (9 + 10, 9 + 10 * 3));
        program.finish();
    }
}

#[test]
fn a_backgrounds_long_graph_runs_in_parts_that_follow_its_changes() {
    let (rig, _idle) = contended();
    let micros = |route: &str, name: &str, options| {
        let (mut program, _) =
            rig.launcher(name, options, &format!("route={route} jobs=1 kernels=1 kernel=2000"));
        program.await_text("finished");
        assert_eq!(rig.gate(name).launches, 6);
        program.finish();
        rig.launches(name).iter().map(|it| (it.end - it.start) / 1000).collect::<Vec<_>>()
    };
    // It runs whole until it has been timed.
    let set = [vec![1], vec![2_000; 19]].concat();
    assert_eq!(micros("update", "a", ""), [vec![40_000], vec![2_000; 40], vec![4_000; 60]].concat());
    assert_eq!(micros("set", "b", ""), [vec![40_000], vec![2_000; 40], set.repeat(3)].concat());
    assert_eq!(micros("set-first", "c", ""), [vec![38_001], set.repeat(5)].concat());
    assert_eq!(micros("update", "d", "--deadline 1s"), [[40_000; 3], [80_000; 3]].concat());
}

#[test]
fn threads_forks_resets_and_kernels_that_wait_for_later_ones_all_finish() {
    let (rig, _idle) = contended();
    let cases =
        [("threads=4", 120), ("act=fork", 33), ("act=reset", 30), ("act=detach", 30), ("act=spin", 48)];
    for (index, (arguments, launches)) in cases.into_iter().enumerate() {
        let name = format!("case{index}");
        let (mut program, _) = rig.launcher(&name, "", &format!("jobs=3 {arguments}"));
        program.await_text("finished");
        rig.await_gate(&name, |gate| gate.processes == 1 && gate.launches == launches);
        program.finish();
    }
}

#[test]
fn a_library_can_launch_while_it_is_being_loaded() {
    let rig = Rig::new("");
    let (mut program, _) = rig.launcher("host", "--deadline 1s", "jobs=1 kernels=0 act=plug");
    program.await_text("finished");
    assert_eq!(rig.gate("host").launches, 3);
}

#[test]
fn a_library_that_makes_the_programs_first_call_while_it_is_being_loaded_is_governed() {
    let rig = Rig::new("");
    for (name, code) in [("1GiB", "2"), ("4GiB", "0")] {
        let command = stubbed(name, "launcher first=plug jobs=0");
        let mut program = rig.exec(&format!("--name {name} --vram {name} -- {command}"));
        assert_eq!(program.await_text("allocation of 2 GiB gave "), code);
        program.await_text("finished");
        assert_eq!(rig.gate(name).launches, 3);
        program.finish();
    }
}

#[test]
fn a_tenant_started_by_a_tenant_has_its_own_gate_or_none() {
    let rig = Rig::new("");
    let inner = |options| {
        let show = "sh -c 'echo $LD_PRELOAD $COTENANT_GATE'";
        let cotenant = env!("CARGO_BIN_EXE_cotenant");
        let mut outer = rig.cotenant(&format!("exec -- '{cotenant}' exec --name inner {options} -- {show}"));
        Outcome::of(outer.env("LD_PRELOAD", "libm.so.6")).exits(0).stdout
    };
    assert_eq!(inner("--no-gate"), "libm.so.6\n");
    let gated = inner("");
    assert!(gated.starts_with("libm.so.6:/") && gated.contains("\"inner\""), "{gated}");
    assert_eq!(gated.matches("/gate-").count(), 1, "{gated}");
}

#[test]
fn with_nothing_promised_nobody_is_held() {
    let rig = Rig::new("");
    let _pair = ["one", "two"].map(|name| rig.launcher(name, "", "kernels=50"));
    let gate = rig.await_gate("two", |gate| gate.launches > 100);
    assert_eq!((gate.held, gate.scheduled, rig.gate("one").held), (0, false, 0));
}

#[test]
fn a_program_without_cuda_is_unaffected() {
    let rig = Rig::new("");
    let run =
        |options| rig.run(&format!("exec {options} -- {}", stubbed("none", "bystander"))).exits(0).stdout;
    let (gated, plain) = (run("--period 10ms"), run("--no-gate"));
    assert!(plain.starts_with("gated false, 1 threads"), "{plain}");
    assert_eq!(gated, plain.replace("false", "true"));
    let shell = rig.run("exec --period 10ms -- sh -c 'echo $(echo a | tr a b); exit 7'").exits(7);
    assert_eq!((shell.stdout.as_str(), shell.stderr.as_str()), ("b\n", ""));
}

#[test]
#[ignore = "needs a C compiler with AddressSanitizer"]
fn sanitized_and_static_programs_run_and_get_no_library_but_the_gate() {
    let rig = Rig::new("");
    rig.sandbox.write("plain.c", "int main(void) { return 7; }");
    for option in ["-fsanitize=address", "-static"] {
        let mut compiler = std::process::Command::new("cc");
        Outcome::of(compiler.args([option, "plain.c", "-o", "plain"]).current_dir(rig.sandbox.path("")))
            .exits(0);
        rig.run("exec --period 10ms -- ./plain").exits(7);
    }
    let maps = rig.run("exec -- cat /proc/self/maps").exits(0).stdout;
    assert!(maps.contains("/gate-") && !maps.contains("libgcc_s"), "{maps}");
}

#[test]
fn senseless_timings_are_refused() {
    let rig = Rig::new("");
    for (options, complaint) in [
        ("--period 0ms", "between"),
        ("--period 10ms --lead 10ms", "shorter than the period"),
        ("--lead 2ms", "needs a period"),
        ("--deadline 10ms --lead 2ms", "needs a period"),
        ("--minimum-background-progress-pct 101", "0 to 100"),
        ("--minimum-background-progress-pct NaN", "0 to 100"),
        ("--minimum-background-progress-pct 20 --progress-window 1us", "window"),
        ("--minimum-background-progress-pct 20 --deadline 5ms", "cannot be used with"),
        ("--no-gate --period 5ms", "cannot be used with"),
    ] {
        rig.run(&format!("exec {options} -- true")).exits(2).complains(complaint);
    }
}

#[test]
#[ignore = "needs Python with pip, and a C compiler"]
fn python_and_c_declare_jobs() {
    let (rig, clients) = (Rig::new(""), in_repository("crates/gate/clients"));
    let shell = |line: &str| {
        let mut command = std::process::Command::new("sh");
        Outcome::of(command.args(["-ec", line]).env("CLIENTS", &clients).current_dir(rig.sandbox.path("")))
            .exits(0)
    };
    rig.sandbox.write(
        "jobs.py",
        "import sys, cotenant\nfor _ in range(3):\n  with cotenant.job(): pass\nprint('done', flush=True); sys.stdin.read()",
    );
    rig.sandbox.write(
        "jobs.c",
        "#include <stdio.h>\n#include <cotenant.h>\nint main(void) {\n\
         for (int i = 0; i < 3; i++) { cotenant_job_begin(); cotenant_job_end(); }\n\
         puts(\"done\"); fflush(stdout); getchar(); return 0; }",
    );
    shell("cp -r \"$CLIENTS/python\" source; python3 -m pip install -q --no-deps --target . ./source");
    shell("cc -std=c99 -Wall -Wextra -Wpedantic -Werror -I \"$CLIENTS/c\" jobs.c -o jobs -ldl");
    shell("python3 jobs.py </dev/null; ./jobs </dev/null").prints("done\ndone");
    for (name, command) in [("python", "python3 jobs.py"), ("c", "./jobs")] {
        let mut program = rig.exec(&format!("--name {name} --deadline 1s -- {command}"));
        program.await_text("done");
        rig.await_gate(name, |gate| gate.jobs == Some(3));
        program.finish();
    }
}
