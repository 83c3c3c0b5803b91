//! One run of a scenario on a card, simulated or real.

mod programs;
mod script;
mod serving;
mod setup;
mod terms;
mod waits;

use cotenant_core::{
    Bytes, Card, Config, Ending, Gpu, GpuError, Header, Observer, REVISION, Scheduler, Terms, VramConfig,
    drive, policy,
};
use cotenant_report::wording::list;
use cotenant_scenario::profile::same_card;
use cotenant_scenario::{Spec, TenantSpec};
use cotenant_sim::{Memo, Simulator};

pub use setup::setup;
pub(crate) use setup::{is_one_lane, runs_beside};
pub(crate) use terms::rhythm;

/// A scenario whose card is prepared. Make the observers from its header, then drive it at once:
/// a real card's clock is already running.
#[derive(Debug)]
pub struct Run<'a> {
    spec: &'a Spec,
    header: Header,
    terms: Vec<Terms>,
    /// The terms that the scheduler gets instead for each language model, by the tenant's position.
    servers: Vec<(usize, Terms)>,
    /// Whether tenants that could be programs under `cotenant exec` run as such.
    gates_programs: bool,
    new_policy: policy::Maker,
}

impl<'a> Run<'a> {
    /// Prepares `gpu` for `spec`. `backend` is its name in the log.
    pub fn prepare<G: Gpu + ?Sized>(spec: &'a Spec, backend: &str, gpu: &mut G) -> Result<Self, GpuError> {
        let rhythms = terms::rhythms(spec);
        let card = gpu.prepare(&setup(spec))?;
        let header = Header {
            scheduler_revision: REVISION,
            backend: backend.to_owned(),
            device: card.name.clone(),
            sms: card.sms,
            seed: spec.seed,
            config: config(spec, &card),
            warnings: warnings(spec, &card),
        };
        let mut terms = terms::terms(spec, rhythms, card.tenants);
        let servers = serving::describe(spec, &mut terms);
        Ok(Self {
            spec,
            header,
            terms,
            servers,
            gates_programs: gpu.gates_programs(),
            new_policy: policy::of,
        })
    }

    /// Prepares a simulator with the device, seed and faults of `spec`.
    pub fn simulated(spec: &'a Spec) -> Result<(Self, Simulator), GpuError> {
        Self::simulated_with(spec, &Memo::default())
    }

    /// The same, sooner if a run with this `memo` has had the same traced work.
    pub fn simulated_with(spec: &'a Spec, memo: &Memo) -> Result<(Self, Simulator), GpuError> {
        let mut gpu = Simulator::new(spec.profile.clone(), spec.seed, &spec.faults).with_memo(memo);
        Ok((Self::prepare(spec, "sim", &mut gpu)?, gpu))
    }

    /// The header of the run's log.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The same run with every tenant's pieces listed, as the CUDA backend runs it.
    pub fn with_listed_pieces(self) -> Self {
        Self { gates_programs: false, ..self }
    }

    /// The same run under a policy that has no name.
    pub fn with_policy(self, new_policy: policy::Maker) -> Self {
        Self { new_policy, ..self }
    }

    /// Each tenant's terms. The scheduler is not told the pieces of one that runs as a program, and is told of a
    /// language model's steps in place of its requests.
    pub fn terms(&self) -> &[Terms] {
        &self.terms
    }

    /// Runs to the end on the `gpu` that was prepared.
    pub fn drive<G: Gpu + ?Sized>(
        mut self,
        gpu: &mut G,
        observer: &mut impl Observer,
    ) -> Result<Ending, GpuError> {
        if self.gates_programs {
            programs::unlist(self.spec, &mut self.terms);
        }
        let mut scheduler = Scheduler::with_policy(self.header.config, self.new_policy);
        let has_servers = !self.servers.is_empty();
        self.servers.into_iter().for_each(|(index, terms)| self.terms[index] = terms);
        let (script, end) = (script::script(self.spec, self.terms), self.spec.duration);
        match has_servers {
            true => drive(&mut scheduler, &mut serving::Served::new(self.spec, gpu), script, end, observer),
            false => drive(&mut scheduler, gpu, script, end, observer),
        }
    }
}

fn config(spec: &Spec, card: &Card) -> Config {
    // Swaps fill the card to the last byte, so what the driver adds to reach a whole page must not count as room.
    let page = spec.profile.memory.page.0;
    let rounding = |tenant: &TenantSpec| Bytes((page - tenant.vram.bytes.0 % page) % page);
    Config {
        policy: spec.policy,
        slice: spec.slice,
        handover: card.handover,
        turn: card.turn,
        vram: VramConfig {
            governed: spec.governed,
            budget: spec.vram_budget.map_or(card.free, |budget| budget.min(card.free)),
            capacity: card.free - spec.tenants.iter().map(rounding).sum(),
            contexts: card.contexts,
            max_tenants: spec.max_tenants,
            timeouts: spec.timeouts,
        },
    }
}

fn warnings(spec: &Spec, card: &Card) -> Vec<String> {
    let over = spec.vram_budget.filter(|&budget| budget > card.free).map(|budget| {
        format!("vram_budget is {budget}, but the card has {} free, so that is the budget", card.free)
    });
    let foreign = spec.tenants.iter().filter_map(|tenant| {
        let traced_on = &tenant.work.traced_on.as_ref()?.name;
        (!same_card(traced_on, &card.name)).then(|| {
            format!(
                "the work of {} was traced on {}, so its times on the {} are a scaled estimate; trace it on that card",
                tenant.name,
                if traced_on.is_empty() { "an unnamed card" } else { traced_on },
                card.name
            )
        })
    });
    let absent = spec.tenants.iter().filter(|tenant| tenant.joins >= spec.duration);
    let absent: Vec<_> = absent.map(|tenant| format!("{:?}", tenant.name)).collect();
    let absent = (!absent.is_empty()).then(|| {
        format!("the run ends at {} before {} can join; lengthen `duration`", spec.duration, list(&absent, 4))
    });
    let own = over.into_iter().chain(foreign).chain(absent).chain(terms::overlap_warning(spec));
    card.warnings.iter().cloned().chain(own).chain(spec.request_log_warnings()).collect()
}
