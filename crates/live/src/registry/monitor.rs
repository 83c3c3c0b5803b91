//! What a sample is to cover, and what it says that each tenant and the outsiders hold.

use cotenant_core::{Bytes, Event, Nanos};

use super::accounts::{self, Accounts, Claims};
use super::context::Context;
use super::messages::{Sample, Watched};
use super::tenant::Tenant;
use super::tenants::Tenants;
use crate::ask::Eviction;

/// How long the card may stay unreadable.
const BLINDNESS: Nanos = Nanos::seconds(10);

#[derive(Default)]
pub struct Monitor {
    pub accounts: Accounts,
    /// Since when the card cannot be read.
    blind: Option<Nanos>,
    told_of_totals: bool,
}

pub fn next_sample(tenants: &Tenants, cx: &mut Context) -> Option<Sample> {
    let is_wanted = cx.sampling.start(cx.now)?;
    let is_asked = cx.sampling.has_readers() || tenants.all().any(|it| !it.is_declared());
    let watch = |tenant: &Tenant| Watched {
        key: tenant.key,
        tree: tenant.record.tree.clone(),
        // A tenant's death shows as a closed connection, if it has one.
        reread: is_wanted || tenant.clients.is_empty(),
        inspect: is_asked
            && tenant.is_running()
            && tenant.pinned.is_none()
            && tenant.record.eviction == Eviction::Suspend,
        stopped: Vec::new(),
        obstacle: None,
    };
    // A request that waits has no processes to speak of, and must not draw any away from another tenant.
    let tenants = tenants.all().filter(|tenant| tenant.admitted).map(watch).collect();
    Some(Sample { begun: cx.now, tenants, ..Sample::default() })
}

impl Monitor {
    /// Says whether the card could be read, and fails once it has been unreadable for too long.
    pub fn take(&mut self, sample: Sample, tenants: &mut Tenants, cx: &mut Context) -> Result<bool, String> {
        match sample.reading.transpose() {
            Ok(reading) => (self.accounts.reading, self.blind) = (reading, None),
            Err(why) => {
                cx.sampling.failed(cx.now);
                if self.blind.is_none() {
                    cx.say(format!("cannot read the card, and admits nobody until it can: {why}"));
                }
                return if cx.now - *self.blind.get_or_insert(cx.now) > BLINDNESS {
                    Err(why)
                } else {
                    Ok(false)
                };
            }
        }
        for watched in sample.tenants {
            let Some(tenant) = tenants.find(watched.key) else { continue };
            cx.unsaved |= tenant.record.tree != watched.tree && !tenant.leaving;
            (tenant.record.tree, tenant.stopped) = (watched.tree, watched.stopped);
            tenant.obstacle = watched.obstacle.or(tenant.obstacle.take());
        }
        tenants.all_mut().for_each(|tenant| tenant.tree_bytes = Bytes::ZERO);
        let listed = self.accounts.reading.as_ref().and_then(|reading| reading.listed.as_ref());
        for (id, bytes) in listed.map(|listed| accounts::attribute(tenants, listed)).unwrap_or_default() {
            let is_pretended = cx.rules.observe && !tenants[id].record.reserved;
            tenants[id].observe(if is_pretended { Bytes::ZERO } else { bytes }, cx);
        }
        Ok(true)
    }

    pub fn count_outsiders(&mut self, tenants: &Tenants, cx: &mut Context) {
        let earlier = self.accounts.outsiders;
        self.accounts.balance(Claims::of(tenants, cx.rules.observe));
        if self.accounts.outsiders != earlier {
            cx.events.push(Event::Outsiders { bytes: self.accounts.outsiders });
        }
        if let Some(warning) = self.accounts.totals_warning().filter(|_| !self.told_of_totals) {
            self.told_of_totals = true;
            cx.say(warning);
        }
    }
}
