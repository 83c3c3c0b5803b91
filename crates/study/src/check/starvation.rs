//! Whether background with no floor gets to run. It does if its pieces cost no deadline.

use cotenant_core::analysis::{Load, tolerances};
use cotenant_core::{Nanos, PieceRun, Ratio, Rhythm, Uses};

use super::assessment::{Conflict, ConflictKind, Verdict};
use super::company::Company;
use super::deadlines::queue_shortfall;
use super::member::{Member, is_kernel};

/// The scheduler starts no piece that would only just end in time.
const CAUTION: Ratio = Ratio::percent(105);

pub(super) fn judge(company: &Company, verdict: &mut Verdict) {
    let foreground = || company.all().filter(|it| it.2.deadline.is_some());
    // Nothing is held back for jobs that come unannounced.
    let foreseen = || foreground().filter(|it| it.2.periodic || it.1.terms.rhythm == Rhythm::Backlogged);
    let slack =
        |(at, member, load): (usize, &Member, &Load), tolerances: &[Option<Nanos>]| match member.terms.rhythm
        {
            Rhythm::Backlogged => load.deadline.map(|deadline| deadline - load.stream.cost),
            _ => tolerances[at].map(|slack| slack - queue_shortfall(member, company.config)),
        };
    let tolerances = tolerances(&company.loads, &[]);
    let Some(least) = foreseen().map(|it| slack(it, &tolerances)).min() else { return };
    let gap = if foreseen().all(|it| it.2.periodic) { company.sure_gap() } else { Nanos::ZERO };
    let shared = std::cell::LazyCell::new(|| company.beside_other_processes());
    for (_, member, load) in company.all().filter(|it| it.2.deadline.is_none() && !it.2.has_floor()) {
        let is_apart = foreground().all(|it| it.2.process != load.process);
        let is_in_way = |run: &&PieceRun| {
            let can_share =
                || is_kernel(run.uses) && is_apart && foreground().all(|it| shared[it.0].is_some());
            run.estimate * member.size() * CAUTION > gap + least.unwrap_or_default()
                && foreseen().any(|it| it.1.pieces(|uses| is_alike(uses, run.uses)).next().is_some())
                && !can_share()
        };
        let in_way = member.pieces(|uses| uses != Uses::Host).filter(is_in_way);
        let Some(run) = in_way.max_by_key(|run| run.estimate) else { continue };
        let (name, piece) = (member.name(), run.estimate * member.size());
        let of = if member.size().is_one() { "its work" } else { "its largest job" };
        let rooms =
            foreseen().filter_map(|(_, it, load)| Some((room(company, it, load, member, run)?, it.name())));
        match rooms.min().filter(|&(room, _)| piece > room) {
            Some((room, rival)) => {
                let problem = format!(
                    "{name:?} will starve: a piece of {of} takes {piece}, and {rival:?} can leave it at most {room} without a miss"
                );
                verdict.conflicts.push(Conflict::new(ConflictKind::Starvation, member, problem));
            }
            None => verdict.notes.push(format!(
                "{name:?} may starve: a piece of {of} takes {piece}, and runs only where that costs no deadline; `run` shows whether it does"
            )),
        }
    }
}

fn is_alike(one: Uses, other: Uses) -> bool {
    one == other || is_kernel(one) && is_kernel(other)
}

/// The longest time between two jobs of a `rival` that are both on time, unless they can run beside the piece.
fn room(company: &Company, rival: &Member, load: &Load, member: &Member, piece: &PieceRun) -> Option<Nanos> {
    let (deadline, turn) = (load.deadline?, company.config.turn);
    let busy: Nanos =
        rival.pieces(|uses| is_alike(uses, piece.uses)).map(|it| (it.estimate - it.idle) * it.count).sum();
    let runs_beside = match piece.uses {
        uses if is_kernel(uses) && rival.terms.process != member.terms.process => {
            rival.job() + turn * (busy.0 / turn.0.max(1)) <= deadline
        }
        Uses::SomeSms { width, .. } => width < Ratio::ONE,
        Uses::AllSms => {
            rival.terms.sms != member.terms.sms || rival.terms.partition != member.terms.partition
        }
        _ => false,
    };
    let period = if load.periodic { load.stream.period + load.stream.jitter } else { busy };
    let stays = rival.leaves >= member.leaves.min(member.duration);
    (stays && !runs_beside && !busy.is_zero()).then(|| period + deadline - busy * 2)
}
