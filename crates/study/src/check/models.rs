//! Language models, as far as analysis reaches: one whose requests never overlap is judged as plain jobs.

use std::sync::Arc;

use cotenant_core::{Nanos, Ratio};
use cotenant_report::wording::wait;
use cotenant_scenario::{Arrivals, Llm, Spec, TenantSpec};

use super::assessment::{Assessment, Conflict, ConflictKind};

/// Makes each request of a language model its longest. The scheduler anticipates none of them.
///
/// A foreground's deadline becomes one for the whole request which, if met, leaves none of its waits too long and
/// ends it before the next comes.
pub(super) fn as_plain_jobs(tenant: &mut TenantSpec) {
    let Some(llm) = tenant.llm.clone() else { return };
    tenant.work = Arc::new(llm.request(llm.prompt_tokens.longest(), llm.output_tokens.longest()));
    if let Arrivals::Every { period, jitter } = tenant.arrivals {
        tenant.arrivals =
            Arrivals::Bursts { every: period - jitter, random: false, size: 1, gap: Nanos::ZERO };
    }
    let (request, own_wait) = longest(tenant, &llm);
    let allowed = |deadline: Nanos| (request - own_wait + deadline).min(spacing(tenant, &llm).max(request));
    tenant.deadline = tenant.deadline.map(allowed);
}

/// The longest request by itself, and the longest of its waits that the deadline limits.
fn longest(tenant: &TenantSpec, llm: &Llm) -> (Nanos, Nanos) {
    let size = match &tenant.arrivals {
        Arrivals::At(jobs) => jobs.iter().map(|job| job.1).max().unwrap_or(Ratio::ONE),
        _ => Ratio::ONE,
    };
    let [prompt, output] =
        [&llm.prompt_tokens, &llm.output_tokens].map(|it| (Nanos(it.longest()) * size).0.max(1));
    let request = llm.prompt_time(prompt) + llm.pass(0, 1).solo * (output - 1);
    (request, llm.token_time(tenant.deadline_for, prompt).unwrap_or(request))
}

/// The least time from one request to the next.
fn spacing(tenant: &TenantSpec, llm: &Llm) -> Nanos {
    match tenant.arrivals {
        Arrivals::Every { period, jitter } => period - jitter,
        Arrivals::Bursts { every, random: false, size: 1, .. } => every,
        Arrivals::Bursts { every, random: false, size, gap } => gap.min(every - gap * u64::from(size - 1)),
        Arrivals::At(ref jobs) => {
            jobs.windows(2).map(|pair| pair[1].0 - pair[0].0).min().unwrap_or(Nanos::MAX)
        }
        Arrivals::Backlogged if llm.clients == 1 => Nanos::MAX,
        _ => Nanos::ZERO,
    }
}

/// Puts what was found of the plain jobs in the terms of `spec`, and adds the conflicts that they hide.
pub(super) fn conclude(spec: &Spec, assessment: &mut Assessment) {
    for (index, tenant) in spec.tenants.iter().enumerate().filter(|it| it.1.joins < spec.duration) {
        let (Some(llm), Some(deadline)) = (&tenant.llm, tenant.deadline) else { continue };
        let (promise, (request, own_wait)) =
            (format!("{deadline} deadline{}", wait(tenant.deadline_for)), longest(tenant, llm));
        let is_peer = |it: &&TenantSpec| {
            it.name != tenant.name && it.deadline.is_some() && it.priority == tenant.priority
        };
        let found =
            assessment.conflicts.iter().position(|it| it.index == index && it.kind == ConflictKind::Deadline);
        let why = match spec.tenants.iter().find(is_peer) {
            _ if own_wait >= deadline => format!("its longest request needs {own_wait} of that by itself"),
            _ if spacing(tenant, llm) <= request => {
                "its requests can overlap, and then delay each other".to_owned()
            }
            Some(peer) => {
                format!("its steps take turns with the jobs of {:?}, which has the same priority", peer.name)
            }
            None if found.is_some() => {
                "other work, or its own load, can hold up a request for too long".to_owned()
            }
            None => {
                let outlook = &mut assessment.tenants[index];
                (outlook.outlook, outlook.slack_ms) =
                    (format!("meets its {promise}"), outlook.slack_ms.map(|_| 0.0));
                continue;
            }
        };
        found.into_iter().for_each(|position| _ = assessment.conflicts.remove(position));
        assessment.conflicts.push(Conflict {
            kind: ConflictKind::Deadline,
            tenant: tenant.name.clone(),
            problem: format!("{:?} may miss its {promise}: {why}", tenant.name),
            remedies: vec!["see with `run` how often it does, or with `plan` what would help".to_owned()],
            longest_safe_piece_ms: None,
            index,
        });
    }
}
