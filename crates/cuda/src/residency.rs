//! The tenants' own memory. A thread allocates and frees it, since either can take milliseconds.
//!
//! That memory holds no data. So a swap frees or allocates it, and waits for as long as the copy would take.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use cotenant_core::{Bytes, Event, GpuError, Nanos, Ratio, TenantId, TenantSetup};

use crate::driver::{Device, DriverError, Holding};

/// The driver allocates whole pages of this size.
const PAGE: Bytes = Bytes::mib(2);

/// A change to what a tenant holds.
#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// Its time counts from when it was `given`.
    Load { bytes: Bytes, given: Nanos },
    /// Of `bytes` or else of all, started once so many more of the tenant's grants have ended.
    Release { bytes: Option<Bytes>, after_grants: usize },
}

#[derive(Default)]
struct Account {
    changes: VecDeque<Change>,
    /// Once the first is under way: what the tenant is to hold, and the earliest that it is answered.
    started: Option<(Bytes, Nanos)>,
    outcome: Option<Result<(), DriverError>>,
    holds: Bytes,
    on_host: Bytes,
    /// What has been swapped out for its next load, which would have come in meanwhile.
    head_start: Bytes,
    /// Whether the governor has been told what it holds, and so must hear of each change.
    was_swapped: bool,
    load_time: Nanos,
    swap_time_per_gib: Nanos,
}

/// Loads and releases, in the order given for each tenant.
pub struct Residency {
    accounts: BTreeMap<TenantId, Account>,
    unanswered: usize,
    device: Arc<Device>,
    /// What each tenant is to hold from now on.
    orders: Option<mpsc::Sender<(TenantId, Bytes)>>,
    outcomes: mpsc::Receiver<(TenantId, Result<(), DriverError>)>,
    thread: Option<JoinHandle<()>>,
}

impl Residency {
    pub fn new(device: &Arc<Device>) -> Result<Self, GpuError> {
        let ((orders, inbox), (outbox, outcomes)) = (mpsc::channel::<(TenantId, Bytes)>(), mpsc::channel());
        let (card, (started, has_started)) = (device.clone(), mpsc::channel());
        let serve = move || {
            // A thread's first call to the driver is slow, so it is made before any load waits for it.
            drop(Holding::new(&card, Bytes(1)));
            started.send(()).ok();
            let mut held = BTreeMap::new();
            for (tenant, bytes) in inbox {
                held.remove(&tenant);
                let made = (!bytes.is_zero()).then(|| Holding::new(&card, bytes)).transpose();
                outbox
                    .send((tenant, made.map(|made| held.extend(made.map(|holding| (tenant, holding))))))
                    .ok();
            }
        };
        let thread = std::thread::Builder::new().name("vram".into()).spawn(serve);
        let thread = thread.map_err(|error| GpuError::Failed(format!("cannot start a thread: {error}")))?;
        has_started.recv().ok();
        let (accounts, device) = (BTreeMap::new(), device.clone());
        Ok(Self { accounts, unanswered: 0, device, orders: Some(orders), outcomes, thread: Some(thread) })
    }

    pub fn request(&mut self, tenant: TenantId, change: Change, setup: &TenantSetup) {
        let account = self.accounts.entry(tenant).or_default();
        (account.load_time, account.swap_time_per_gib) = (setup.load_time, setup.swap_time_per_gib);
        account.changes.push_back(change);
        self.unanswered += 1;
    }

    /// Notes that `bytes` are swapped out for the tenant.
    pub fn room_is_made(&mut self, tenant: TenantId, bytes: Bytes) {
        self.accounts.entry(tenant).and_modify(|account| account.head_start += bytes);
    }

    pub fn is_idle(&self) -> bool {
        self.unanswered == 0
    }

    /// Notes that so many of the tenant's grants have ended.
    pub fn grants_ended(&mut self, tenant: TenantId, count: usize) {
        for change in self.accounts.get_mut(&tenant).into_iter().flat_map(|account| &mut account.changes) {
            if let Change::Release { after_grants, .. } = change {
                *after_grants = after_grants.saturating_sub(count);
            }
        }
    }

