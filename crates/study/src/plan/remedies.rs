//! The smallest changes to a scenario that let some way work. Each is confirmed by full runs.

use std::sync::Arc;

use cotenant_core::{Bytes, Nanos, Ratio, Wait};
use cotenant_report::wording::{list, wait};
use cotenant_scenario::quantity::{exact_bytes, exact_nanos};
use cotenant_scenario::{Arrivals, Spec, TenantSpec};
use rayon::prelude::*;

use super::answer::{Change, ChangeKind};
use super::cuts::{self, Recut};
use super::judge::Judge;
use super::outcome::{Depth, Outcome};
use super::search::Search;
use super::trial::Trial;
use super::way::{Kind, Memory, Way, budget, is_foreground};

/// Deadlines and periods grow in steps of 2%, to about fifty times their length.
const STRETCH: f64 = 1.02;
const STRETCHES: usize = 200;
/// The prompt tokens in a language model's step are halved up to this many times.
const CHUNK_HALVINGS: usize = 6;
/// Memory changes in steps of this size.
const MEMORY_STEP: Bytes = Bytes::mib(64);

/// A changed scenario, and the change in words.
type Turn = Option<(Spec, Change)>;

/// One thing that could change, in steps that go ever further from the scenario.
struct Dial<'a> {
    steps: usize,
    /// Steps count from one.
    turn: Box<dyn Fn(usize) -> Turn + Sync + 'a>,
    /// The partition, or the limits under MPS, most likely to work with it.
    partition: Option<&'a Way>,
}

/// The changes that work, smallest first. A finer cut and a longer queue lead, since they give up no promise.
pub(super) fn find(search: &Search, judge: &Judge) -> Vec<Change> {
    let spec = search.spec;
    let late = |index: usize| {
        let trials = search.screened.iter().chain(&search.finalists).filter(|it| it.way.kind >= Kind::Slices);
        trials.flat_map(|it| &it.stated).any(|it| it.results.tenants[index].deadline_misses > 0)
    };
    let late: Vec<bool> = (0..spec.tenants.len()).map(late).collect();
    let fastest = closest_partition(search, |it| (it.fails_otherwise, it.tightness(|got| got.max)));
    let fullest = closest_partition(search, |it| (it.miss_rate() > 0.0, it.floor_deficit()));
    let limits = cuts::limits(spec, judge);
    let dials = [
        Dial::new(limits.len(), None, |step| {
            Recut::to(limits[step - 1], spec, judge).map(|it| (it.spec.clone(), it.into_change()))
        }),
        Dial::new(1, fastest, |_| longer_queues(spec, &late)),
        Dial::new(CHUNK_HALVINGS, fastest, |step| smaller_chunks(spec, &late, step)),
        Dial::new(STRETCHES, fastest, |step| later_deadlines(spec, &late, step)),
        Dial::new(STRETCHES, fastest, |step| rarer_arrivals(spec, step)),
        Dial::new(STRETCHES * 2, fastest, |step| shorter_loads(spec, step)),
        Dial::new(99, fullest, |step| lower_floors(spec, step)),
        Dial::new(window_steps(spec), fullest, |step| longer_windows(spec, step)),
        Dial::new(memory_steps(spec.profile.free_memory() - budget(spec)), fastest, |step| {
            larger_budget(spec, step)
        }),
        Dial::new(memory_steps(largest(spec).vram.bytes), fastest, |step| smaller_footprint(spec, step)),
    ];
    let sliced = search.finalist(Kind::Slices).map(|it| &it.way);
    let smallest = |dial: &Dial| {
        let with_slices = sliced.and_then(|way| dial.least_that_works(way, dial.steps, judge));
        let fewer_steps = with_slices.as_ref().map_or(dial.steps, |(step, _)| step - 1);
        let with_partition = dial.partition.and_then(|way| dial.least_that_works(way, fewer_steps, judge));
        with_partition.or(with_slices).map(|(_, change)| change)
    };
    let mut changes: Vec<Change> = dials.par_iter().filter_map(smallest).collect();
    changes.sort_by(|a, b| a.size_pct.unwrap_or(0.0).total_cmp(&b.size_pct.unwrap_or(0.0)));
    changes.extend(tolerated_misses(search));
    if changes.is_empty() {
        changes.extend(fewer_tenants(search, judge));
    }
    changes
}

