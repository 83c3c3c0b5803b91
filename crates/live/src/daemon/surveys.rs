//! When the card and the processes are looked at, and what the governor is told of them.

use cotenant_core::{Bytes, Event, Nanos, TenantId};

use super::Daemon;
use super::clients::Role;
use super::errands::Survey;
use super::ledger::{self, Claims};
use super::tenant::{Phase, Tenant};
use crate::wire::Reply;
use crate::{Error, Figures};

/// Between surveys: with no tenants, with some, and while memory is changing hands.
const IDLE: Nanos = Nanos::seconds(1);
const STEADY: Nanos = Nanos::millis(200);
const ALERT: Nanos = Nanos::millis(10);
/// A process closes its socket a moment before it is seen to have ended.
const ALERTNESS: Nanos = Nanos::millis(100);
/// How long a request waits for a survey, or for a namesake that is leaving.
const HOLD: Nanos = Nanos::seconds(2);
/// How long a tenant whose processes cannot be found is given the benefit of a doubt.
const DOUBT: Nanos = Nanos::millis(500);
/// How long the card may stay unreadable.
const BLINDNESS: Nanos = Nanos::seconds(10);

/// What is due, and when.
#[derive(Default)]
pub struct Timetable {
    survey: Nanos,
    surveying: bool,
    /// When the last survey to come back was begun.
    surveyed: Nanos,
    alert_until: Nanos,
    sweep: Nanos,
    /// Since when the card cannot be read.
    blind: Option<Nanos>,
    /// When the earliest status still to be answered was asked for.
    inquiry: Option<Nanos>,
    /// Tenants that have yet to be told why they wait.
    pub unexplained: Vec<TenantId>,
    told_of_totals: bool,
}

impl Timetable {
    pub fn hurry(&mut self, now: Nanos) {
        self.survey = self.survey.min(now);
    }

    pub fn stay_alert(&mut self, now: Nanos) {
        self.hurry(now);
        self.alert_until = now + ALERTNESS;
    }

    pub fn expect_inquirer(&mut self, now: Nanos) {
        self.hurry(now);
        self.inquiry.get_or_insert(now);
    }
}

impl Daemon {
    /// Does what is due, and returns when to be called again.
    pub(super) fn keep_time(&mut self) -> Nanos {
        if self.now >= self.timetable.sweep {
            self.timetable.sweep = self.now + IDLE;
            for id in self.clients.stalled(self.now) {
                self.journal.say("dropped a client: it stalled");
                self.disconnect(id);
            }
        }
        if !self.timetable.surveying && self.now >= self.timetable.survey {
            self.order_survey();
        }
        match self.timetable {
            _ if !self.events.is_empty() => self.now,
            Timetable { surveying: true, sweep, .. } => sweep,
            Timetable { survey, sweep, .. } => survey.min(sweep),
        }
    }

    pub(super) fn order_survey(&mut self) {
        (self.timetable.surveying, self.timetable.survey) = (true, Nanos::MAX);
        // A request that waits has no processes to speak of, and must not draw any away from another tenant.
        let watched = self.tenants.iter().filter(|(_, tenant)| tenant.admitted);
        let (tenants, trees) =
            watched.map(|(id, tenant)| ((id, tenant.serial), tenant.record.tree.clone())).unzip();
        self.errands.survey(Survey { begun: self.now, tenants, trees, in_doubt: false, reading: None });
    }

