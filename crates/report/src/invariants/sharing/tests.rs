//! Each rule fails on a log made by hand, whether its tenants list their pieces or not, and each excuse excuses.

use cotenant_core::*;

use self::Act::*;
use crate::Promise;
use crate::script::*;

/// Something that happens in each round of a log. Times are milliseconds, which are also pieces.
#[derive(Clone, Copy)]
enum Act {
    Arrive(u32),
    Run(u32, u64),
    /// A grant of the first length takes the second.
    Overrun(u32, u64, u64),
    /// Both tenants get so many pieces at once, and share the card evenly.
    Together([u32; 2], u64),
    Idle(u64),
}

/// Three seconds of such rounds. Tenants whose jobs are [`endless`] have one from the start.
fn rounds(tenants: &[Terms], round: &[Act]) -> Script {
    let (mut script, mut now) = (Script::resident(tenants.to_vec()), 0);
    let job = |tenant: u32| tenants[tenant as usize].pieces[0].count;
    (0..tenants.len() as u32).filter(|&it| job(it) == ENDLESS).for_each(|it| _ = script.arrive(it));
    let mut done = vec![0; tenants.len()];
    for &act in round.iter().cycle() {
        let (runners, pieces, time) = match act {
            _ if now >= 3_000 => break,
            Arrive(tenant) => {
                script.arrive(tenant);
                continue;
            }
            Run(tenant, pieces) => (vec![tenant], pieces, pieces),
            Overrun(tenant, pieces, time) => (vec![tenant], pieces, time),
            Together(both, pieces) => (both.to_vec(), pieces, 2 * pieces),
            Idle(time) => (Vec::new(), 0, time),
        };
        for &tenant in &runners {
            let (number, first) = (done[tenant as usize] / job(tenant), done[tenant as usize] % job(tenant));
            script.grant(tenant, number, first..first + pieces, Ground::Unscheduled);
        }
        now += time;
        script.at(now);
        for tenant in runners {
            done[tenant as usize] += pieces;
            script.finish(tenant);
            if done[tenant as usize].is_multiple_of(job(tenant)) {
                script.complete(tenant, done[tenant as usize] / job(tenant) - 1);
            }
        }
    }
    script
}

const ENDLESS: u64 = 1 << 20;

fn endless(terms: Terms) -> Terms {
    Terms { pieces: vec![PieceRun::timed(ENDLESS, ms(1))], ..terms }
}

fn batch(floor: Option<u64>) -> Terms {
    Terms { floor: floor.map(Ratio::percent), ..endless(background("batch")) }
}

/// A job of 10 ms every 50 ms.
fn camera(deadline: u64) -> Terms {
    Terms { deadline: Some(ms(deadline)), ..periodic("camera", 0) }
}

#[track_caller]
fn breaks(script: &Script, promise: Promise, words: &str) {
    for found in [script.violations(), script.unlisted().violations()] {
        assert!(found.iter().any(|it| it.promise == promise && it.what.contains(words)), "{found:#?}");
    }
}

#[track_caller]
fn holds(script: &Script) {
    assert_eq!([script.violations(), script.unlisted().violations()], [[], []]);
}

/// A floor against a foreground that wants the whole card.
fn contested(floor: u64, round: &[Act]) -> Script {
    rounds(
        &[Terms { deadline: Some(Nanos::seconds(9_999)), ..endless(foreground("hog")) }, batch(Some(floor))],
        round,
    )
}

#[test]
fn a_floor_is_excused_only_by_overruns_or_by_not_fitting() {
    holds(&contested(20, &[Run(1, 2), Run(0, 8)]));
    breaks(&contested(21, &[Run(1, 2), Run(0, 8)]), Promise::Floor, "did 20 ms of the 21 ms");
    breaks(&contested(20, &[Run(1, 30), Run(0, 90)]), Promise::Floor, "did 0 ");
    holds(&contested(20, &[Run(1, 2), Overrun(0, 8, 18)]));
    holds(&contested(99, &[Run(1, 2), Run(0, 8)]));
}

#[test]
fn a_listed_overrun_is_not_the_schedulers_to_declare() {
    let mut script = contested(20, &[Run(1, 1), Run(0, 9)]);
    for command in script.steps.iter_mut().flat_map(|step| &mut step.commands) {
        if let Command::Run(grant) = command {
            grant.span = Nanos(1);
        }
    }
    assert_eq!(script.violations()[0].promise, Promise::Floor);
}

#[test]
fn a_program_may_not_make_a_habit_of_overrunning_or_of_idling_in_its_grants() {
    let overruns = rounds(&[camera(45), batch(None)], &[Arrive(0), Run(0, 10), Overrun(1, 20, 40)]);
    assert_eq!(overruns.violations(), []);
    let mut idles = rounds(&[camera(45), batch(None)], &[Arrive(0), Run(0, 10), Run(1, 40)]).unlisted();
    for event in idles.steps.iter_mut().flat_map(|step| &mut step.events) {
        if let Event::Finished { worth, .. } = event {
            *worth = worth.map(|it| it / 2);
        }
    }
    for script in [overruns.unlisted(), idles] {
        assert!(script.violations()[0].what.contains("past its grants or idle in them"));
    }
}

#[test]
fn a_floor_takes_little_more_than_it_asks() {
    holds(&contested(27, &[Run(1, 3), Run(0, 7)]));
    breaks(&contested(27, &[Run(1, 5), Run(0, 5)]), Promise::Floor, "far more than its floor");
    holds(&rounds(&[camera(15), batch(Some(5))], &[Arrive(0), Run(0, 10), Run(1, 40)]));
}