impl<'a> Dial<'a> {
    fn new(steps: usize, partition: Option<&'a Way>, turn: impl Fn(usize) -> Turn + Sync + 'a) -> Self {
        Self { steps, turn: Box::new(turn), partition }
    }

    fn least_that_works(&self, way: &Way, last: usize, judge: &Judge) -> Option<(usize, Change)> {
        let works = |step, depth| (self.turn)(step).is_some_and(|(spec, _)| judge.works(&spec, way, depth));
        let screened = first_from(1, last, |step| works(step, Depth::Screening))?;
        let step = first_from(screened, last, |step| works(step, Depth::Full))?;
        let (spec, change) = (self.turn)(step)?;
        Some((step, change.with(way, &spec)))
    }
}

/// The first step in `start..=last` that `works`, by doubling strides and then halving. It always works,
/// and is the least that does if all further steps work too.
fn first_from(start: usize, last: usize, works: impl Fn(usize) -> bool) -> Option<usize> {
    if start > last {
        return None;
    }
    let (mut low, mut high, mut stride) = (start, start, 1);
    while !works(high) {
        if high == last {
            return None;
        }
        (low, high, stride) = (high + 1, (high + stride).min(last), stride * 2);
    }
    while low < high {
        let middle = low.midpoint(high);
        if works(middle) { high = middle } else { low = middle + 1 }
    }
    Some(high)
}

fn closest_partition<'a>(search: &'a Search, distance: impl Fn(&Trial) -> (bool, f64)) -> Option<&'a Way> {
    let order = |a: &&Outcome, b: &&Outcome| {
        let (a, b) = (distance(&a.stated[0]), distance(&b.stated[0]));
        a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))
    };
    search.screened.iter().filter(|it| it.way.kind >= Kind::Partition).min_by(order).map(|it| &it.way)
}

/// Changes each tenant for which `edit` gives a phrase and settings.
fn edited(
    spec: &Spec,
    (kind, verb, size): (ChangeKind, &str, f64),
    edit: impl Fn(usize, &mut TenantSpec) -> Option<(String, Vec<String>)>,
) -> Turn {
    let mut spec = spec.clone();
    let (mut phrases, mut settings) = (Vec::new(), Vec::new());
    for (index, tenant) in spec.tenants.iter_mut().enumerate() {
        if let Some((phrase, fields)) = edit(index, tenant) {
            phrases.push(format!("{:?} {phrase}", tenant.name));
            settings.extend(fields.iter().map(|field| format!("{}.{field}", tenant.name)));
        }
    }
    let change = Change::new(kind, format!("{verb} {}", list(&phrases, 4)), settings).sized(size);
    (!phrases.is_empty()).then_some((spec, change))
}

fn stretch(step: usize) -> f64 {
    (0..step).fold(1.0, |factor, _| factor * STRETCH)
}

/// `time` times `factor`, rounded up to three digits.
fn stretched(time: Nanos, factor: f64) -> Nanos {
    let exact = (time * Ratio::from_f64(factor)).0.max(1);
    Nanos(exact.checked_next_multiple_of(10u64.pow(exact.ilog10().saturating_sub(2))).unwrap_or(exact))
}

fn longer_queues(spec: &Spec, late: &[bool]) -> Turn {
    let turn = edited(spec, (ChangeKind::Queue, "let the jobs of", 0.0), |index, tenant| {
        let was = std::mem::take(late[index].then_some(&mut tenant.queue)?);
        (was != tenant.queue).then(|| ("wait in a `Fifo` queue".to_owned(), vec!["queue=Fifo".to_owned()]))
    });
    turn.map(|(spec, change)| (spec, Change { size_pct: None, ..change }))
}

