//! Whether every tenant gets its memory when it joins and keeps it, and how long it waits for it.

use cotenant_core::analysis::Load;
use cotenant_core::{Bytes, Config, GpuError, Nanos, PieceRun, Policy};
use cotenant_scenario::Spec;

use super::assessment::{Assessment, Conflict, ConflictKind};
use super::bench::Bench;
use super::member::{Member, listed};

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
    for (position, &index) in order.iter().enumerate() {
        let joins = members[index].joins;
        let earlier = order[..=position].iter().map(|&index| &members[index]);
        let lingering: Vec<_> = earlier.filter(|other| other.gone > joins).collect();
        let present: Vec<_> = lingering.iter().copied().filter(|other| other.leaves > joins).collect();
        if let Some(conflict) = oversize(&members[index], config) {
            assessment.conflicts.push(conflict);
            members[index].gone = joins;
        } else if let Some(conflict) = crowding(&members[index], &present, lingering.len(), config) {
            assessment.conflicts.push(conflict);
            if lingering.len() > config.vram.max_tenants as usize {
                members[index].gone = joins;
            }
        } else if shortfall(&lingering, config) > Bytes::ZERO {
            let leaving = lingering.iter().filter(|other| other.leaves <= joins);
            let wait = leaving.map(|other| other.gone - joins).max().unwrap_or_default();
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

fn shortfall(tenants: &[&Member], config: &Config) -> Bytes {
    let vram = &config.vram;
    let limit = if vram.governed { vram.budget.min(vram.capacity) } else { vram.capacity };
    tenants.iter().map(|member| member.terms.vram.bytes).sum::<Bytes>() + vram.contexts - limit
}

/// The conflict that `joiner` causes among `present`, itself included, while `count` tenants hold a place.
fn crowding(joiner: &Member, present: &[&Member], count: usize, config: &Config) -> Option<Conflict> {
    let (name, at, vram) = (joiner.name(), at_time(joiner.joins), &config.vram);
    if count > vram.max_tenants as usize {
        let problem = format!("{name:?} would be tenant number {count} {at}, and is refused");
        return Some(
            Conflict::new(ConflictKind::Vram, joiner, problem)
                .remedied_by(format!("set `max_tenants: {count}`")),
        );
    }
    let short = shortfall(present, config);
    if short.is_zero() || joiner.terms.vram.bytes.is_zero() {
        return None;
    }
    let need = present.iter().map(|member| member.terms.vram.bytes).sum::<Bytes>() + vram.contexts;
    let holders =
        present.iter().filter(|member| !member.terms.vram.bytes.is_zero()).map(|member| member.name());
    let contexts =
        if vram.contexts.is_zero() { String::new() } else { format!(" with {} of contexts", vram.contexts) };
    let outcome = if vram.governed {
        "a tenant is evicted, kept waiting or refused"
    } else {
        "a load runs out of memory"
    };
    let problem = format!(
        "When {name:?} joins {at}, the VRAM of {} comes to {need}{contexts}, {short} more than there is, so {outcome}",
        listed(holders)
    );
    let mut conflict = Conflict::new(ConflictKind::Vram, joiner, problem);
    conflict.remedies.extend(larger_budget(need, config));
    Some(conflict.remedied_by(format!("use {short} less VRAM, or let a tenant leave before this one joins")))
}
