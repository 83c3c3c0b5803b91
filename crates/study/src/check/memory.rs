//! Whether every tenant gets its memory when it joins and keeps it, and how long it waits for it.

use cotenant_core::analysis::Shape;
use cotenant_core::{Bytes, Config, GpuError, Nanos};
use cotenant_scenario::Spec;

use super::{Assessment, Bench, Conflict, ConflictKind, Member, listed};

/// The driver rounds allocations up to this.
const PAGE: Bytes = Bytes::mib(2);

/// Adds the conflicts over memory, and fills in each member's `late` and `gone`.
pub(super) fn judge(
    spec: &Spec,
    config: &Config,
    bench: &mut Bench,
    members: &mut [Member],
    assessment: &mut Assessment,
) -> Result<(), GpuError> {
    let leaves = |member: &Member| spec.tenants[member.index].leaves.unwrap_or(Nanos::MAX);
    // The driver allocates and frees one buffer at a time, so any of them may be ahead of a load.
    let driver_time = bench.driver_time(members, |member| leaves(member) < spec.duration)?;
    for index in 0..members.len() {
        let member = &members[index];
        let gone =
            leaves(member) + drain_time(member, members, config) + member.terms.vram.load_time + driver_time;
        (members[index].gone, members[index].late) = (gone, member.terms.vram.load_time + driver_time);
    }
    let mut order: Vec<usize> = (0..members.len()).collect();
    order.sort_by_key(|&index| members[index].joins);
    for (position, &index) in order.iter().enumerate() {
        let joins = members[index].joins;
        let earlier = order[..=position].iter().map(|&index| &members[index]);
        let lingering: Vec<_> = earlier.filter(|other| other.gone > joins).collect();
        let present: Vec<_> = lingering.iter().copied().filter(|other| leaves(other) > joins).collect();
        if let Some(conflict) = crowding(&members[index], &present, lingering.len(), config) {
            assessment.conflicts.push(conflict);
            if lingering.len() > config.vram.max_tenants as usize {
                members[index].gone = joins;
            }
        } else if shortfall(&lingering, config) > Bytes::ZERO {
            let leaving = lingering.iter().filter(|other| leaves(other) <= joins);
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

/// How long a tenant that leaves may take over its last work.
fn drain_time(member: &Member, members: &[Member], config: &Config) -> Nanos {
    let lane = || members.iter().filter(|other| other.terms.lane == member.terms.lane);
    let unhindered = lane().all(|other| other.terms.deadline.is_none() && other.terms.floor.is_none());
    let jobs = || lane().map(|other| other.load(config).stream.cost).sum::<Nanos>() * 2;
    let longest = lane().map(|other| Shape::of(&other.terms.pieces).longest).max().unwrap_or_default();
    member
        .terms
        .deadline
        .or_else(|| unhindered.then(jobs))
        .unwrap_or(config.vram.timeouts.drain + longest * 2)
}

fn shortfall(tenants: &[&Member], config: &Config) -> Bytes {
    let sizes = || tenants.iter().map(|member| member.terms.vram.bytes);
    let rounded: Bytes = sizes().map(|bytes| PAGE * bytes.0.div_ceil(PAGE.0)).sum();
    let vram = &config.vram;
    let over_budget =
        if vram.governed { sizes().sum::<Bytes>() + vram.contexts - vram.budget } else { Bytes::ZERO };
    over_budget.max(rounded + vram.contexts - vram.capacity)
}

/// The conflict that `joiner` causes among `present`, itself included, while `count` tenants hold a place.
fn crowding(joiner: &Member, present: &[&Member], count: usize, config: &Config) -> Option<Conflict> {
    let (name, at, vram) = (joiner.name(), joiner.joins, &config.vram);
    if count > vram.max_tenants as usize {
        let problem = format!("{name:?} would be tenant number {count} at {at}, and is refused");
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
        "When {name:?} joins at {at}, the VRAM of {} comes to {need}{contexts}, {short} more than there is, so {outcome}",
        listed(holders)
    );
    let mut conflict = Conflict::new(ConflictKind::Vram, joiner, problem);
    if need <= vram.capacity && need > vram.budget {
        conflict = conflict.remedied_by(format!("set `vram_budget: \"{}MiB\"`", need.as_mib()));
    }
    Some(conflict.remedied_by(format!("use {short} less VRAM, or let a tenant leave before this one joins")))
}
