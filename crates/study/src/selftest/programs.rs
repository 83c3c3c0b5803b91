//! What the scheduler relies on from a [`Gpu`](cotenant_core::Gpu) whose tenants are programs behind gates.

use cotenant_core::{
    Command, Event, Grant, GrantId, Ground, JobId, Nanos, Queue, Ratio, Rhythm, TenantId, TenantSetup, Terms,
    VramTerms,
};

use super::rig::{Checks, Rig, Seen, Session, Stop, ensure, waves};

pub const CHECKS: Checks =
    &[("programs/order", order), ("programs/holding", holding), ("programs/needs", needs)];

const TENANT: TenantId = TenantId(0);
const SPAN: Nanos = Nanos::millis(20);

/// A program whose job is so many kernels, beside one that stays idle.
fn start<'a>(rig: &'a mut Rig, each: Nanos, count: u32) -> Result<Session<'a>, Stop> {
    if !rig.subject.runs_programs() {
        return Err(Stop::Skipped("this backend runs no programs"));
    }
    let mut session =
        rig.start(vec![waves("a", each, count), TenantSetup { process: 1, ..waves("b", each, 1) }])?;
    let terms = Terms {
        name: "a".into(),
        priority: 0,
        deadline: None,
        floor: None,
        window: Nanos::seconds(1),
        rhythm: Rhythm::Backlogged,
        queue: Queue::default(),
        pieces: Vec::new(),
        joins: Nanos::ZERO,
        leaves: None,
        lane: 0,
        process: 0,
        partition: 0,
        sms: session.card.sms,
        vram: VramTerms::default(),
    };
    session.gpu.hear(&Event::Declared { tenant: TENANT, terms: terms.into() });
    session.now = session.gpu.wait(Nanos::ZERO, &mut Vec::new())?;
    Ok(session)
}

fn grant(session: &mut Session, number: u64, span: Nanos) -> Result<(), Stop> {
    let (id, job, size, ground) = (GrantId(number), JobId(0), Ratio::ONE, Ground::Floor);
    Ok(session.gpu.submit(&Command::Run(Grant {
        id,
        tenant: TENANT,
        job,
        pieces: 0..0,
        span,
        sms: None,
        size,
        ground,
    }))?)
}

/// All that happens until it `is_over`, or for so long.
fn watch(session: &mut Session, time: Nanos, is_over: impl Fn(&Event) -> bool) -> Result<Vec<Event>, Stop> {
    let (until, mut events) = (session.now + time, Vec::new());
    while session.now < until && !events.iter().any(&is_over) {
        let (before, now) = (events.len(), session.gpu.wait(until, &mut events)?);
        ensure!(now >= session.now, "the clock went back from {} to {now}", session.now);
        ensure!(now >= until || events.len() > before, "a wait until {until} ended at {now} with no event");
        session.now = now;
    }
    Ok(events)
}

/// The same until grant `number` has ended, or the job.
fn await_grant(session: &mut Session, number: u64) -> Result<Vec<Event>, Stop> {
    watch(session, Nanos::seconds(60), |event| {
        ended(event).is_some_and(|it| it.0 == number) || is_job_end(event)
    })
}

fn ended(event: &Event) -> Option<(u64, Nanos)> {
    if let Event::Finished { grant, worth, .. } = event { Some((grant.0, (*worth)?)) } else { None }
}

fn is_job_end(event: &Event) -> bool {
    matches!(event, Event::JobEnded { tenant: TENANT, .. })
}

fn order(rig: &mut Rig) -> Seen {
    let mut session = start(rig, Nanos::micros(500), 4000)?;
    let began = session.now;
    (0..3).try_for_each(|number| grant(&mut session, number, SPAN))?;
    let mut events = await_grant(&mut session, 2)?;
    let time = session.now - began;
    events.extend(watch(&mut session, SPAN, |_| false)?);
    let (numbers, worths): (Vec<_>, Vec<_>) = events.iter().filter_map(ended).unzip();
    let worth: Nanos = worths.into_iter().sum();
    session.finish()?;
    ensure!(numbers == [0, 1, 2], "grants ended as {numbers:?}");
    ensure!(worth <= time, "grants that took {time} were said to be worth {worth}");
    Ok("grants end once each, in order, and are worth no more than their time".into())
}

fn holding(rig: &mut Rig) -> Seen {
    let mut session = start(rig, Nanos::micros(500), 200)?;
    grant(&mut session, 0, SPAN)?;
    let mut events = await_grant(&mut session, 0)?;
    events.extend(watch(&mut session, Nanos::millis(300), |_| false)?);
    ensure!(!events.iter().any(is_job_end), "100 ms of work ended on one grant of {SPAN}");
    let mut grants = 1;
    while !events.iter().any(is_job_end) {
        ensure!(grants < 1000, "100 ms of work had not ended after {grants} grants of {SPAN}");
        grant(&mut session, grants, SPAN)?;
        (events, grants) = (await_grant(&mut session, grants)?, grants + 1);
    }
    session.finish()?;
    ensure!(grants >= 5, "100 ms of work ended on {grants} grants of {SPAN}");
    Ok("a program gets on only in its grants, and its job's end is seen".into())
}

fn needs(rig: &mut Rig) -> Seen {
    let mut session = start(rig, SPAN * 2, 100)?;
    let is_told = |event: &Event| matches!(*event, Event::Needs { span, sms: None, .. } if span > SPAN);
    for number in 0..1000 {
        grant(&mut session, number, SPAN / 4)?;
        if await_grant(&mut session, number)?.iter().any(is_told) {
            session.finish()?;
            return Ok("a launch that is longer than its grant waits, and says how long it is".into());
        }
    }
    Err(Stop::Failed(format!("launches of {} never asked for more than their grants", SPAN * 2)))
}
