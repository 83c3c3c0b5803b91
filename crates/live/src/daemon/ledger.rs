//! Whose the card's memory is: each tenant's, or the outsiders'.

use std::collections::BTreeMap;

use cotenant_core::{Bytes, TenantId};

use super::errands::{Listed, Reading};
use super::tenant::{Tenant, Tenants};
use crate::Figures;
use crate::system::process::Process;

/// Smaller differences are the driver's own comings and goings.
pub const NOISE: Bytes = Bytes::mib(64);

/// What is known of the memory that no tenant accounts for.
#[derive(Debug, Default)]
pub struct Ledger {
    /// The last reading; nothing if there is no card.
    pub reading: Option<Reading>,
    pub outsiders: Bytes,
    /// The part of `outsiders` that no listed process holds, while there is a list.
    unlisted: Option<Bytes>,
}

/// The tenants' side of the account.
#[derive(Clone, Copy, Debug, Default)]
pub struct Claims {
    /// What they were seen to hold.
    observed: Bytes,
    /// The charges of those that stay where they are.
    settled: Bytes,
    /// The charges of those whose memory is on its way out or in.
    moving: Bytes,
}

impl Claims {
    /// With `observe`, a tenant runs even without a reservation, and must not be taken for an outsider.
    pub fn of(tenants: &Tenants, observe: bool) -> Self {
        tenants.all().fold(Self::default(), |mut claims, tenant| {
            claims.observed += tenant.record.observed;
            if observe && tenant.admitted && !tenant.record.reserved && !tenant.leaving {
                claims.observed += tenant.tree_bytes;
                claims.settled += tenant.record.requested;
            } else if tenant.is_releasing() || tenant.leaving || tenant.busy {
                claims.moving += tenant.record.charge();
            } else {
                claims.settled += tenant.record.charge();
            }
            claims
        })
    }
}

impl Ledger {
    pub fn figures(&self) -> Figures {
        match &self.reading {
            None => Figures::None,
            Some(Reading { listed: None, .. }) => Figures::Totals,
            Some(_) => Figures::PerProcess,
        }
    }

    pub fn used(&self) -> Bytes {
        self.reading.as_ref().map_or(Bytes::ZERO, |reading| reading.used)
    }

    fn listed(&self) -> Option<Bytes> {
        Some(self.reading.as_ref()?.listed.as_ref()?.iter().map(|entry| entry.bytes).sum())
    }

    /// New memory in the total that nobody is known to hold, as far as it could be a moving tenant's: the
    /// total can lag behind the list, and behind a process's death.
    pub fn lag(&self, claims: Claims) -> Bytes {
        let unexplained = match self.listed() {
            Some(listed) => self.unlisted.map_or(Bytes::ZERO, |earlier| self.used() - listed - earlier),
            None => self.used() - claims.settled - self.outsiders,
        };
        unexplained.min(claims.moving)
    }

    pub fn balance(&mut self, claims: Claims) {
        let explained = self.used() - self.lag(claims);
        self.unlisted = self.listed().map(|listed| explained - listed);
        self.outsiders = match self.listed() {
            Some(listed) => explained.max(listed) - claims.observed,
            // A tenant may hold anything from nothing to its charge, which bounds the outsiders on both sides.
            // Between the bounds the figure stays: lowering it would lend out a reservation not yet taken up.
            None => self.outsiders.clamp(explained - claims.settled, explained),
        };
    }
}

/// Shares out the listed memory, and returns what each tenant is now seen to hold.
pub fn attribute(tenants: &mut Tenants, listed: &[Listed]) -> BTreeMap<TenantId, Bytes> {
    let mut households: BTreeMap<(Process, bool), Vec<TenantId>> = BTreeMap::new();
    for id in tenants.ids() {
        let tenant = &mut tenants[id];
        let own: Vec<_> =
            listed.iter().filter_map(|entry| Some((holder(tenant, entry)?, entry.bytes))).collect();
        tenant.on_card = own.iter().map(|&(process, _)| process).collect();
        tenant.tree_bytes = own.iter().map(|&(_, bytes)| bytes).sum();
        households.entry((tenant.record.tree.root, tenant.is_gone())).or_default().push(id);
    }
    let mut shares = BTreeMap::new();
    // The driver cannot tell tenants in one process apart: each takes up to its reservation, and the first
    // that has one takes the rest.
    for mut ids in households.into_values() {
        ids.sort_by_key(|&id| !tenants[id].record.reserved);
        let mut rest = tenants[ids[0]].tree_bytes;
        for &id in &ids {
            let record = &tenants[id].record;
            let share = if record.reserved { rest.min(record.requested) } else { Bytes::ZERO };
            rest -= share;
            shares.insert(id, share);
        }
        shares.entry(ids[0]).and_modify(|share| *share += rest);
    }
    shares
}

/// The tenant's process that `entry` is about, if any. What a dead one still holds stays the tenant's.
fn holder(tenant: &Tenant, entry: &Listed) -> Option<Process> {
    let earlier = tenant.on_card.iter().copied().find(|process| process.pid == entry.pid);
    let tree = &tenant.record.tree;
    match entry.process {
        _ if !tenant.admitted => None,
        None => earlier,
        Some(process) if tree.contains(process) && !tenant.is_gone() => Some(process),
        // It may have ended between the reading and the census.
        Some(process) => earlier.filter(|&own| own == process && !own.is_alive()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(
        ledger: &mut Ledger,
        used: u64,
        listed: Option<u64>,
        [observed, settled, moving]: [u64; 3],
    ) -> u64 {
        let listed = listed.map(|bytes| vec![Listed { pid: 1, process: None, bytes: Bytes(bytes) }]);
        ledger.reading = Some(Reading { used: Bytes(used), listed });
        ledger.balance(Claims { observed: Bytes(observed), settled: Bytes(settled), moving: Bytes(moving) });
        ledger.outsiders.0
    }

    #[test]
    fn totals_never_lend_out_a_reservation_that_is_not_yet_taken_up() {
        let ledger = &mut Ledger::default();
        assert_eq!(step(ledger, 4, None, [0, 0, 0]), 4);
        assert_eq!(step(ledger, 4, None, [0, 6, 0]), 4, "admitted, but still starting");
        assert_eq!(step(ledger, 10, None, [0, 6, 0]), 4, "its loading is nobody else's");
        assert_eq!(step(ledger, 12, None, [0, 6, 0]), 6, "more than it could hold");
        assert_eq!(step(ledger, 12, None, [0, 0, 6]), 6, "on its way out");
        assert_eq!(step(ledger, 1, None, [0, 0, 0]), 1);
    }

    #[test]
    fn a_total_that_lags_behind_the_list_is_not_an_outsider() {
        let ledger = &mut Ledger::default();
        assert_eq!(step(ledger, 9, Some(8), [6, 6, 0]), 3);
        assert_eq!(step(ledger, 9, Some(2), [0, 0, 6]), 3);
        assert_eq!(step(ledger, 9, Some(2), [0, 0, 0]), 9, "once nobody is moving, it is");
        assert_eq!(step(ledger, 3, Some(2), [0, 0, 0]), 3);
    }
}