    pub(super) fn surveyed(&mut self, survey: Survey) -> Result<(), Error> {
        self.timetable.surveying = false;
        self.timetable.hurry(self.now + IDLE);
        self.ledger.reading = match survey.reading.transpose() {
            Ok(reading) => reading,
            Err(why) => return self.tolerate_blindness(why),
        };
        (self.timetable.blind, self.timetable.surveyed) = (None, survey.begun);
        for ((id, serial), tree) in survey.tenants.into_iter().zip(survey.trees) {
            if self
                .tenants
                .get(id)
                .is_some_and(|tenant| tenant.serial == serial && tenant.record.tree != tree)
            {
                self.tenants[id].record.tree = tree;
                self.unsaved |= !self.tenants[id].leaving;
            }
        }
        self.attribute();
        // Those that come are introduced last, so that the governor meets them with the rest up to date.
        let (present, asking): (Vec<_>, Vec<_>) =
            self.tenants.ids().into_iter().partition(|&id| self.tenants[id].is_declared());
        present.into_iter().for_each(|id| self.advance(id, survey.begun, survey.in_doubt));
        asking.into_iter().for_each(|id| self.introduce(id, survey.begun, survey.in_doubt));
        self.count_outsiders();
        self.timetable.hurry(self.now + self.interval());
        Ok(())
    }

    fn tolerate_blindness(&mut self, why: String) -> Result<(), Error> {
        if self.timetable.blind.is_none() {
            self.journal.say(format!("cannot read the card, and admits nobody until it can: {why}"));
        }
        if self.now - *self.timetable.blind.get_or_insert(self.now) > BLINDNESS {
            return Err(Error::Device(why));
        }
        Ok(())
    }

    fn interval(&self) -> Nanos {
        let is_moving =
            |tenant: &Tenant| tenant.is_releasing() || !tenant.is_declared() || tenant.missing.is_some();
        match self.tenants.all().next() {
            None => IDLE,
            _ if self.now < self.timetable.alert_until || self.tenants.all().any(is_moving) => ALERT,
            _ => STEADY,
        }
    }

    fn attribute(&mut self) {
        let Some(listed) = self.ledger.reading.as_ref().and_then(|reading| reading.listed.as_ref()) else {
            for id in self.tenants.ids() {
                self.tenants[id].tree_bytes = Bytes::ZERO;
            }
            return;
        };
        for (id, bytes) in ledger::attribute(&mut self.tenants, listed) {
            let is_pretended = self.settings.observe && !self.tenants[id].record.reserved;
            self.observe(id, if is_pretended { Bytes::ZERO } else { bytes });
        }
    }

    pub(super) fn observe(&mut self, id: TenantId, bytes: Bytes) {
        let tenant = &mut self.tenants[id];
        let charge = tenant.record.charge();
        if std::mem::replace(&mut tenant.record.observed, bytes) != bytes && tenant.is_declared() {
            self.events.push(Event::Observed { tenant: id, bytes });
        }
        self.unsaved |= tenant.record.charge() != charge && !tenant.leaving;
    }

    fn count_outsiders(&mut self) {
        let earlier = self.ledger.outsiders;
        self.ledger.balance(Claims::of(&self.tenants, self.settings.observe));
        if self.ledger.outsiders != earlier {
            self.events.push(Event::Outsiders { bytes: self.ledger.outsiders });
        }
        if let Some(warning) = self.totals_warning().filter(|_| !self.timetable.told_of_totals) {
            self.timetable.told_of_totals = true;
            self.journal.say(warning);
        }
    }

