//! Chooses whom to evict, and how much of each.

use crate::{Bytes, Nanos, TenantId};

/// Kinds of victim, in the order in which they are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// It was evicted in part, so it cannot run anyway.
    Out,
    /// An earlier pass chose it.
    Draining,
    Idle,
    Busy,
}

/// A tenant whose memory is open to a request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub tenant: TenantId,
    pub rank: Rank,
    pub priority: i32,
    /// Until when it must be left alone, if that is still to come.
    pub protected_until: Option<Nanos>,
    pub last_used: Nanos,
    /// What can leave piecewise.
    pub part: Bytes,
    /// What can leave by any means.
    pub whole: Bytes,
}

/// A candidate that is to go.
#[derive(Clone, Copy, Debug)]
pub(super) struct Victim {
    pub tenant: TenantId,
    pub protected_until: Option<Nanos>,
    pub frees: Bytes,
    pub is_whole: bool,
}

/// The victims that free `short` bytes, if there are enough. None is released whole where moving parts would do.
pub(super) fn plan(mut candidates: Vec<Candidate>, short: Bytes) -> Option<Vec<Victim>> {
    // Sums stop at the largest size, so a shortfall that has reached it is not known to be covered.
    if short == Bytes::MAX || candidates.iter().map(|it| it.whole).sum::<Bytes>() < short {
        return None;
    }
    // Draining changes a victim's rank. A new plan that then turned to others would spare it, and the next choose it again.
    let is_going = |it: &Candidate| it.rank <= Rank::Draining && it.protected_until.is_none();
    if candidates.iter().any(|it| it.rank == Rank::Draining)
        && candidates.iter().filter(|it| is_going(it)).map(|it| it.whole).sum::<Bytes>() >= short
    {
        candidates.retain(is_going);
    }
    candidates
        .sort_by_key(|it| (it.rank, it.priority, it.protected_until, it.last_used, it.whole, it.tenant));
    let victim = |it: &Candidate, frees, is_whole| Victim {
        tenant: it.tenant,
        protected_until: it.protected_until,
        frees,
        is_whole,
    };
    let parts = candidates.iter().map(|it| it.part).sum();
    let wholes = cover(&candidates, |it| it.whole - it.part, short - parts);
    let mut victims: Vec<_> = wholes.iter().map(|it| victim(it, it.whole, true)).collect();
    let mut lacking = short - victims.iter().map(|it| it.frees).sum();
    candidates.retain(|it| victims.iter().all(|victim| victim.tenant != it.tenant));
    for candidate in cover(&candidates, |it| it.part, lacking) {
        let frees = candidate.part.min(lacking);
        victims.push(victim(&candidate, frees, false));
        lacking -= frees;
    }
    Some(victims)
}

/// The first `candidates` whose sizes come to `short`, less those that later ones make needless.
fn cover(candidates: &[Candidate], size: impl Fn(&Candidate) -> Bytes, short: Bytes) -> Vec<Candidate> {
    let (mut freed, mut chosen) = (Bytes::ZERO, Vec::new());
    for candidate in candidates.iter().filter(|it| !size(it).is_zero()) {
        if freed >= short {
            break;
        }
        freed += size(candidate);
        chosen.push(*candidate);
    }
    // The most valuable are spared first.
    for index in (0..chosen.len()).rev() {
        if freed - size(&chosen[index]) >= short {
            freed -= size(&chosen.remove(index));
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each tenant is its priority, its movable part and its whole. Each victim is its place and what it frees.
    fn victims(tenants: &[(i32, u64, u64)], short: u64) -> Option<Vec<(u32, u64)>> {
        let candidate = |(id, &(priority, part, whole)): (u32, &(i32, u64, u64))| Candidate {
            tenant: TenantId(id),
            rank: Rank::Busy,
            priority,
            protected_until: None,
            last_used: Nanos::ZERO,
            part: Bytes(part),
            whole: Bytes(whole),
        };
        let victims = plan((0..).zip(tenants).map(candidate).collect(), Bytes(short))?;
        Some(victims.iter().map(|it| (it.tenant.0, it.frees.0)).collect())
    }

    #[test]
    fn the_lowest_go_first_and_needless_victims_are_spared() {
        assert_eq!(victims(&[(2, 0, 4), (1, 0, 4)], 3), Some(vec![(1, 4)]));
        assert_eq!(victims(&[(1, 0, 1), (2, 0, 8)], 6), Some(vec![(1, 8)]));
        assert_eq!(victims(&[(1, 0, 8), (1, 0, 2)], 1), Some(vec![(1, 2)]));
        assert_eq!(victims(&[(1, 0, 2)], 6), None);
    }

    #[test]
    fn only_the_shortfall_moves_and_parts_go_before_wholes() {
        assert_eq!(victims(&[(1, 4, 5), (2, 4, 5)], 6), Some(vec![(0, 4), (1, 2)]));
        assert_eq!(victims(&[(1, 0, 8), (2, 4, 5)], 3), Some(vec![(1, 3)]));
        assert_eq!(victims(&[(1, 4, 5), (2, 4, 5)], 9), Some(vec![(0, 5), (1, 4)]));
    }
}
