//! The tenants' own memory. A thread allocates and frees it, since either can take milliseconds.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use cotenant_core::{Bytes, Event, GpuError, Nanos, TenantId};

use crate::driver::{Device, DriverError, Holding};

/// A change to what a tenant holds.
#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// Answered no sooner than `ready`.
    Load { bytes: Bytes, ready: Nanos },
    /// Started once so many more of the tenant's grants have ended.
    Release { after_grants: usize },
}

#[derive(Default)]
struct Account {
    /// The first is under way if `started`.
    changes: VecDeque<Change>,
    started: bool,
    outcome: Option<Result<(), DriverError>>,
    holds: bool,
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

    pub fn request(&mut self, tenant: TenantId, change: Change) {
        self.accounts.entry(tenant).or_default().changes.push_back(change);
        self.unanswered += 1;
    }

    pub fn is_idle(&self) -> bool {
        self.unanswered == 0
    }

    /// Notes that so many of the tenant's grants have ended.
    pub fn grants_ended(&mut self, tenant: TenantId, count: usize) {
        for change in self.accounts.get_mut(&tenant).into_iter().flat_map(|account| &mut account.changes) {
            if let Change::Release { after_grants } = change {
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
        let (bytes, ready, answer) = match self.changes.front() {
            Some(&Change::Load { bytes, ready }) => (bytes, ready, Event::Loaded { tenant }),
            Some(Change::Release { after_grants: 0 }) => {
                (Bytes::ZERO, Nanos::ZERO, Event::Released { tenant })
            }
            _ => return Ok(None),
        };
        if !std::mem::replace(&mut self.started, true) {
            match orders.filter(|_| self.holds || !bytes.is_zero()) {
                Some(orders) => drop(orders.send((tenant, bytes))),
                None => self.outcome = Some(Ok(())),
            }
        }
        let (event, holds) = match self.outcome.take_if(|outcome| outcome.is_err() || now >= ready) {
            None => return Ok(None),
            Some(Ok(())) => (answer, !bytes.is_zero()),
            Some(Err(error)) if error.is_out_of_memory() => {
                (Event::LoadFailed { tenant, out_of_memory: true }, false)
            }
            Some(Err(error)) => return Err(error),
        };
        self.changes.pop_front();
        (self.started, self.holds) = (false, holds);
        Ok(Some(event))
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
