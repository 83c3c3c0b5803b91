//! Whether every tenant gets its memory when it needs it, and how long it waits for it.

use std::collections::BTreeSet;

use cotenant_core::analysis::Load;
use cotenant_core::{Bytes, Config, GpuError, Nanos, PieceRun, Policy};
use cotenant_scenario::Spec;

use super::assessment::{Assessment, Conflict, ConflictKind};
use super::bench::Bench;
use super::fitting;
use super::member::{Member, listed};
use super::swapping::{Crowd, Obstacle, has_jobs, shortfall};

/// Adds the conflicts over memory, and fills in each member's `late` and `gone`.
pub(super) fn judge(
    spec: &Spec,
    config: &Config,
    bench: &mut Bench,
    members: &mut [Member],
    assessment: &mut Assessment,
) -> Result<(), GpuError> {
    // The driver allocates and frees one buffer at a time, so any of them may be ahead of a load.
    let driver_time = bench.driver_time(members, |member| member.leaves < spec.duration)?;
    let mut order: Vec<usize> = (0..members.len()).collect();
    let loads: Vec<_> = members.iter().map(|member| member.load(config)).collect();
    // Whoever leaves first cannot hinder the last work of those who leave after it has gone.
    order.sort_by_key(|&index| members[index].leaves);
    for &index in &order {
        let member = &members[index];
        let late = member.terms.vram.load_time + driver_time;
        let gone = if member.leaves < Nanos::MAX {
            member.leaves + late + drain_time(member, late, members, &loads, config)
        } else {
            Nanos::MAX
        };
        (members[index].gone, members[index].late) = (gone, late);
    }
    order.sort_by_key(|&index| (members[index].joins, index));
    let mut crowded = Vec::new();
    for (position, &index) in order.iter().enumerate() {
        let joins = members[index].joins;
        let lingering: Vec<_> =
            order[..=position].iter().copied().filter(|&at| members[at].gone > joins).collect();
        let (present, leaving): (Vec<_>, Vec<_>) =
            lingering.iter().partition(|&&at| members[at].leaves > joins);
        let is_short = |places: &[usize]| !shortfall(places.iter().map(|&at| &members[at]), config).is_zero();
        let too_many = (lingering.len() > config.vram.max_tenants as usize)
            .then(|| too_many(&members[index], lingering.len()));
        if let Some(conflict) = oversize(&members[index], config).or(too_many) {
            assessment.conflicts.push(conflict);
            members[index].gone = joins;
            continue;
        }
        if is_short(&present) && !members[index].terms.vram.bytes.is_zero() {
            crowded.push((index, present));
        }
        if let Some(wait) =
            leaving.iter().map(|&at| members[at].gone - joins).max().filter(|_| is_short(&lingering))
        {
            let member = &mut members[index];
            (member.late, member.waits_for_room) = (member.late + wait, true);
            if wait >= member.terms.vram.patience {
                let problem =
                    format!("{:?} may wait {wait} for the VRAM of tenants that are leaving", member.name());
                let conflict = Conflict::new(ConflictKind::Vram, member, problem);
                assessment
                    .conflicts
                    .push(conflict.remedied_by("let it join later, or give it more `patience`"));
            }
        }
    }
    judge_crowding(&crowded, members, config, assessment);
    Ok(())
}

/// How long a tenant that leaves may take over its last work, which is `late` for its memory at worst.
fn drain_time(member: &Member, late: Nanos, members: &[Member], loads: &[Load], config: &Config) -> Nanos {
    if let Some(deadline) = member.terms.deadline {
        return deadline;
    }
    let is_near = |other: &Member| other.terms.lane == member.terms.lane && other.gone > member.leaves;
    let lane = || members.iter().zip(loads).filter(|(other, _)| is_near(other));
    let jobs = lane().map(|(_, load)| load.stream.cost).sum::<Nanos>() * 2;
    let hinders = |(other, _): (&Member, _)| {
        let has_promise = other.terms.deadline.is_some() || other.terms.floor.is_some();
        has_promise && other.index != member.index && other.joins < member.leaves + late + jobs
    };
    if !lane().any(hinders) {
        return jobs;
    }
    let longest = lane().map(|(_, load)| load.longest).max().unwrap_or_default();
    let timed_out = config.vram.timeouts.drain + longest * 2;
    // If its floor does not hold, that is a conflict of its own.
    let by_floor = member.terms.floor.filter(|_| config.policy == Policy::Sliced).map(|floor| {
        let (job, window) =
            (PieceRun::joined(&member.terms.pieces).worth * member.size(), member.terms.window);
        window * job.0.div_ceil((window * floor).0.max(1))
    });
    by_floor.unwrap_or(Nanos::MAX).min(timed_out)
}