    /// Starts what may start, and reports what has ended.
    pub fn poll(&mut self, now: Nanos, events: &mut Vec<Event>) -> Result<(), DriverError> {
        if self.is_idle() {
            return Ok(());
        }
        for (tenant, outcome) in self.outcomes.try_iter() {
            self.accounts.entry(tenant).or_default().outcome = Some(outcome);
        }
        for (&tenant, account) in &mut self.accounts {
            while let Some(event) = account.advance(tenant, now, self.orders.as_ref())? {
                if account.was_swapped && event != (Event::Loaded { tenant }) {
                    events.push(Event::Observed { tenant, bytes: account.holds });
                }
                events.push(event);
                self.unanswered -= 1;
            }
        }
        Ok(())
    }
}

impl Account {
    fn advance(
        &mut self,
        tenant: TenantId,
        now: Nanos,
        orders: Option<&mpsc::Sender<(TenantId, Bytes)>>,
    ) -> Result<Option<Event>, DriverError> {
        let Some(&change) = self.changes.front() else { return Ok(None) };
        if self.started.is_none() {
            self.started = self.begin(change, now);
            let Some((bytes, _)) = self.started else { return Ok(None) };
            match orders.filter(|_| !(self.holds + bytes).is_zero()) {
                Some(orders) => drop(orders.send((tenant, bytes))),
                None => self.outcome = Some(Ok(())),
            }
        }
        let (bytes, ready) = self.started.unwrap_or_default();
        let (event, holds) = match (self.outcome.take_if(|outcome| outcome.is_err() || now >= ready), change)
        {
            (None, _) => return Ok(None),
            (Some(Err(error)), _) if !error.is_out_of_memory() => return Err(error),
            (Some(Ok(())), Change::Load { .. }) => {
                self.on_host = Bytes::ZERO;
                (Event::Loaded { tenant }, bytes)
            }
            (Some(Err(_)), Change::Load { .. }) => {
                (Event::LoadFailed { tenant, out_of_memory: true }, Bytes::ZERO)
            }
            // What was to stay is allocated anew, and if another program takes it first, it has gone too.
            (Some(kept), Change::Release { .. }) => {
                (Event::Released { tenant }, kept.map_or(Bytes::ZERO, |()| bytes))
            }
        };
        self.changes.pop_front();
        (self.started, self.holds) = (None, holds);
        Ok(Some(event))
    }

    /// What the tenant is to hold after `change` and when that is answered, if it may start.
    fn begin(&mut self, change: Change, now: Nanos) -> Option<(Bytes, Nanos)> {
        let per_gib = self.swap_time_per_gib;
        let copy = |bytes: Bytes| per_gib * Ratio::of(Nanos(bytes.0), Nanos(Bytes::gib(1).0));
        let head_start = std::mem::take(&mut self.head_start);
        match change {
            Change::Load { bytes, given } if self.on_host.is_zero() => Some((bytes, given + self.load_time)),
            Change::Load { bytes, given } => Some((bytes, given + copy(self.on_host - head_start))),
            Change::Release { after_grants: 1.., .. } => None,
            Change::Release { bytes: None, .. } => {
                self.on_host = Bytes::ZERO;
                Some((Bytes::ZERO, now))
            }
            Change::Release { bytes: Some(bytes), .. } => {
                let keeps = PAGE * ((self.holds - bytes).0 / PAGE.0);
                (self.on_host, self.was_swapped) = (self.on_host + (self.holds - keeps), true);
                Some((keeps, now + copy(self.holds - keeps)))
            }
        }
    }
}

impl Drop for Residency {
    fn drop(&mut self) {
        self.orders = None;
        // On a hung card the thread may be stuck in the driver.
        if let Some(thread) = self.thread.take().filter(|_| !self.device.is_wedged()) {
            thread.join().ok();
        }
    }
}
