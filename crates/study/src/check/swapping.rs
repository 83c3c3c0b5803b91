//! Whether tenants that do not fit together can each have their memory when they have work, and how long that takes.

use cotenant_core::{Bytes, Config, Nanos, Ratio, Rhythm};
use cotenant_scenario::Arrivals;

use super::member::{Member, listed};

/// Tenants that keep their memory in use for more of the time than this leave others no pause to count on.
const ALWAYS_BUSY: Ratio = Ratio::percent(90);
/// A busy tenant that has just returned stays this long.
const STAY: Nanos = Nanos::seconds(1);

/// What a request for one tenant waits.
pub(super) struct Wait {
    pub index: usize,
    /// If its memory is out and the others are idle, and if they have only just got work.
    pub swap: Nanos,
    pub longest: Nanos,
}

/// Why swapping does not serve them all, and what would.
#[derive(Default)]
pub(super) struct Obstacle {
    pub outcome: Option<String>,
    pub remedy: Option<String>,
}

/// What `tenants` lack to be on the card together.
pub(super) fn shortfall<'a>(tenants: impl IntoIterator<Item = &'a Member>, config: &Config) -> Bytes {
    let vram = &config.vram;
    let limit = if vram.governed { vram.budget.min(vram.capacity) } else { vram.capacity };
    tenants.into_iter().map(|member| member.terms.vram.bytes).sum::<Bytes>() + vram.contexts - limit
}

/// Whether it keeps its memory, busy or not, against all but higher priorities.
pub(super) fn stays(member: &Member) -> bool {
    let vram = &member.terms.vram;
    let never_yields = vram.yield_after == Some(Nanos::MAX) && vram.max_wait == Nanos::MAX;
    vram.pinned || member.terms.deadline.is_some() || never_yields
}

pub(super) fn has_jobs(member: &Member) -> bool {
    !matches!(&member.written.arrivals, Arrivals::At(jobs) if jobs.is_empty())
}

/// The tenants that are there while memory is `short`, by that much at most.
pub(super) struct Crowd<'a> {
    pub members: Vec<&'a Member>,
    pub short: Bytes,
    pub config: &'a Config,
}

