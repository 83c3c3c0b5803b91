//! Which backgrounds run beside the foreground under MPS, and which take turns with it.
//!
//! Turns suit a foreground that fills the card and leaves long gaps. With any other, background runs on through
//! each job, unless the job falls so far behind that it must have the card to end in time. How far that is follows the
//! latencies that are seen. Kernels that are too long for this are [narrowed](crate::narrowing). A background with a
//! limit on its SMs runs beside any foreground, unbounded. Each goes back to turns if deadlines are missed or a floor is
//! in danger.

use std::collections::BTreeMap;

use cotenant_core::{Nanos, Ratio, TenantId};
use cotenant_meter::{LONG_LAUNCH, NEVER, Narrowing};

use crate::narrowing::Bearing;
use crate::space::{Access, BESIDE_DEPTH, FULL, News, with_spare};
use crate::tenant::{Mode, Tenant};

/// A foreground that background runs beside has come to fill the card only past this, so that the choice does not flap.
const STILL_NOT_FULL: Ratio = Ratio::percent(90);
/// Clearing the card for a job and filling it again costs background 1 to 2 ms, which is much of a gap shorter than this.
const SHORT_GAP: Nanos = Nanos::millis(10);
/// A background below this progress has much to gain.
const HELD: Ratio = Ratio::percent(65);
/// Later than any launch ends. A meter that is told "never" neither bounds its work in flight nor cuts its graphs.
const OPEN: Nanos = Nanos(u64::MAX / 2);
/// The least time between looks at how far a job has got.
const LOOK: Nanos = Nanos::millis(1);

type Tenants = BTreeMap<TenantId, Tenant>;

fn contends(tenant: &Tenant) -> bool {
    tenant.mode == Mode::Scheduled
}

/// Whether a foreground is no more than so `full`, or has short gaps and time to spare.
fn leaves_room(tenant: &Tenant, full: Ratio) -> bool {
    let time = Nanos(tenant.typical.median().time);
    let has_short_gaps = tenant.period().is_some_and(|period| period - time < SHORT_GAP);
    let has_time = time * 2 <= tenant.aim() && !tenant.space.has_rivals;
    tenant.busy_share().is_some_and(|share| share <= full || has_short_gaps && has_time)
}

/// The overlap that a foreground can bear whatever the background does; nothing if it is unknown, or leaves no room.
fn safe_overlap(tenant: &Tenant) -> Option<Nanos> {
    let has_room = tenant.space.is_steady() && leaves_room(tenant, FULL);
    has_room.then_some(tenant.aim() - Nanos(tenant.typical.long().time))
}

/// Takes those that need not take turns out of the scheduled tenants. Returns whether there are any.
pub fn choose(tenants: &mut Tenants) -> bool {
    if tenants.values().all(|it| it.access() == Access::Direct) {
        return false;
    }
    let (mut news, mut is_possible, mut are_steady) = (News::default(), true, true);
    for tenant in tenants.values_mut() {
        let own = tenant.space.take_news();
        news = News { jobs: news.jobs.max(own.jobs), is_harmed: news.is_harmed || own.is_harmed };
    }
    // An overlap that jobs bore beside one background says nothing of another.
    let mut is_company_new = false;
    for tenant in tenants.values_mut().filter(|it| !it.is_foreground()) {
        is_company_new |= tenant.space.is_new_company(tenant.processes.have_a_job(), news);
    }
    // The longest launch that no foreground would be late for.
    let (mut room, mut bearing) = (Nanos::MAX, Bearing::ANY);
    let foregrounds = tenants.values().filter(|it| contends(it) && it.is_foreground()).count();
    for tenant in tenants.values_mut() {
        if contends(tenant) && tenant.is_foreground() {
            tenant.space.has_rivals = foregrounds > 1;
            // Nor does it say anything of jobs of another size.
            let (long, known) = (tenant.typical.long(), tenant.space.alone.launches);
            let still_holds = !is_company_new
                && long.launches.abs_diff(known) <= known / 4
                && leaves_room(tenant, STILL_NOT_FULL);
            // It grows only with jobs that have company, so a small one would keep out the backgrounds that could be that.
            let safe = safe_overlap(tenant);
            let is_outdated = |overlap| !tenant.space.was_disturbed && Some(overlap) < safe;
            let overlap = tenant.space.overlap.filter(|&it| still_holds && !is_outdated(it));
            if overlap.is_none() {
                tenant.space.alone = long;
            }
            tenant.space.overlap = overlap.or(safe);
            room = room.min(tenant.space.overlap.unwrap_or_default());
            bearing = bearing.with(tenant);
            are_steady &= tenant.space.is_steady();
            is_possible &= tenant.access() != Access::Direct;
        }
    }
    // A trial can cost deadlines, so there is none unless passing them could end the turns.
    let mut is_worth_trying = is_possible;
    for tenant in tenants.values_mut().filter(|it| !it.is_foreground()) {
        let is_modest = tenant.terms.floor.is_none_or(|floor| with_spare(floor) < Ratio::ONE);
        let is_free = tenant.space.hear(news) && is_modest && contends(tenant);
        let percent = bearing.share_for(tenant).filter(|_| is_free);
        tenant.space.narrowing = Narrowing { percent: percent.unwrap_or(0), over: NEVER };
        tenant.space.is_narrowed = percent.is_some() && bearing.bears(tenant.processes.longest_whole());
        let fits = match tenant.access() {
            Access::Direct => false,
            // MPS does not interrupt a kernel, and one may start just before a job.
            Access::Mps => {
                let longest = tenant.longest_launch();
                (longest <= room || tenant.space.is_narrowed)
                    && (tenant.space.is_beside || are_steady && !longest.is_zero())
            }
            Access::Limited => true,
        };
        tenant.space.is_beside = is_free && fits;
        // A floor's turns are worth their time only if nobody runs beside them.
        let has_no_turns = tenant.space.is_beside || !contends(tenant) || tenant.terms.floor.is_none();
        is_possible &= has_no_turns;
        is_worth_trying &= has_no_turns || percent.is_some();
    }
    let (mut is_any_beside, mut is_any_bounded) = (false, false);
    for tenant in tenants.values_mut() {
        tenant.space.is_beside &= is_possible;
        if !is_worth_trying {
            tenant.space.narrowing = Narrowing::default();
        }
        if tenant.space.is_beside {
            tenant.mode = Mode::Beside;
            (is_any_beside, is_any_bounded) = (true, is_any_bounded || tenant.access() == Access::Mps);
        }
    }
    let is_alone = is_any_beside && tenants.values().filter(|it| contends(it)).count() == 1;
    for tenant in tenants.values_mut() {
        if !is_any_bounded {
            tenant.space.overlap = None;
        }
        if is_alone && contends(tenant) {
            tenant.mode = Mode::Watched;
        }
    }
    is_any_beside
}

