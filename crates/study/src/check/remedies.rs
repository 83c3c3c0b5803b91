//! Finds changes that would end a lane's conflicts, by judging the lane again with each.

use cotenant_core::{Config, Nanos, PieceRun, Policy, Queue, Ratio};
use cotenant_report::wording::list;
use cotenant_scenario::Spec;
use cotenant_scenario::quantity::exact_nanos;

use super::assessment::{Conflict, ConflictKind, Verdict};
use super::lane;
use super::member::{Member, listed, percent};

/// Pieces shorter than this cost more to launch than a cut gains.
const FINEST_PIECE: Nanos = Nanos::micros(100);
const SHORTER_SLICES: [Nanos; 3] = [Nanos::micros(500), Nanos::micros(250), FINEST_PIECE];
const LONGEST_TIME: Nanos = Nanos::seconds(3600);
/// Each remedy judges the lane some dozens of times, so large lanes get them for their first conflicts only.
const MEMBERS_JUDGED: usize = 128;
/// And a judgement weighs every pair of tenants, so the largest lanes get none.
const MOST_MEMBERS: usize = 256;

pub(super) fn suggest(members: &[Member], config: &Config, spec: &Spec, conflicts: &mut [Conflict]) {
    if conflicts.is_empty() || members.len() > MOST_MEMBERS {
        let remedy = format!("check {MOST_MEMBERS} of these tenants or fewer, to hear what would fix it");
        conflicts.iter_mut().for_each(|conflict| conflict.remedies.push(remedy.clone()));
        return;
    }
    let sliced = Config { policy: Policy::Sliced, ..config.clone() };
    let trial = Trial { members, config: &sliced, mps: spec.mps };
    let verdict = lane::judge(members, &sliced);
    let under_slices: Vec<_> = verdict.conflicts.iter().map(|conflict| conflict.index).collect();
    let piece = trial.longest_safe_piece();
    let for_the_lane = match under_slices.is_empty() {
        true => Vec::new(),
        false => [
            trial.later_joins(),
            piece.map(|it| trial.cut_finer(it)),
            trial.shorter_slices(),
            trial.lower_floors(),
            trial.shorter_loads(),
        ]
        .into_iter()
        .flatten()
        .collect(),
    };
    for (position, conflict) in conflicts.iter_mut().enumerate() {
        if !under_slices.contains(&conflict.index) {
            let starves = verdict.conflicts.iter().any(|it| it.kind == ConflictKind::Starvation);
            let price = if starves { ", under which background with long pieces starves" } else { "" };
            conflict.remedies.push(format!("set `policy: Sliced`{price}"));
            let remedy = match spec.mps {
                true => {
                    "see with `run` whether the priorities and limits of MPS are enough; they promise nothing"
                }
                false => {
                    "see with `run` whether the driver's turns between processes are enough; they promise nothing"
                }
            };
            conflict.remedies.extend(spec.has_several_processes().then(|| remedy.to_owned()));
            continue;
        }
        conflict.longest_safe_piece_ms = piece.map(Nanos::as_millis);
        conflict.remedies.extend(for_the_lane.iter().cloned());
        let member = members.iter().find(|member| member.index == conflict.index);
        if let Some(member) = member.filter(|_| position * members.len() < MEMBERS_JUDGED) {
            conflict.remedies.extend(trial.for_tenant(member, conflict.kind, &under_slices));
        }
        if conflict.remedies.is_empty() && conflict.kind != ConflictKind::Starvation {
            conflict.remedies.push(last_resort(members).to_owned());
            let remedy = "see with `plan` whether some way of sharing works in simulation";
            conflict.remedies.extend((members.len() > 1).then(|| remedy.to_owned()));
        } else if config.policy != Policy::Sliced {
            conflict.remedies.iter_mut().for_each(|remedy| remedy.insert_str(0, "set `policy: Sliced` and "));
        }
        if conflict.kind == ConflictKind::Starvation {
            conflict.remedies.push("see with `plan` whether a partition serves both".to_owned());
        }
    }
}

fn last_resort(members: &[Member]) -> &'static str {
    if members.iter().any(|member| member.terms.deadline.is_some() && member.is_unbounded()) {
        "bound the arrivals with `Every`, `Bursts` or a file, or use `run` to see how often it misses"
    } else {
        "give these tenants more SMs or less work; no single finer cut, lower floor or later deadline is enough"
    }
}

struct Trial<'a> {
    members: &'a [Member],
    config: &'a Config,
    /// Under MPS, the driver interrupts no process for another.
    mps: bool,
}