impl Crowd<'_> {
    pub fn waits(&self) -> Result<Vec<Wait>, Obstacle> {
        let is_evictable = |member: &Member| {
            let outranks =
                |it: &&Member| it.terms.priority > member.terms.priority && it.terms.vram.may_evict;
            !member.terms.vram.pinned && self.members.iter().any(outranks)
        };
        if !self.config.vram.governed || self.members.iter().any(|it| stays(it) && is_evictable(it)) {
            return Err(Obstacle::default());
        }
        let mut waits = Vec::new();
        for member in self.members.iter().filter(|it| !stays(it) || !self.finds_room(it)) {
            if member.terms.deadline.is_some() || !member.terms.vram.may_evict {
                return Err(Obstacle::default());
            }
            let wait = self.wait(member)?;
            waits.extend((!stays(member)).then_some(wait));
        }
        Ok(waits)
    }

    fn fit(&self, included: impl Fn(&Member) -> bool) -> bool {
        shortfall(self.members.iter().copied().filter(|it| included(it)), self.config).is_zero()
    }

    /// Whether it fits beside all that are served before it.
    fn finds_room(&self, member: &Member) -> bool {
        self.fit(|it| {
            it.joins < member.joins || it.joins == member.joins && it.terms.priority >= member.terms.priority
        })
    }

    fn wait(&self, member: &Member) -> Result<Wait, Obstacle> {
        let (name, vram, priority) = (member.name(), &member.terms.vram, member.terms.priority);
        let is_kept = |it: &Member| it.index == member.index || stays(it);
        if !self.fit(is_kept) {
            let others = self.members.iter().filter(|it| stays(it) && it.index != member.index);
            let outcome = format!("{name:?} finds no room beside {}", listed(others.map(|it| it.name())));
            return Err(Obstacle { outcome: Some(outcome), remedy: None });
        }
        let takes_turns = |it: &Member| {
            it.terms.priority == priority && it.terms.vram.max_wait.max(vram.max_wait) < Nanos::MAX
        };
        let is_above = |it: &Member| it.terms.priority >= priority && !takes_turns(it);
        let others = |kind: &dyn Fn(&Member) -> bool| -> Vec<&Member> {
            self.members.iter().copied().filter(|it| !is_kept(it) && kind(it)).collect()
        };
        let free = self.free_time();
        let longest_job =
            |members: &[&Member]| members.iter().map(|it| it.job() / free).max().unwrap_or_default();

        let mut busy = Nanos::ZERO;
        if !self.fit(|it| is_kept(it) || is_above(it)) {
            let above = others(&is_above);
            busy = self.busy_spell(&above, free).ok_or_else(|| {
                let above =
                    listed(above.iter().filter(|it| has_jobs(it) || never_idles(it)).map(|it| it.name()));
                Obstacle {
                    outcome: Some(format!("{name:?} is kept waiting by {above}, which may never be idle")),
                    remedy: Some(format!(
                        "give {name:?} the same priority and both a `max_wait`, so that they take turns"
                    )),
                }
            })?;
        }
        if !self.fit(|it| is_kept(it) || it.terms.priority >= priority) {
            let equals = others(&takes_turns);
            let turn = vram.max_wait.max(vram.max_wait / 2 + longest_job(&equals));
            busy += self.busy_spell(&equals, free).map_or(turn, |spell| spell.min(turn));
        }
        let below = others(&|it| it.terms.priority < priority && has_jobs(it));
        if !below.is_empty() {
            busy = busy.max(longest_job(&below).max(STAY));
        }
        let protected = others(&|_| true).iter().map(|it| it.terms.vram.min_residency).max();
        let swap = vram.return_time(self.short);
        let longest = busy.max(protected.unwrap_or_default()) + swap;
        self.judge_start(member, longest)?;
        Ok(Wait { index: member.index, swap, longest })
    }

    /// Its first load may come after all the others', and each of those must go idle.
    fn judge_start(&self, member: &Member, longest: Nanos) -> Result<(), Obstacle> {
        let is_before = |it: &&&Member| it.index != member.index && !stays(it) && it.joins <= member.joins;
        let pause = |it: &Member| Some(it.terms.vram.idle_after(self.short)).filter(|&it| it < Nanos::MAX);
        let starts = self.members.iter().filter(is_before).map(|it| it.late + pause(it).unwrap_or_default());
        let (name, first) = (member.name(), longest + starts.sum());
        let stay = member.leaves.min(member.duration) - member.joins;
        let (outcome, remedy) = if first >= member.terms.vram.patience {
            ("and be refused", "give it more `patience`")
        } else if has_jobs(member) && (first + member.late) * 2 > stay {
            (
                "which is much of its time in the run",
                "lengthen the run, or shorten `max_wait` and `yield_after`",
            )
        } else {
            return Ok(());
        };
        let outcome = format!("{name:?} may be kept waiting for {first}, {outcome}");
        Err(Obstacle { outcome: Some(outcome), remedy: Some(remedy.to_owned()) })
    }

    /// The share of the card's time that deadlines leave.
    fn free_time(&self) -> Ratio {
        let foreground = self.members.iter().filter(|it| it.terms.deadline.is_some());
        let taken = foreground.map(|it| share(it, it.job()).0).fold(0, u64::saturating_add);
        Ratio(Ratio::ONE.0 - taken.min(ALWAYS_BUSY.0))
    }

    /// How long it is until `members` are all idle, if they have just got work and can be counted on to pause.
    fn busy_spell(&self, members: &[&Member], free: Ratio) -> Option<Nanos> {
        let (mut at_once, mut busy) = (Nanos::ZERO, 0u64);
        for member in members.iter().filter(|it| has_jobs(it) || never_idles(it)) {
            let each = Some(member.job() / free + member.terms.vram.idle_after(self.short))
                .filter(|&it| it < Nanos::MAX)?;
            let burst = if let Rhythm::Bounded { burst, .. } = member.terms.rhythm { burst } else { 1 };
            (at_once, busy) = (at_once + each * u64::from(burst), busy.saturating_add(share(member, each).0));
        }
        (busy < ALWAYS_BUSY.0).then(|| at_once / Ratio(Ratio::ONE.0 - busy))
    }
}

fn never_idles(member: &Member) -> bool {
    member.terms.vram.yield_after == Some(Nanos::MAX)
}

/// The share of the time that it takes, if each of its jobs takes `each`.
fn share(member: &Member, each: Nanos) -> Ratio {
    match member.terms.rhythm {
        Rhythm::Periodic { period: gap, .. } | Rhythm::Bounded { gap, .. } | Rhythm::Random { gap } => {
            Ratio::of(each, gap)
        }
        Rhythm::Backlogged => Ratio::ONE,
    }
}
