//! Tenants that run as programs, through a meter and the card.

use cotenant_core::{Event, Scheduler, Step};
use cotenant_report::{Results, Tally};
use cotenant_scenario::Spec;
use cotenant_study::run::Run;

use crate::slices::progress;
use crate::{scenario, simulate};

fn pair(background: &str) -> Spec {
    let camera = r#"name: "camera", process: "a", arrivals: Every("33ms"), deadline: "33ms",
        work: Kernels([CopyToDevice("8MiB"), Timed(solo: "12ms", pieces: 60)])"#;
    scenario(
        r#"duration: "3s""#,
        &[camera, &format!(r#"name: "batch", process: "b", arrivals: Backlogged, {background}"#)],
    )
}

fn listed(spec: &Spec) -> Results {
    let (run, mut gpu) = Run::simulated(spec).unwrap();
    let mut tally = Tally::new(run.header());
    let ending = run.with_listed_pieces().drive(&mut gpu, &mut tally).unwrap();
    tally.finish(&ending)
}

#[test]
fn their_results_are_close_to_those_of_listed_pieces() {
    for work in [r#"work: Timed(solo: "40ms", pieces: 200)"#, r#"work: Timed(solo: "9ms", pieces: 3)"#] {
        let ((ours, violations), listed) = (simulate(&pair(work), ()), listed(&pair(work)));
        assert_eq!((violations, ours.tenants[0].completed), (Vec::new(), listed.tenants[0].completed));
        let figures = |it: &Results| {
            let [camera, batch] = &it.tenants[..] else { panic!("there are two tenants") };
            [camera.latency_ms.p99.unwrap(), progress(camera), progress(batch), batch.completed as f64]
        };
        for (figure, other) in figures(&ours).into_iter().zip(figures(&listed)) {
            assert!((0.93..1.07).contains(&(figure / other)), "{ours}\n{listed}");
        }
    }
}

#[test]
fn their_log_lists_no_pieces_and_replays() {
    let spec = pair(r#"minimum_background_progress_pct: 70, work: Timed(solo: "40ms", pieces: 20)"#);
    let (mut steps, (run, mut gpu)) = (Vec::<Step>::new(), Run::simulated(&spec).unwrap());
    let mut scheduler = Scheduler::new(run.header().config.clone());
    run.drive(&mut gpu, &mut steps).unwrap();
    let is_unlisted =
        |event: &&Event| matches!(event, Event::Declared { terms, .. } if terms.pieces.is_empty());
    assert_eq!(steps.iter().flat_map(|step| &step.events).filter(is_unlisted).count(), 2);
    for step in steps {
        let mut commands = Vec::new();
        scheduler.step(step.at, &step.events, &mut commands);
        assert_eq!(commands, step.commands);
    }
}