/// A step that reads prompts holds up every running request's next token.
fn smaller_chunks(spec: &Spec, late: &[bool], step: usize) -> Turn {
    let turn = edited(spec, (ChangeKind::Cut, "have", 0.0), |index, tenant| {
        let llm =
            tenant.llm.as_mut().filter(|_| late[index] && tenant.deadline_for == Wait::BetweenTokens)?;
        let chunk = (llm.prompt_chunk >> step).max(1);
        Arc::make_mut(llm).prompt_chunk = chunk;
        tenant.work = Arc::new(llm.usual_request());
        Some((
            format!("read at most {chunk} prompt tokens in a step"),
            vec![format!("work.prompt_chunk={chunk}")],
        ))
    });
    turn.map(|(spec, change)| (spec, Change { size_pct: None, ..change }))
}

fn later_deadlines(spec: &Spec, late: &[bool], step: usize) -> Turn {
    edited(spec, (ChangeKind::Deadline, "give", stretch(step) - 1.0), |index, tenant| {
        let deadline = tenant.deadline.as_mut().filter(|_| late[index])?;
        *deadline = stretched(*deadline, stretch(step));
        let phrase = format!("a deadline of {deadline}{}", wait(tenant.deadline_for));
        Some((phrase, vec![format!("deadline={}", tenant.deadline_text(exact_nanos)?)]))
    })
}

/// A deadline that was a whole period stays one.
fn rarer_arrivals(spec: &Spec, step: usize) -> Turn {
    let factor = stretch(step);
    edited(spec, (ChangeKind::Rate, "run", factor - 1.0), |_, tenant| {
        match (&mut tenant.arrivals, &mut tenant.deadline) {
            (Arrivals::Every { period, .. }, Some(deadline)) => {
                let follows = deadline == period && tenant.deadline_for.is_whole();
                *period = stretched(*period, factor);
                let mut fields = vec![format!("arrivals.period={}", exact_nanos(*period))];
                if follows {
                    *deadline = *period;
                    fields.push(format!("deadline={}", exact_nanos(*period)));
                }
                Some((
                    format!("every {period}{}", if follows { " with that as its deadline" } else { "" }),
                    fields,
                ))
            }
            (Arrivals::Poisson { per_second }, Some(_)) => {
                *per_second = format!("{:.2e}", *per_second / factor).parse().ok()?;
                Some((
                    format!("{per_second} times a second"),
                    vec![format!("arrivals.per_second={per_second}")],
                ))
            }
            _ => None,
        }
    })
}

/// Jobs that come while their tenant loads wait for it. The last step is no load time at all.
fn shorter_loads(spec: &Spec, step: usize) -> Turn {
    let factor = if step < STRETCHES * 2 { 1.0 / stretch(step) } else { 0.0 };
    edited(spec, (ChangeKind::Load, "load", 1.0 - factor), |_, tenant| {
        tenant.deadline.filter(|_| !tenant.vram.load_time.is_zero())?;
        let time = if factor > 0.0 { stretched(tenant.vram.load_time, factor) } else { Nanos::ZERO };
        tenant.vram.load_time = time;
        Some((format!("in {time}"), vec![format!("load_time={}", exact_nanos(time))]))
    })
}

fn lower_floors(spec: &Spec, step: usize) -> Turn {
    edited(spec, (ChangeKind::Floor, "lower the floor of", step as f64 / 100.0), |_, tenant| {
        let floor = tenant.floor.as_mut()?;
        let tenths = (floor.0 * (100 - step as u64) / 100_000).max(1);
        *floor = Ratio(tenths * 1000);
        let pct = tenths as f64 / 10.0;
        Some((format!("to {pct}%"), vec![format!("minimum_background_progress_pct={pct}")]))
    })
}

/// Windows grow only while the run holds several, since a floor with no whole window cannot fail.
fn window_steps(spec: &Spec) -> usize {
    let windows = spec
        .tenants
        .iter()
        .filter(|it| it.floor.is_some())
        .map(|it| (it.progress_window, it.leaves.unwrap_or(Nanos::MAX).min(spec.duration) - it.joins));
    let fits =
        |step: &usize| windows.clone().all(|(window, stay)| stretched(window, stretch(*step)) * 3 <= stay);
    (1..=STRETCHES).take_while(fits).count()
}

fn longer_windows(spec: &Spec, step: usize) -> Turn {
    edited(spec, (ChangeKind::Window, "judge the floor of", stretch(step) - 1.0), |_, tenant| {
        let window = tenant.floor.map(|_| stretched(tenant.progress_window, stretch(step)))?;
        tenant.progress_window = window;
        Some((format!("over windows of {window}"), vec![format!("progress_window={}", exact_nanos(window))]))
    })
}