    /// An empty card lists no process under any driver, so nothing is said of it.
    pub(super) fn totals_warning(&self) -> Option<&'static str> {
        (self.ledger.figures() == Figures::Totals && self.ledger.used() >= ledger::NOISE * 2).then_some(
            "the driver gives no figures for these processes, so the daemon works from totals: \
             tenants are charged what they reserved, and anything more counts as an outsider's",
        )
    }

    /// A child that a killed supervisor was just starting does not bear the mark yet. Until it does, it keeps
    /// the connection open, and then shows no environment at all.
    fn has_died(&mut self, id: TenantId, begun: Nanos, in_doubt: bool) -> bool {
        let tenant = &mut self.tenants[id];
        if !tenant.admitted || !tenant.record.tree.members.is_empty() {
            tenant.missing = None;
            return false;
        }
        let may_show_up = in_doubt || !tenant.clients.is_empty() || begun < tenant.hung_up;
        !may_show_up || self.now - *tenant.missing.get_or_insert(self.now) > DOUBT
    }

    fn advance(&mut self, id: TenantId, begun: Nanos, in_doubt: bool) {
        let has_died = self.has_died(id, begun, in_doubt);
        let tenant = &self.tenants[id];
        let record = &tenant.record;
        // One that leaves while suspended is resumed first.
        let may_go = record.frozen.is_none() || record.workers().next().is_none();
        if tenant.notice_given.is_some_and(|at| at <= begun && may_go) {
            self.depart(id, Event::Left { tenant: id });
        } else if has_died {
            self.depart(id, Event::Crashed { tenant: id });
        }
        self.review_pin(id);
        self.advance_release(id, begun);
        let tenant = &self.tenants[id];
        let is_owed_resumption = matches!(tenant.phase, Phase::Resident) && tenant.record.frozen.is_some();
        if is_owed_resumption && !tenant.busy && !tenant.leaving && self.now >= tenant.retry {
            self.resume(id);
        }
    }

    fn introduce(&mut self, id: TenantId, begun: Nanos, in_doubt: bool) {
        let tenant = &self.tenants[id];
        let Phase::Asking { since } = tenant.phase else { return };
        // The governor should not turn it away, or evict for it, on account of one that is as good as gone.
        let is_going = |other: &Tenant| match other.leaving {
            true => other.record.name == tenant.record.name,
            false => other.missing.is_some(),
        };
        let is_held = !tenant.admitted && self.now - since < HOLD && self.tenants.all().any(is_going);
        if begun < since || is_held {
            return;
        }
        if tenant.record.tree.members.is_empty() && !in_doubt {
            return self.forget(id);
        }
        let (returns, resident) = (tenant.admitted, tenant.record.reserved);
        self.tenants[id].pinned = self.pin_reason(id);
        self.tenants[id].phase = if resident { Phase::Resident } else { Phase::Absent };
        let config = self.header().config;
        let terms = Box::new(self.gates.declare(id, &self.tenants[id], &config));
        self.events.push(Event::Declared { tenant: id, terms });
        if returns {
            self.adopt(id, resident);
        } else {
            self.events.push(Event::Joined { tenant: id });
        }
        if self.settings.observe {
            self.admit(id);
        }
    }

    fn adopt(&mut self, id: TenantId, resident: bool) {
        self.events.push(Event::Adopted { tenant: id, resident });
        let tenant = &mut self.tenants[id];
        if !tenant.record.observed.is_zero() {
            self.events.push(Event::Observed { tenant: id, bytes: tenant.record.observed });
        }
        self.journal.say(format!("{} is recovered ({})", tenant.record.name, tenant.state()));
        self.tell(id, &Reply::Admitted);
        self.unsaved = true;
        self.timetable.hurry(self.now);
    }

    /// Says whether anyone was answered.
    pub(super) fn answer_inquirers(&mut self) -> bool {
        let (surveyed, now) = (self.timetable.surveyed, self.now);
        let is_ripe = |asked: Nanos| asked <= surveyed || now - asked > HOLD;
        if !self.timetable.inquiry.is_some_and(is_ripe) {
            return false;
        }
        let inquirers = self.clients.iter().filter_map(|(id, client)| match client.role {
            Role::Inquirer(asked) => Some((id, asked)),
            _ => None,
        });
        let (ripe, later): (Vec<_>, Vec<_>) = inquirers.partition(|&(_, asked)| is_ripe(asked));
        self.timetable.inquiry = later.iter().map(|&(_, asked)| asked).min();
        let reply = Reply::Status(Box::new(self.status()));
        for (id, _) in ripe {
            if let Some(client) = self.clients.get_mut(id) {
                client.role = Role::Visitor;
            }
            self.clients.dismiss(id, &reply);
        }
        true
    }
}
