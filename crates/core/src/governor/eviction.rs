//! Chooses whom to evict.

use crate::{Bytes, Nanos, TenantId};

/// A tenant that holds memory and is not pinned.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub tenant: TenantId,
    pub priority: i32,
    pub charge: Bytes,
    /// Until when it must be left alone, if that is still to come.
    pub protected_until: Option<Nanos>,
}

/// Puts candidates in the order in which they are taken: lowest priority first, and within one
/// priority those that can go now, smallest first.
pub(super) fn order(candidates: &mut [Candidate]) {
    candidates.sort_by_key(|it| (it.priority, it.protected_until, it.charge, it.tenant));
}

/// The victims among ordered `candidates` that free `short` bytes for a request of `priority`,
/// or else how much would still be missing.
pub(super) fn plan(candidates: &[Candidate], priority: i32, short: Bytes) -> Result<Vec<Candidate>, Bytes> {
    let mut freed = Bytes::ZERO;
    let mut victims = Vec::new();
    for candidate in candidates.iter().take_while(|it| it.priority < priority) {
        if freed >= short {
            break;
        }
        freed += candidate.charge;
        victims.push(*candidate);
    }
    // Sums stop at the largest size, so a shortfall that has reached it is not known to be covered.
    if freed < short || short == Bytes::MAX {
        return Err(short - freed);
    }
    // A later, larger victim may have made earlier ones unnecessary; the most valuable are spared first.
    for index in (0..victims.len()).rev() {
        if freed - victims[index].charge >= short {
            freed -= victims.remove(index).charge;
        }
    }
    Ok(victims)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn victims(tenants: &[(i32, u64)], priority: i32, short: u64) -> Result<Vec<u32>, Bytes> {
        let candidate = |(id, &(priority, charge)): (u32, &(i32, u64))| Candidate {
            tenant: TenantId(id),
            priority,
            charge: Bytes(charge),
            protected_until: None,
        };
        let mut candidates: Vec<_> = (0..).zip(tenants).map(candidate).collect();
        order(&mut candidates);
        plan(&candidates, priority, Bytes(short))
            .map(|victims| victims.iter().map(|it| it.tenant.0).collect())
    }

    #[test]
    fn the_lowest_go_first_and_needless_victims_are_spared() {
        assert_eq!(victims(&[(2, 4), (1, 4)], 5, 3), Ok(vec![1]));
        assert_eq!(victims(&[(1, 1), (2, 8)], 5, 6), Ok(vec![1]));
        assert_eq!(victims(&[(1, 8), (1, 2)], 5, 1), Ok(vec![1]));
    }

    #[test]
    fn equals_are_never_evicted() {
        assert_eq!(victims(&[(1, 2), (5, 8)], 5, 6), Err(Bytes(4)));
    }
}
