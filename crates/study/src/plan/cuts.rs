//! What cutting work finer than the scenario allows would gain. It is reported, never assumed.

use std::sync::Arc;

use cotenant_core::{Action, Cut, Nanos, Op, PieceRun};
use cotenant_report::wording::list;
use cotenant_scenario::{Spec, TenantSpec, Timed};

use super::answer::{Change, ChangeKind, FinerCut};
use super::judge::{Judge, is_heavy};
use super::outcome::{Depth, Outcome, best};
use super::search::Search;
use super::way::{Kind, Way, is_foreground};

/// Kernels shorter than this spend too much of their time starting and ending.
const FINEST: Nanos = Nanos::micros(100);

/// A scenario with some of its work cut finer.
pub(super) struct Recut {
    pub spec: Spec,
    /// What each changed tenant needs, in words.
    steps: Vec<String>,
    settings: Vec<String>,
    /// The longest piece of a changed tenant.
    longest: Nanos,
}

impl Recut {
    /// `spec` with the pieces that can keep another tenant waiting cut to at most `limit`, or as near as
    /// their kernels allow. Nothing if that changes nothing.
    pub fn to(limit: Nanos, spec: &Spec, judge: &Judge) -> Option<Self> {
        let mut recut =
            Self { spec: spec.clone(), steps: Vec::new(), settings: Vec::new(), longest: Nanos::ZERO };
        let before = longest_pieces(spec, judge)?;
        let coarse: Vec<_> =
            (0..spec.tenants.len()).filter(|&it| before[it] > limit && can_block(spec, it)).collect();
        for &index in &coarse {
            cut_between_kernels(&mut recut.spec.tenants[index], limit);
        }
        let between = longest_pieces(&recut.spec, judge)?;
        for &index in coarse.iter().filter(|&&index| between[index] > limit) {
            let tenant = &mut recut.spec.tenants[index];
            if tenant.work.ops.iter().all(|op| !matches!(op.action, Action::Wave { .. })) {
                tenant.cut = Cut::Blocks;
            }
        }
        let after = longest_pieces(&recut.spec, judge)?;
        for index in coarse {
            match after[index] < before[index] {
                true => recut.describe(&spec.tenants[index], index, after[index]),
                false => recut.spec.tenants[index] = spec.tenants[index].clone(),
            }
        }
        (!recut.steps.is_empty()).then_some(recut)
    }

    fn describe(&mut self, was: &TenantSpec, index: usize, longest: Nanos) {
        let TenantSpec { name, cut, work, .. } = &self.spec.tenants[index];
        if *cut != was.cut {
            self.settings.push(format!("{name}.cut={cut:?}"));
        }
        let how = match Timed::of(&work.ops).filter(|_| was.llm.is_none()) {
            Some(timed) => {
                self.settings.push(format!("{name}.work={timed}"));
                format!("into {} pieces of {longest}", timed.pieces)
            }
            _ if *cut == Cut::Blocks => format!("between blocks, into pieces of at most {longest}"),
            _ => format!("between kernels, into pieces of at most {longest}"),
        };
        self.steps.push(format!("{name:?} {how}"));
        self.longest = self.longest.max(longest);
    }

    pub fn into_change(self) -> Change {
        let what = format!("cut {}", list(&self.steps, 4));
        Change {
            piece_ms: Some(self.longest.as_millis()),
            ..Change::new(ChangeKind::Cut, what, self.settings)
        }
    }
}

/// Whether a tenant's pieces can keep someone with a deadline or a floor waiting.
fn can_block(spec: &Spec, index: usize) -> bool {
    let tenant = &spec.tenants[index];
    let minds = |other: &TenantSpec| match is_foreground(tenant) {
        true => other
            .deadline
            .is_some_and(|deadline| Some(deadline) < tenant.deadline || other.priority > tenant.priority),
        false => is_foreground(other) || other.floor.is_some(),
    };
    spec.tenants.iter().enumerate().any(|(position, other)| position != index && minds(other))
}

/// `Timed` work is dealt into the fewest equal kernels of at most `limit`.
fn cut_between_kernels(tenant: &mut TenantSpec, limit: Nanos) {
    if tenant.cut == Cut::Never {
        tenant.cut = Cut::Kernels;
    }
    if tenant.llm.is_some() {
        return;
    }
    tenant.guesses_pieces = false;
    let finer = |timed: Timed| {
        let pieces = timed.solo.0.div_ceil(limit.0.max(1)).clamp(1, u32::MAX.into()) as u32;
        Timed { pieces: if timed.repeat > Timed::MOST_REPEATS_IN_PIECES { 1 } else { pieces }, ..timed }.ops()
    };
    let each = |op: &Op| Timed::of(std::slice::from_ref(op)).map_or_else(|| vec![op.clone()], finer);
    let ops = &mut Arc::make_mut(&mut tenant.work).ops;
    *ops = Timed::of(ops).map_or_else(|| ops.iter().flat_map(each).collect(), finer);
}

fn longest_pieces(spec: &Spec, judge: &Judge) -> Option<Vec<Nanos>> {
    let longest = |runs: &Vec<PieceRun>| runs.iter().map(|run| run.worth).max().unwrap_or_default();
    Some(judge.pieces(spec).ok()?.iter().map(longest).collect())
}

/// Limits on the length of a piece, from just under the longest that there is down to the finest.
pub(super) fn limits(spec: &Spec, judge: &Judge) -> Vec<Nanos> {
    let pieces = longest_pieces(spec, judge).unwrap_or_default().into_iter().enumerate();
    let longest =
        pieces.filter(|&(index, _)| can_block(spec, index)).map(|(_, piece)| piece).max().unwrap_or_default();
    let parts = std::iter::successors(Some(1u64), |parts| Some(parts + parts.div_ceil(8)));
    let limits =
        parts.map(|parts| if parts == 1 { longest - Nanos(1) } else { Nanos(longest.0.div_ceil(parts)) });
    limits.take_while(|&limit| limit >= FINEST).collect()
}

/// What time slices would give if every piece fitted in one, unless they all do.
pub(super) fn gain(search: &Search, choice: &Outcome, judge: &Judge) -> Option<FinerCut> {
    let spec = search.spec;
    let way = Way { memory: choice.way.memory, ..Way::whole_card(Kind::Slices, spec) };
    // Timed pieces as long as a slice come out a few nanoseconds over it.
    let coarse = limits(spec, judge).first().is_some_and(|&longest| longest > way.slice + way.slice / 10);
    let recut = coarse.then(|| Recut::to(way.slice, spec, judge))??;
    let beats = |outcome: &Outcome| best(spec, [choice, outcome]).is_some_and(|it| std::ptr::eq(it, outcome));
    let run = |depth| judge.one(&recut.spec, way.clone(), depth).ok();
    // Like any other way, it gets only a short run where runs are costly and it loses.
    let loser = is_heavy(spec).then(|| run(Depth::Screening)).flatten().filter(|it| !beats(it));
    let outcome = loser.or_else(|| run(Depth::Full))?;
    let better = beats(&outcome);
    Some(FinerCut::new(spec, recut.into_change(), &outcome, choice, better))
}