impl Trial<'_> {
    fn judged(&self, change: impl Fn(&mut Member)) -> Verdict {
        let mut members = self.members.to_vec();
        members.iter_mut().for_each(change);
        lane::judge(&members, self.config)
    }

    fn holds(&self, change: impl Fn(&mut Member)) -> bool {
        self.judged(change).conflicts.is_empty()
    }

    /// The same, with no doubt that background runs.
    fn is_safe(&self, change: impl Fn(&mut Member)) -> bool {
        let verdict = self.judged(change);
        verdict.conflicts.is_empty() && verdict.notes.is_empty()
    }

    /// Safety does not fall steadily with length, as pieces may happen to fill a gap, so this climbs
    /// from the finest piece and stops at the first length that fails.
    fn longest_safe_piece(&self) -> Option<Nanos> {
        let longest = self.members.iter().map(|member| member.longest()).max()?;
        let safe = |piece: &Nanos| self.is_safe(|member| cut(member, *piece));
        let lengths =
            std::iter::successors(Some(FINEST_PIECE), |&piece| Some(rounded_up(piece * Ratio::percent(104))));
        let mut lengths = lengths
            .take_while(|&piece| piece < longest)
            .skip_while(|piece| *piece < Nanos::millis(1) && !safe(piece));
        lengths.by_ref().take_while(safe).last()
    }

    /// Names only the tenants whose pieces have to be that short.
    fn cut_finer(&self, piece: Nanos) -> String {
        let is_coarse = |member: &&Member| member.longest() > piece;
        let mut coarse: Vec<_> = self.members.iter().filter(is_coarse).collect();
        for spared in coarse.clone().into_iter().take(MEMBERS_JUDGED / self.members.len()) {
            let others: Vec<_> = coarse.iter().copied().filter(|it| it.index != spared.index).collect();
            let cut_others = |member: &mut Member| {
                if others.iter().any(|it| it.index == member.index) {
                    cut(member, piece);
                }
            };
            if self.is_safe(cut_others) {
                coarse = others;
            }
        }
        let sized = if coarse.iter().all(|it| it.size().is_one()) { "" } else { " in the largest job" };
        let names = listed(coarse.into_iter().map(Member::name));
        format!("cut the work of {names} into pieces of at most {piece}{sized}, the longest that is safe")
    }

    fn shorter_slices(&self) -> Option<String> {
        let holds = |&slice: &Nanos| {
            slice < self.config.slice
                && lane::judge(self.members, &Config { slice, ..self.config.clone() }).conflicts.is_empty()
        };
        SHORTER_SLICES.into_iter().find(holds).map(|slice| format!("set `slice: \"{}\"`", exact_nanos(slice)))
    }

    /// For tenants that join after others leave, but before those have surely finished their last work.
    fn later_joins(&self) -> Option<String> {
        let clear_at = |member: &Member| {
            let lingering = self.members.iter().filter(|it| (it.leaves..it.gone).contains(&member.joins));
            let gone = lingering.map(|it| it.gone).max()?;
            Some(Nanos::millis(1) * gone.0.div_ceil(Nanos::millis(1).0)).filter(|&at| at < member.leaves)
        };
        let phrase = |it: &Member| Some(format!("{:?} join at {}", it.name(), exact_nanos(clear_at(it)?)));
        let phrases: Vec<_> = self.members.iter().filter_map(phrase).collect();
        (!phrases.is_empty() && self.holds(|member| member.joins = clear_at(member).unwrap_or(member.joins)))
            .then(|| format!("let {}, once those that leave have surely finished", list(&phrases, 4)))
    }

    fn lower_floors(&self) -> Option<String> {
        let floors: Vec<_> =
            self.members.iter().filter_map(|member| Some((member.name(), member.terms.floor?))).collect();
        let highest = floors.iter().map(|&(_, floor)| floor).max()?;
        let capped =
            |cap: Ratio| self.holds(|member| member.terms.floor = member.terms.floor.map(|it| it.min(cap)));
        match (1..=highest.0 / Ratio::percent(1).0).map(Ratio::percent).take_while(|&cap| capped(cap)).last()
        {
            Some(cap) => {
                let names = floors.iter().filter(|&&(_, floor)| floor > cap).map(|&(name, _)| name);
                Some(format!("lower the floor of {} to {}", listed(names), percent(cap)))
            }
            None => {
                let left = self.judged(|member| member.terms.floor = None).conflicts;
                let price = if left.is_empty() { "" } else { ", and accept starvation" };
                let names = listed(floors.iter().map(|&(name, _)| name));
                left.iter()
                    .all(|it| it.kind == ConflictKind::Starvation)
                    .then(|| format!("drop the floor of {names}{price}"))
            }
        }
    }

    fn shorter_loads(&self) -> Option<String> {
        let load_time = |member: &Member| member.terms.vram.load_time;
        let longest = self.members.iter().filter(|it| it.terms.deadline.is_some()).map(load_time).max()?;
        let excess = |it: &Member, cap: Nanos| it.terms.deadline.map_or(Nanos::ZERO, |_| load_time(it) - cap);
        let caps =
            std::iter::successors(Some(Nanos::millis(1)), |&cap| Some(rounded_up(cap * Ratio::percent(110))));
        let cap = std::iter::once(Nanos::ZERO)
            .chain(caps)
            .take_while(|&cap| cap < longest && self.holds(|it| it.late -= excess(it, cap)))
            .last()?;
        let names = listed(self.members.iter().filter(|it| !excess(it, cap).is_zero()).map(Member::name));
        Some(format!("shorten the `load_time` of {names} to {cap}"))
    }

    /// Changes to the tenant itself that end its own conflict and start no other.
    fn for_tenant(&self, member: &Member, kind: ConflictKind, before: &[usize]) -> Vec<String> {
        let cures = |change: &dyn Fn(&mut Member)| {
            let after = self.judged(|other| {
                if other.index == member.index {
                    change(other)
                }
            });
            after
                .conflicts
                .iter()
                .all(|conflict| conflict.index != member.index && before.contains(&conflict.index))
        };
        let (name, terms) = (member.name(), &member.terms);
        let mut remedies = Vec::new();
        if kind == ConflictKind::Starvation {
            let apart = |it: &mut Member| {
                it.terms.process = if it.index == member.index { u32::MAX } else { it.terms.process }
            };
            let remedy = format!("run {name:?} in a `process` of its own, which the driver can interrupt");
            return Vec::from_iter((!self.mps && self.is_safe(apart)).then_some(remedy));
        }
        if kind == ConflictKind::Floor {
            let window = shortest(terms.window, |window| cures(&|it| it.set_window(window)));
            remedies.extend(
                window.map(|window| format!("lengthen the `progress_window` of {name:?} to {window}")),
            );
            return remedies;
        }
        let deadline =
            shortest(terms.deadline.unwrap_or_default(), |time| cures(&|it| it.postpone_deadline(time)));
        remedies.extend(deadline.map(|deadline| format!("give {name:?} a deadline of {deadline}")));
        if cures(&|it| (it.late, it.waits_for_room) = (Nanos::ZERO, false)) {
            remedies.push(format!("let the jobs of {name:?} start once it has loaded"));
        }
        if terms.queue != Queue::default() && cures(&|it| it.terms.queue = Queue::default()) {
            remedies.push(format!("give {name:?} `queue: Fifo`"));
        }
        remedies
    }
}