fn at_time(at: Nanos) -> String {
    if at.is_zero() { "at the start".to_owned() } else { format!("at {at}") }
}

/// The governor refuses a tenant that is larger than the budget, so it is in nobody's way.
fn oversize(member: &Member, config: &Config) -> Option<Conflict> {
    let (bytes, vram) = (member.terms.vram.bytes, &config.vram);
    (vram.governed && bytes > vram.budget).then(|| {
        let problem = format!(
            "{:?} is refused: its {bytes} of VRAM exceed the whole budget of {}",
            member.name(),
            vram.budget
        );
        let mut conflict = Conflict::new(ConflictKind::Vram, member, problem);
        conflict.remedies.extend(larger_budget(bytes + vram.contexts, config));
        conflict.remedied_by(format!("use {} less VRAM", bytes - vram.budget))
    })
}

fn larger_budget(need: Bytes, config: &Config) -> Option<String> {
    let helps = need <= config.vram.capacity && need > config.vram.budget;
    helps.then(|| format!("set `vram_budget: \"{}MiB\"`", need.0.div_ceil(Bytes::mib(1).0)))
}

fn too_many(joiner: &Member, count: usize) -> Conflict {
    let (name, at) = (joiner.name(), at_time(joiner.joins));
    let problem = format!("{name:?} would be tenant number {count} {at}, and is refused");
    Conflict::new(ConflictKind::Vram, joiner, problem).remedied_by(format!("set `max_tenants: {count}`"))
}

/// The conflict that `joiner` causes among `present`, itself included, as swapping does not serve them.
fn crowding(joiner: &Member, present: &[&Member], obstacle: &Obstacle, config: &Config) -> Conflict {
    let (name, at, vram) = (joiner.name(), at_time(joiner.joins), &config.vram);
    let short = shortfall(present.iter().copied(), config);
    let need = present.iter().map(|member| member.terms.vram.bytes).sum::<Bytes>() + vram.contexts;
    let holders =
        present.iter().filter(|member| !member.terms.vram.bytes.is_zero()).map(|member| member.name());
    let contexts =
        if vram.contexts.is_zero() { String::new() } else { format!(" with {} of contexts", vram.contexts) };
    let outcome = obstacle.outcome.as_deref().unwrap_or(if vram.governed {
        "a tenant is evicted, kept waiting or refused"
    } else {
        "a load runs out of memory"
    });
    let problem = format!(
        "When {name:?} joins {at}, the VRAM of {} comes to {need}{contexts}, {short} more than there is, so {outcome}",
        listed(holders)
    );
    let mut conflict = Conflict::new(ConflictKind::Vram, joiner, problem);
    conflict.remedies.extend(larger_budget(need, config).into_iter().chain(obstacle.remedy.clone()));
    conflict.remedied_by(format!("use {short} less VRAM, or let a tenant leave before this one joins"))
}

/// Judges the `crowded` joins, each a member's position and those of the members that are there then.
fn judge_crowding(
    crowded: &[(usize, Vec<usize>)],
    members: &[Member],
    config: &Config,
    assessment: &mut Assessment,
) {
    let named = |places: &[usize]| -> Vec<&Member> { places.iter().map(|&at| &members[at]).collect() };
    let Some(short) = crowded.iter().map(|(_, present)| shortfall(named(present), config)).max() else {
        // With no work to judge, this is all that was asked.
        if assessment.conflicts.is_empty()
            && !members.iter().any(has_jobs)
            && shortfall(members, config).is_zero()
        {
            assessment.notes.push(fitting::all_fit(members, config));
        }
        return;
    };
    let ever: BTreeSet<usize> = crowded.iter().flat_map(|(_, present)| present).copied().collect();
    let mut ever = named(&Vec::from_iter(ever));
    ever.retain(|member| !member.terms.vram.bytes.is_zero());
    let crowd = Crowd { members: ever, short, config };
    match crowd.waits() {
        Ok(waits) => fitting::describe(&crowd, &waits, assessment),
        Err(obstacle) => assessment.conflicts.extend(
            crowded
                .iter()
                .map(|(joiner, present)| crowding(&members[*joiner], &named(present), &obstacle, config)),
        ),
    }
}
