//! `Timed` work that leaves out its `pieces`.

use crate::support::Sandbox;

const DOUBT: &str = "this verdict hangs on a guess: the work of \"long\"";

fn sandbox(deadline: &str, pieces: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "s.ron",
        format!(
            r#"Scenario(device: "h100", duration: "1s", tenants: [
                (name: "camera", arrivals: Every("33ms"), deadline: "{deadline}", work: Timed(solo: "13ms", pieces: 10)),
                (name: "long", arrivals: Backlogged, minimum_background_progress_pct: 20, work: Timed(solo: "90ms"{pieces})),
            ])"#
        ),
    );
    sandbox
}

#[test]
fn omitted_pieces_are_short_and_one_piece_is_the_way_back() {
    let misses = |pieces| {
        sandbox("33ms", pieces).run(&["run", "s.ron", "--json"]).json()["tenants"][0]["deadline_misses"]
            .take()
    };
    assert_eq!(misses(""), 0);
    assert!(misses(", pieces: 1").as_u64().unwrap() > 0);
}

#[test]
fn a_verdict_that_hangs_on_the_guess_says_so() {
    for command in ["run", "check", "plan"] {
        sandbox("33ms", "").run(&[command, "s.ron"]).exits(0).complains(DOUBT).complains("exec --record");
        for (deadline, pieces) in [("33ms", ", pieces: 180"), ("500ms", "")] {
            let outcome = sandbox(deadline, pieces).run(&[command, "s.ron"]).exits(0);
            assert!(!outcome.stderr.contains(DOUBT), "{command} with {deadline}{pieces}");
        }
    }
}