fn memory_steps(room: Bytes) -> usize {
    (room.0 / MEMORY_STEP.0) as usize
}

fn is_crowded(spec: &Spec) -> bool {
    Memory::choices(spec).len() > 1
}

fn larger_budget(spec: &Spec, step: usize) -> Turn {
    let more = MEMORY_STEP * step as u64;
    let new = spec.vram_budget.filter(|_| is_crowded(spec))? + more;
    let (what, setting) =
        (format!("raise the VRAM budget to {new}"), format!("vram_budget={}", exact_bytes(new)));
    let change = Change::new(ChangeKind::Vram, what, vec![setting])
        .sized(more.0 as f64 / budget(spec).0.max(1) as f64);
    Some((Spec { vram_budget: Some(new), ..spec.clone() }, change))
}

fn largest(spec: &Spec) -> &TenantSpec {
    spec.tenants.iter().max_by_key(|tenant| tenant.vram.bytes).expect("a scenario has a tenant")
}

fn smaller_footprint(spec: &Spec, step: usize) -> Turn {
    let (largest, less) = (largest(spec), MEMORY_STEP * step as u64);
    edited(spec, (ChangeKind::Vram, "fit", less.0 as f64 / largest.vram.bytes.0 as f64), |_, tenant| {
        let bytes = (tenant.name == largest.name && is_crowded(spec)).then_some(&mut tenant.vram.bytes)?;
        *bytes -= less;
        Some((format!("in {bytes} of VRAM"), vec![format!("vram={}", exact_bytes(*bytes))]))
    })
}

/// If a way fails only by a few late jobs, living with those.
fn tolerated_misses(search: &Search) -> Option<Change> {
    const FEW: f64 = 0.2;
    let only_late = search.finalists.iter().filter(|it| it.stated.iter().all(|trial| !trial.fails_otherwise));
    let rated = only_late.map(|it| (it.most(Trial::miss_rate), &it.way)).filter(|&(rate, _)| rate <= FEW);
    let (rate, way) = rated.min_by(|a, b| a.0.total_cmp(&b.0))?;
    let pct = ((rate * 1000.0).floor() + 1.0) / 10.0;
    let what = format!("accept that up to {pct}% of jobs are late (--allow-misses {pct})");
    Some(Change::new(ChangeKind::Misses, what, Vec::new()).with(way, search.spec))
}

/// The last resort: the fewest of the least urgent tenants to leave out.
fn fewer_tenants(search: &Search, judge: &Judge) -> Option<Change> {
    let spec = search.spec;
    let mut order: Vec<usize> = (0..spec.tenants.len()).rev().collect();
    order.sort_by_key(|&it| (is_foreground(&spec.tenants[it]), spec.tenants[it].priority));
    let without = |count: usize| {
        let kept = (0..spec.tenants.len()).filter(|it| !order[..count].contains(it));
        Spec {
            tenants: kept.map(|it| spec.tenants[it].clone()).collect(),
            faults: Vec::new(),
            ..spec.clone()
        }
    };
    let sliced = |spec: &Spec| Way::whole_card(Kind::Slices, spec);
    let count = first_from(1, order.len() - 1, |count| {
        let spec = without(count);
        judge.works(&spec, &sliced(&spec), Depth::Full)
    })?;
    let names: Vec<_> = order[..count].iter().map(|&it| format!("{:?}", spec.tenants[it].name)).collect();
    let what = format!("move {} to another card", list(&names, 4));
    Some(Change::new(ChangeKind::Tenants, what, Vec::new()).with(&sliced(spec), spec))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_working_step_is_found_wherever_it_lies() {
        for first in 1..=21 {
            assert_eq!(first_from(1, 20, |step| step >= first), (first <= 20).then_some(first));
        }
        assert_eq!(first_from(1, 0, |_| true), None);
    }

    #[test]
    fn stretched_times_round_up_to_three_digits() {
        assert_eq!(stretched(Nanos::millis(15), 1.1717), Nanos::micros(17_600));
        assert_eq!(stretched(Nanos::MAX, 2.0), Nanos::MAX);
    }
}