#[test]
fn a_job_is_shed_only_after_a_floor_has_held_it_up() {
    let shed = |ran_until| {
        let mut script = Script::resident([periodic("camera", 20), batch(Some(5)), background("other")]);
        script.arrive(1).grant(1, 0, 0..ran_until, Ground::Spare).at(ran_until.min(20));
        if ran_until < 20 {
            script.finish(1).arrive(2).grant(2, 0, 0..10, Ground::Spare);
        }
        script.at(20).arrive(0).drop_job(0, 0, DropCause::Shed).clone()
    };
    holds(&shed(30));
    breaks(&shed(10), Promise::Deadlines, "had not held it up");
}

#[test]
fn background_makes_no_periodic_job_miss() {
    let tenants = [camera(15), batch(None)];
    holds(&rounds(&tenants, &[Arrive(0), Run(0, 10), Run(1, 40)]));
    breaks(
        &rounds(&tenants, &[Arrive(0), Run(1, 6), Run(0, 10), Run(1, 34)]),
        Promise::Deadlines,
        "missed by 1 ms",
    );
    breaks(
        &rounds(&tenants, &[Arrive(0), Together([0, 1], 10), Run(1, 30)]),
        Promise::Deadlines,
        "missed by 5 ms",
    );
    holds(&rounds(&tenants, &[Arrive(0), Overrun(0, 10, 20), Run(1, 30)]));
}

#[test]
fn the_more_urgent_job_is_not_the_one_that_misses() {
    let other = |priority, deadline| Terms { name: "other".into(), priority, ..camera(deadline) };
    let first = |tenant| [Arrive(0), Arrive(1), Run(tenant, 10), Run(1 - tenant, 10), Idle(30)];
    for rival in [other(-1, 15), other(0, 40)] {
        holds(&rounds(&[camera(15), rival.clone()], &first(0)));
        let late = [Arrive(0), Arrive(1), Run(1, 9), Run(0, 10), Run(1, 1), Idle(30)];
        breaks(&rounds(&[camera(18), rival], &late), Promise::Deadlines, "less urgent");
    }
    holds(&rounds(&[camera(15), other(1, 40)], &first(1)));
    breaks(Script::resident([foreground("f")]).arrive(0).at(2_000), Promise::Deadlines, "has waited");
}

#[test]
fn background_that_costs_no_deadline_is_not_starved() {
    let block = |length| Terms { pieces: vec![PieceRun::timed(ENDLESS, ms(length))], ..background("batch") };
    let alone = [Arrive(0), Run(0, 10), Idle(40)];
    let patient = Terms { queue: Queue::default(), ..camera(200) };
    let starved = rounds(&[patient.clone(), block(45)], &alone);
    breaks(&starved, Promise::NoStarving, "time to spare");
    holds(&rounds(&[camera(15), block(45)], &alone));
    let rival = Terms { name: "rival".into(), priority: 1, ..batch(None) };
    let tenants = [patient, rival, batch(None)];
    breaks(&rounds(&tenants, &[Arrive(0), Run(0, 10), Run(1, 40)]), Promise::NoStarving, "was held");
    holds(&rounds(&tenants, &[Arrive(0), Run(0, 10), Run(1, 39), Run(2, 1)]));
}

#[test]
fn a_foreground_waits_only_for_what_is_in_flight_when_it_comes_unannounced() {
    let waits = |time| [Arrive(0), Run(1, time), Run(0, 10), Run(1, 40 - time)];
    breaks(&rounds(&[camera(40), batch(None)], &waits(1)), Promise::Latency, "to background");
    let sudden = [Terms { deadline: Some(ms(40)), ..foreground("f") }, batch(None)];
    holds(&rounds(&sudden, &waits(2)));
    breaks(&rounds(&sudden, &waits(3)), Promise::Latency, "to background");
    breaks(
        &rounds(&[camera(40)], &[Arrive(0), Idle(2), Run(0, 10), Idle(38)]),
        Promise::Latency,
        "idle card",
    );
}

#[test]
fn the_card_idles_only_when_nothing_fits() {
    let idles =
        |time| rounds(&[camera(15), batch(None)], &[Arrive(0), Run(0, 10), Run(1, 40 - time), Idle(time)]);
    holds(&idles(2));
    breaks(&idles(6), Promise::NoWaste, "had room");
}

#[test]
fn a_host_gap_and_spare_sms_are_room_too() {
    let using = |uses, terms: Terms| Terms { pieces: vec![PieceRun { uses, ..terms.pieces[0] }], ..terms };
    let narrow = Uses::SomeSms { width: Ratio::percent(30), fill: Ratio::percent(30), threads: 256 };
    let in_turn = [Arrive(0), Run(0, 10), Run(1, 40)];
    for uses in [Uses::Host, narrow] {
        let found = rounds(&[using(uses, camera(15)), using(narrow, batch(None))], &in_turn).violations();
        assert_eq!(found[0].promise, Promise::NoWaste);
    }
    let found = rounds(
        &[
            camera(15),
            Terms {
                pieces: vec![PieceRun { uses: Uses::Host, ..PieceRun::timed(ENDLESS, ms(3)) }],
                ..batch(None)
            },
        ],
        &[Arrive(0), Run(0, 10), Overrun(1, 13, 40)],
    );
    assert_eq!(found.violations()[0].promise, Promise::NoWaste);
    let apart = Terms { process: 1, ..using(narrow, batch(None)) };
    holds(&rounds(&[using(narrow, camera(15)), apart], &in_turn));
}

#[test]
fn an_earlier_scheduler_is_not_held_to_these_rules() {
    let mut script = contested(20, &[Run(1, 1), Run(0, 9)]);
    script.header.scheduler_revision = 1;
    holds(&script);
}
