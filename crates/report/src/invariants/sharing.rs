//! The five promises about time, judged by their outcomes.
//!
//! Between two steps nothing changes, so each such interval is entered in the account of every tenant of a lane: who
//! had the card, and who waited. The accounts are judged as jobs and windows end, and once a second.

mod background;
mod floor;
mod foreground;
mod scene;
#[cfg(test)]
mod tests;

use cotenant_core::{Command, DropCause, Nanos, Note};

use self::scene::{Period, Scene};
use super::books::Books;
use super::tenant::{Activity, Tenant};
use super::violation::{Violations, require};

/// How often the sums are judged. A second holds enough jobs to tell a habit from an accident.
const PERIOD: Nanos = Nanos::seconds(1);
/// The part of two periods in a row that a program may spend past its grants, or idle in them.
const MISUSED_PART: u64 = 7;

#[derive(Debug, Default)]
pub(super) struct Sharing {
    /// The time of the last step.
    then: Nanos,
    /// By lane, and by tenant.
    lanes: Vec<(Scene, Period)>,
    accounts: Vec<Account>,
}

#[derive(Debug, Default)]
struct Account {
    floor: floor::Account,
    foreground: foreground::Account,
    background: background::Account,
}

impl Sharing {
    /// Enters the time since the last step, for which the `books` still stand.
    pub(super) fn before_step(&mut self, books: &mut Books, violations: &mut Violations) {
        self.advance(books, PERIOD, violations);
    }

    pub(super) fn finish(mut self, books: &mut Books, violations: &mut Violations) {
        self.advance(books, PERIOD / 2, violations);
        let present: Vec<_> = books.tenants.values().map(|tenant| tenant.id).collect();
        present.iter().for_each(|&id| _ = books.void_grants(id));
        for tenant in books.tenants.values() {
            if let Some(account) = self.accounts.get_mut(tenant.id.index()) {
                let lost = books.lanes[tenant.lane].lost;
                account.floor.judge_shortfall(tenant, lost, violations);
                account.foreground.judge_misses(tenant, Nanos::MAX, lost, violations);
            }
        }
    }

    fn advance(&mut self, books: &mut Books, shortest_period: Nanos, violations: &mut Violations) {
        let (from, until) = (std::mem::replace(&mut self.then, books.now), books.now);
        self.lanes.resize_with(books.lanes.len(), Default::default);
        self.accounts.resize_with(books.tenants.places(), Account::default);
        for (lane, (scene, period)) in books.lanes.iter().zip(&mut self.lanes) {
            if lane.promises == 0 || from == until {
                continue;
            }
            *scene = Scene::new(&books.config, lane, &books.tenants, from..until);
            period.add(scene);
            let is_over = period.length >= shortest_period;
            // A program has the whole card, so under MPS the kernels of other lanes are on its SMs.
            let has_visitors = books.lanes.len() > 1
                && lane.members.iter().map(|id| &books.tenants[id]).find(|it| !it.is_listed()).is_some_and(
                    |program| {
                        books
                            .tenants
                            .values()
                            .any(|it| it.lane != program.lane && it.activity(from) == Activity::Kernels)
                    },
                );
            for id in &lane.members {
                let (Some(tenant), account) = (books.tenants.get_mut(id), &mut self.accounts[id.index()])
                else {
                    continue;
                };
                let activity = tenant.activity(from);
                if activity == Activity::Kernels && (scene.on_sms > 1 || has_visitors) {
                    tenant.crowded += until - from;
                }
                account.enter(tenant, activity, scene, period, violations);
                if is_over {
                    account.foreground.judge_latency(tenant, period, violations);
                    account.background.judge_waste(tenant, period, violations);
                    judge_metering(tenant, period, violations);
                    tenant.fade();
                }
            }
            if is_over {
                period.start_over();
            }
        }
    }

    /// Judges the first of the `rest` of a step's commands.
    pub(super) fn before_command(
        &mut self,
        books: &Books,
        rest: &[Command],
        violations: &mut Violations,
    ) -> Option<()> {
        let Command::Note { tenant, note } = rest.first()? else { return None };
        let (tenant, account) = (books.tenants.get(tenant)?, self.accounts.get_mut(tenant.index())?);
        let (scene, period) = self.lanes.get_mut(tenant.lane)?;
        match *note {
            Note::Completed { job, arrived } => {
                if books.now > arrived + tenant.terms.deadline? {
                    period.missed(arrived, books.now);
                }
                account.foreground.end_job(tenant, job, scene, books.now);
            }
            Note::Dropped { job, arrived, cause: DropCause::Shed } => {
                // A floor runs, is about to, or was the last to.
                let is_granted = |it: &Tenant| {
                    rest.iter().any(|next| matches!(next, Command::Run(_)) && next.tenant() == it.id)
                };
                let mut members = books.lanes[tenant.lane].members.iter().map(|id| &books.tenants[id]);
                let is_founded = members
                    .any(|it| it.terms.floor.is_some() && (!it.flights.is_empty() || is_granted(it)))
                    || period.floor_ran > Some(arrived.min(period.anyone_ran) - scene.blocking(scene.slice));
                require!(
                    violations,
                    Deadlines,
                    tenant,
                    is_founded,
                    "lost job {} to floors that had not held it up",
                    job.0
                );
            }
            Note::Departed => *account = Account::default(),
            _ => {}
        }
        Some(())
    }
}

/// Lost time excuses the scheduler, but a program's meter learns, so it may not lose much for long.
fn judge_metering(tenant: &mut Tenant, period: &Period, violations: &mut Violations) {
    let ([before, misused], length) = (tenant.misused, period.length);
    tenant.misused = [misused, Nanos::ZERO];
    let is_brief = before.min(misused) <= length / MISUSED_PART + tenant.lengths.piece;
    require!(
        violations,
        NoWaste,
        tenant,
        is_brief,
        "again spent {misused} of {length} past its grants or idle in them"
    );
}

impl Account {
    #[inline]
    fn enter(
        &mut self,
        tenant: &Tenant,
        activity: Activity,
        scene: &Scene,
        period: &Period,
        violations: &mut Violations,
    ) {
        if tenant.is_foreground() {
            self.foreground.enter(tenant, activity, scene, violations);
        } else {
            self.background.enter(tenant, activity, scene, period, violations);
        }
        if tenant.terms.floor.is_some() {
            self.floor.enter(tenant, activity, scene, violations);
        }
    }
}