/// Cuts a member's pieces to at most `limit` in its largest job. Analysis then sees pieces of just that length.
fn cut(member: &mut Member, limit: Nanos) {
    let piece = (limit / member.size()).max(Nanos(1));
    let parts = |run: &PieceRun| {
        if run.estimate <= piece {
            return vec![*run];
        }
        let (time, efficiency) = (run.estimate * run.count, Ratio::of(run.worth, run.estimate));
        let sized = |count, estimate| PieceRun {
            count,
            estimate,
            worth: estimate * efficiency,
            idle: Nanos::ZERO,
            ..*run
        };
        let mut parts = vec![sized(time.0 / piece.0, piece), sized(1, Nanos(time.0 % piece.0))];
        // Less than this is left over from rounding.
        parts.retain(|it| it.estimate > piece / 100);
        parts
    };
    member.terms.pieces = member.terms.pieces.iter().flat_map(parts).collect();
}

/// The shortest time above `from`, to two digits, that `works`.
fn shortest(from: Nanos, works: impl Fn(Nanos) -> bool) -> Option<Nanos> {
    let mut doublings = std::iter::successors(Some(from.max(Nanos(1)) * 2), |&time| Some(time * 2));
    let enough =
        doublings.find(|&time| time > LONGEST_TIME || works(time)).filter(|&time| time <= LONGEST_TIME)?;
    let steps = std::iter::successors(Some(enough / 2), |&time| Some(rounded_up(time * Ratio::percent(102))));
    Some(steps.take_while(|&time| time < enough).find(|&time| works(time)).unwrap_or(enough))
}

/// Up to two significant digits.
fn rounded_up(time: Nanos) -> Nanos {
    let unit = 10u64.pow(time.0.max(10).ilog10() - 1);
    Nanos((time.0 / unit + 1) * unit)
}
