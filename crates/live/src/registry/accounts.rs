//! Whose the card's memory is: each tenant's, or the outsiders'.

use std::collections::BTreeMap;

use cotenant_core::{Bytes, TenantId};

use super::context::Rules;
use super::messages::{Listed, Reading};
use super::release::NOISE;
use super::share::Share;
use super::tenant::Tenant;
use super::tenants::Tenants;
use crate::status::Figures;
use crate::system::process::Process;

/// What is known of the memory that no tenant accounts for.
#[derive(Debug, Default)]
pub struct Accounts {
    /// The last reading; nothing if there is no card.
    pub reading: Option<Reading>,
    pub outsiders: Bytes,
    /// What is given to nobody.
    pub headroom: Bytes,
    /// The part of `outsiders` that no listed process holds, while there is a list.
    unlisted: Option<Bytes>,
}

/// The tenants' side of the account.
#[derive(Clone, Copy, Debug, Default)]
pub struct Claims {
    /// What they were seen to hold.
    observed: Bytes,
    /// What gates have counted, and so the least that they hold.
    counted: Bytes,
    /// The charges of those that stay where they are.
    settled: Bytes,
    /// The charges of those whose memory is on its way out or in.
    moving: Bytes,
}

impl Claims {
    /// With `observe`, a tenant runs even without a reservation, and must not be taken for an outsider.
    pub fn of(tenants: &Tenants, observe: bool) -> Self {
        tenants.all().fold(Self::default(), |mut claims, tenant| {
            claims.observed += if tenant.is_counted() { tenant.listed } else { tenant.record.observed };
            if tenant.is_counted() && tenant.holdings.shares.values().all(Share::is_steady) {
                claims.counted += tenant.holdings.sum(|share| share.unseen + share.on_card());
            }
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

impl Accounts {
    pub fn figures(&self) -> Figures {
        match &self.reading {
            None => Figures::None,
            Some(Reading { listed: None, .. }) => Figures::Totals,
            Some(_) => Figures::PerProcess,
        }
    }

    /// What tenants cannot have of the card.
    pub fn kept(&self) -> Bytes {
        self.outsiders + self.headroom
    }

    /// What their charges may add up to.
    pub fn limit(&self, rules: &Rules) -> Bytes {
        rules.budget.min(rules.capacity - self.kept())
    }

    pub fn used(&self) -> Bytes {
        self.reading.as_ref().map_or(Bytes::ZERO, |reading| reading.used)
    }

    /// An empty card lists no process under any driver, so nothing is said of it.
    pub fn totals_warning(&self) -> Option<&'static str> {
        (self.figures() == Figures::Totals && self.used() >= NOISE * 2).then_some(
            "the driver gives no figures for these processes, so the daemon works from totals: \
             tenants are charged what they reserved, and anything more counts as an outsider's",
        )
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
            // A tenant may hold anything from its count to its charge, which bounds the outsiders on both sides.
            // Between the bounds the figure stays: lowering it would lend out a reservation not yet taken up.
            None => self.outsiders.min(explained - claims.counted).max(explained - claims.settled),
        };
    }
}

/// Shares out the listed memory, and returns what each tenant is now seen to hold.
pub fn attribute(tenants: &mut Tenants, listed: &[Listed]) -> BTreeMap<TenantId, Bytes> {
    let listed: BTreeMap<i32, &Listed> = listed.iter().map(|entry| (entry.pid, entry)).collect();
    let mut by_process: BTreeMap<(Process, bool), Vec<TenantId>> = BTreeMap::new();
    for id in tenants.ids() {
        let tenant = &mut tenants[id];
        let own = holders(tenant, &listed);
        tenant.tree_bytes = own.values().copied().sum();
        tenant.on_card = own.into_keys().collect();
        by_process.entry((tenant.record.tree.root, tenant.is_gone())).or_default().push(id);
    }
    let mut shares = BTreeMap::new();
    // The driver cannot tell tenants in one process apart: each takes up to its reservation, and the first
    // that has one takes the rest.
    for mut ids in by_process.into_values() {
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

/// The tenant's listed processes, and what each holds. What a dead one still holds stays the tenant's.
fn holders(tenant: &Tenant, listed: &BTreeMap<i32, &Listed>) -> BTreeMap<Process, Bytes> {
    let listed_as = |process: Process, seen: Option<Process>| {
        listed.get(&process.pid).filter(|entry| entry.process == seen).map(|entry| (process, entry.bytes))
    };
    let members = tenant.record.tree.members.iter().filter(|_| tenant.admitted && !tenant.is_gone());
    let alive = members.filter_map(|&process| listed_as(process, Some(process)));
    alive.chain(tenant.on_card.iter().filter_map(|&process| listed_as(process, None))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(
        accounts: &mut Accounts,
        used: u64,
        listed: Option<u64>,
        [observed, settled, moving]: [u64; 3],
    ) -> u64 {
        let listed = listed.map(|bytes| vec![Listed { pid: 1, process: None, bytes: Bytes(bytes) }]);
        accounts.reading = Some(Reading { used: Bytes(used), listed });
        accounts.balance(Claims {
            observed: Bytes(observed),
            settled: Bytes(settled),
            moving: Bytes(moving),
            counted: Bytes::ZERO,
        });
        accounts.outsiders.0
    }

    #[test]
    fn totals_never_lend_out_a_reservation_that_is_not_yet_taken_up() {
        let accounts = &mut Accounts::default();
        assert_eq!(step(accounts, 4, None, [0, 0, 0]), 4);
        assert_eq!(step(accounts, 4, None, [0, 6, 0]), 4, "admitted, but still starting");
        assert_eq!(step(accounts, 10, None, [0, 6, 0]), 4, "its loading is nobody else's");
        assert_eq!(step(accounts, 12, None, [0, 6, 0]), 6, "more than it could hold");
        assert_eq!(step(accounts, 12, None, [0, 0, 6]), 6, "on its way out");
        assert_eq!(step(accounts, 1, None, [0, 0, 0]), 1);
    }

    #[test]
    fn a_total_that_lags_behind_the_list_is_not_an_outsider() {
        let accounts = &mut Accounts::default();
        assert_eq!(step(accounts, 9, Some(8), [6, 6, 0]), 3);
        assert_eq!(step(accounts, 9, Some(2), [0, 0, 6]), 3);
        assert_eq!(step(accounts, 9, Some(2), [0, 0, 0]), 9, "once nobody is moving, it is");
        assert_eq!(step(accounts, 3, Some(2), [0, 0, 0]), 3);
    }
}