/// Whether a background that runs beside the foreground has work.
pub fn is_working(tenants: &Tenants) -> bool {
    tenants.values().any(|it| it.mode == Mode::Beside && it.processes.have_a_job())
}

/// Tells those that run beside the foreground when the overlap with the jobs under way is over, and which of their
/// kernels are too long for it. Returns when those jobs' progress should next be seen.
pub fn bound(tenants: &mut Tenants, now: Nanos) -> Nanos {
    let (is_working, mut until, mut room, mut wake) = (is_working(tenants), OPEN, Nanos::MAX, Nanos::MAX);
    for tenant in tenants.values_mut().filter(|it| it.is_foreground() && it.mode != Mode::Counted) {
        let Some(began) = tenant.job_began() else {
            room = room.min(safe_overlap(tenant).unwrap_or_default());
            continue;
        };
        let ends = began + tenant.space.overlap.map_or(Nanos::ZERO, |overlap| overlap + tenant.space.done);
        tenant.space.is_disturbed |= is_working;
        (until, room) = (until.min(ends), Nanos::ZERO);
        if is_working && tenant.space.overlap.is_some() && now < ends {
            let next = (ends - BESIDE_DEPTH - LOOK).max(now + LOOK);
            (tenant.wake, wake) = (tenant.wake.min(next), wake.min(next));
        }
    }
    for tenant in tenants.values_mut().filter(|it| it.mode == Mode::Beside) {
        tenant.space.until = if tenant.access() == Access::Limited { OPEN } else { until };
        if tenant.space.is_narrowed {
            tenant.space.narrowing.over = room.0.max(LONG_LAUNCH - 1);
        }
    }
    wake
}

/// Names a background that is held much for foregrounds which all leave room.
pub fn case_for_mps(tenants: &Tenants) -> Option<String> {
    let contenders = || tenants.values().filter(|it| contends(it));
    let foregrounds = contenders().filter(|it| it.is_foreground());
    let room = |it: &&Tenant| safe_overlap(it).filter(|_| it.busy_share() <= Some(FULL));
    let foreground = foregrounds.min_by_key(room).filter(|it| room(it).is_some())?;
    let is_held = |it: &&Tenant| !it.is_foreground() && it.figures.progress.is_some_and(|it| it < HELD);
    let background = contenders().find(is_held)?;
    Some(format!(
        "{} leaves the card idle for {:.0}% of each job, while {} gets {:.0}% of its speed; \
         under `serve --mps` it could run beside those jobs",
        foreground.terms.name,
        100.0 - foreground.busy_share()?.as_f64() * 100.0,
        background.terms.name,
        background.figures.progress?.as_f64() * 100.0,
    ))
}
