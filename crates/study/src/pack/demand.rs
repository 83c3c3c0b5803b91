//! What tenants ask of a card, in sums that never overstate it.

use std::collections::BTreeMap;

use cotenant_core::{Bytes, GpuError, Nanos, PieceRun, Queue, Sms, TenantId, Terms, Uses};
use cotenant_scenario::{Arrivals, Fault, Spec, TenantSpec};
use rayon::prelude::*;
use serde::Serialize;

use crate::run::Run;

/// The driver rounds allocations up to this.
const PAGE: Bytes = Bytes::mib(2);
/// All of a card's time. Amounts are whole numbers, so that sums are exact.
const ALL_TIME: f64 = 1e6;
/// The run is cut into at most this many spans, in each of which everyone who is ever present counts together.
const MOST_SPANS: usize = 16;

/// What a card has only so much of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Resource {
    Time,
    Memory,
    /// For partitions.
    Sms,
    /// Under `max_tenants`.
    Places,
}

pub(super) const RESOURCES: [Resource; 4] =
    [Resource::Time, Resource::Memory, Resource::Sms, Resource::Places];

/// An amount of each resource.
pub(super) type Amounts = [f64; RESOURCES.len()];

/// Tenants that must be on one card: those of a named process, or one tenant that names none.
#[derive(Debug)]
pub(super) struct Unit {
    /// Positions in the scenario.
    pub tenants: Vec<usize>,
    pub load: Load,
    /// How much of a card it takes, with the scarcer resources counting for more.
    pub weight: f64,
}

/// What some units ask for together.
#[derive(Clone, Debug)]
pub(super) struct Load {
    spans: Vec<Amounts>,
    /// Tenants that name no process. Those on one card share one, and its context.
    unnamed: i32,
}

/// What one tenant asks for while it is present.
#[derive(Clone, Copy, Debug)]
pub(super) struct Need {
    pub amounts: Amounts,
    /// One job alone on the whole card.
    pub job: Nanos,
    /// Whether all its jobs must be served as they come.
    pub must_keep_up: bool,
}

/// A scenario's tenants, measured against its card.
pub(super) struct Fleet<'a> {
    pub spec: &'a Spec,
    /// For each tenant.
    pub needs: Vec<Need>,
    pub units: Vec<Unit>,
    /// Its memory includes the first process's context.
    pub capacity: Amounts,
    /// How much each resource matters, from 0 to 1.
    pub scarcity: Amounts,
    context: f64,
    /// The scenario without its tenants and faults.
    bare: Spec,
}

impl<'a> Fleet<'a> {
    /// Fails if the card cannot launch some tenant's work at all.
    pub fn of(spec: &'a Spec) -> Result<Self, GpuError> {
        let (context, free) = (*spec.profile.memory.context, spec.profile.free_memory());
        let memory = spec.vram_budget.filter(|_| spec.governed).map_or(free, |budget| budget.min(free));
        let mut fleet = Self {
            spec,
            needs: Vec::new(),
            units: Vec::new(),
            capacity: [
                ALL_TIME,
                (memory + context).0 as f64,
                spec.profile.sms().0.into(),
                spec.max_tenants.into(),
            ],
            scarcity: Amounts::default(),
            context: context.0 as f64,
            bare: Spec { tenants: Vec::new(), faults: Vec::new(), ..spec.clone() },
        };
        let groups = processes(spec);
        let measured: Vec<_> =
            groups.par_iter().map(|tenants| fleet.measure(tenants, memory == free)).collect();
        let mut needs = BTreeMap::new();
        for (tenants, measured) in groups.iter().zip(measured) {
            needs.extend(tenants.iter().copied().zip(measured?));
        }
        fleet.needs = needs.into_values().collect();

        let starts = span_starts(spec);
        let unit =
            |tenants: Vec<usize>| Unit { load: fleet.load_in(&starts, &tenants), tenants, weight: 0.0 };
        let mut units: Vec<_> = groups.into_iter().map(unit).collect();
        let totals = fleet.shares(&Load::sum(starts.len(), units.iter().map(|it| &it.load)));
        let most = totals.into_iter().fold(f64::MIN_POSITIVE, f64::max);
        fleet.scarcity = totals.map(|total| total / most);
        for unit in &mut units {
            unit.weight = fleet.weigh(&unit.load);
        }
        Ok(Self { units, ..fleet })
    }

    fn measure(&self, tenants: &[usize], is_paged: bool) -> Result<Vec<Need>, GpuError> {
        let spec = self.scenario_of(tenants);
        let (run, _) = Run::simulated(&spec).map_err(|error| match error {
            GpuError::Unsupported { tenant, reason } => {
                let tenant = Some(TenantId(tenants[tenant.map_or(0, TenantId::index)] as u32));
                GpuError::Unsupported { tenant, reason }
            }
            other => other,
        })?;
        let need = |(tenant, terms): (&TenantSpec, &Terms)| {
            // The driver runs one process at a time, however little of the card its kernels use.
            let overlaps = spec.mps || tenant.process.is_none() || tenants.len() > 1;
            let (time, must_keep_up) = time_share(tenant, &terms.pieces, overlaps, spec.duration);
            let bytes = tenant.vram.bytes;
            let bytes = if is_paged { PAGE * bytes.0.div_ceil(PAGE.0) } else { bytes };
            let sms = if matches!(tenant.sms, Sms::Count(_)) && !spec.mps { terms.sms.0 } else { 0 };
            let amounts = [(time * ALL_TIME + 1e-3).floor(), bytes.0 as f64, sms.into(), 1.0];
            Need { amounts, job: PieceRun::joined(&terms.pieces).worth, must_keep_up }
        };
        Ok(spec.tenants.iter().zip(run.terms()).map(need).collect())
    }

    /// The load of one unit's `tenants` in the spans that begin at `starts`.
    fn load_in(&self, starts: &[Nanos], tenants: &[usize]) -> Load {
        let is_named = self.spec.tenants[tenants[0]].process.is_some();
        let span = |(index, &start): (usize, &Nanos)| {
            let end = starts.get(index + 1).copied().unwrap_or(Nanos::MAX);
            let mut amounts = self.asked_between(start, end, tenants.iter().copied());
            amounts[Resource::Memory as usize] += if is_named { self.context } else { 0.0 };
            amounts
        };
        Load { spans: starts.iter().enumerate().map(span).collect(), unnamed: (!is_named).into() }
    }

    /// The sum over those `tenants` that are present at any time from `start` to `end`. Partitions last the whole run.
    fn asked_between(&self, start: Nanos, end: Nanos, tenants: impl Iterator<Item = usize>) -> Amounts {
        let mut sum = Amounts::default();
        for index in tenants {
            let tenant = &self.spec.tenants[index];
            let is_present =
                tenant.joins < end.min(self.spec.duration) && tenant.leaves.is_none_or(|at| at > start);
            for resource in RESOURCES.into_iter().filter(|&it| is_present || it == Resource::Sms) {
                sum[resource as usize] += self.needs[index].amounts[resource as usize];
            }
        }
        sum
    }

    /// For each resource, how many cards' worth these units ask for at the worst moment.
    pub fn cards_worth(&self, units: &[usize]) -> Amounts {
        let tenants = self.tenants_of(units);
        let mut worst = Amounts::default();
        for at in crowded_moments(self.spec) {
            let asked = self.asked_between(at, at + Nanos(1), tenants.iter().copied());
            worst = std::array::from_fn(|it| worst[it].max(asked[it]));
        }
        let named = units.iter().filter(|&&it| self.units[it].load.unnamed == 0).count();
        // With no named process, each card has exactly the one context.
        let mut capacity = self.capacity;
        match named {
            0 => capacity[Resource::Memory as usize] -= self.context,
            _ => worst[Resource::Memory as usize] += self.context * named as f64,
        }
        std::array::from_fn(|it| worst[it] / capacity[it].max(1.0))
    }

    /// No packing of these units has fewer cards.
    pub fn least_cards(&self, units: &[usize]) -> usize {
        let most = self.cards_worth(units).into_iter().fold(0.0, f64::max);
        (most.ceil() as usize).clamp(units.len().min(1), units.len())
    }

    pub fn load(&self, units: &[usize]) -> Load {
        Load::sum(self.units[0].load.spans.len(), units.iter().map(|&it| &self.units[it].load))
    }

    pub fn weight(&self, units: &[usize]) -> f64 {
        units.iter().map(|&it| self.units[it].weight).sum()
    }

    /// The most that `loads` ask for together, as shares of a card.
    pub fn shares_of<const N: usize>(&self, loads: [&Load; N]) -> Amounts {
        let mut peak = Amounts::default();
        for span in 0..loads[0].spans.len() {
            for (resource, peak) in peak.iter_mut().enumerate() {
                *peak = peak.max(loads.iter().map(|load| load.spans[span][resource]).sum());
            }
        }
        if loads.iter().any(|load| load.unnamed > 0) {
            peak[Resource::Memory as usize] += self.context;
        }
        std::array::from_fn(|it| peak[it] / self.capacity[it])
    }

    pub fn shares(&self, load: &Load) -> Amounts {
        self.shares_of([load])
    }

    fn weigh(&self, load: &Load) -> f64 {
        let own = self.shares(&Load { unnamed: 0, ..load.clone() });
        own.iter().zip(self.scarcity).map(|(share, scarcity)| share * scarcity).sum()
    }

    /// In the scenario's order.
    pub fn tenants_of(&self, units: &[usize]) -> Vec<usize> {
        let mut tenants: Vec<usize> = units.iter().flat_map(|&it| &self.units[it].tenants).copied().collect();
        tenants.sort_unstable();
        tenants
    }

    /// The scenario of a card that has only these tenants, with the faults that strike them.
    pub fn scenario_of(&self, tenants: &[usize]) -> Spec {
        let own = |fault: &Fault| match fault.tenant {
            Some(struck) => {
                Some(Fault { tenant: Some(tenants.binary_search(&struck).ok()?), ..fault.clone() })
            }
            None => Some(fault.clone()),
        };
        Spec {
            tenants: tenants.iter().map(|&it| self.spec.tenants[it].clone()).collect(),
            faults: self.spec.faults.iter().filter_map(own).collect(),
            ..self.bare.clone()
        }
    }
}

impl Load {
    fn sum<'a>(spans: usize, loads: impl Iterator<Item = &'a Self>) -> Self {
        let mut sum = Self { spans: vec![Amounts::default(); spans], unnamed: 0 };
        loads.for_each(|load| sum.add(load, 1));
        sum
    }

    /// Adds `other` that many times; -1 takes it away.
    pub fn add(&mut self, other: &Self, times: i32) {
        for (own, other) in self.spans.as_flattened_mut().iter_mut().zip(other.spans.as_flattened()) {
            *own += other * f64::from(times);
        }
        self.unnamed += other.unnamed * times;
    }
}

/// The first resource that these shares of a card exceed.
pub(super) fn lacking(shares: Amounts) -> Option<Resource> {
    RESOURCES.into_iter().find(|&resource| shares[resource as usize] > 1.0)
}

/// The tenants of each unit.
fn processes(spec: &Spec) -> Vec<Vec<usize>> {
    let (mut groups, mut named) = (Vec::<Vec<usize>>::new(), BTreeMap::new());
    for (index, tenant) in spec.tenants.iter().enumerate() {
        let group =
            tenant.process.as_ref().map_or(groups.len(), |name| *named.entry(name).or_insert(groups.len()));
        groups.resize(groups.len().max(group + 1), Vec::new());
        groups[group].push(index);
    }
    groups
}

/// The last join before each leave, and the last of all: nobody is ever in more company than at one of these.
fn crowded_moments(spec: &Spec) -> Vec<Nanos> {
    let mut joins: Vec<Nanos> =
        spec.tenants.iter().map(|it| it.joins).filter(|&at| at < spec.duration).collect();
    joins.sort_unstable();
    let leaves = spec.tenants.iter().map(|it| it.leaves.unwrap_or(Nanos::MAX));
    let last_before = |leave| joins[..joins.partition_point(|&at| at < leave)].last().copied();
    let mut moments: Vec<Nanos> = leaves.filter_map(last_before).collect();
    moments.sort_unstable();
    moments.dedup();
    moments
}

/// Each span but the first begins at a crowded moment.
fn span_starts(spec: &Spec) -> Vec<Nanos> {
    let moments = crowded_moments(spec);
    let stride = moments.len().div_ceil(MOST_SPANS).max(1);
    [Nanos::ZERO].into_iter().chain(moments.into_iter().step_by(stride).skip(1)).collect()
}

/// The share of a card's time that a tenant is due, and whether that is for all its jobs.
fn time_share(tenant: &TenantSpec, pieces: &[PieceRun], overlaps: bool, duration: Nanos) -> (f64, bool) {
    let on_sms = |run: &PieceRun| {
        let fill = match run.uses {
            Uses::SomeSms { fill, .. } if overlaps => fill.as_f64(),
            Uses::AllSms | Uses::SomeSms { .. } => 1.0,
            Uses::CopyToCard | Uses::CopyToHost | Uses::Host => 0.0,
        };
        (run.worth - run.idle).as_seconds() * run.count as f64 * fill
    };
    let (busy, job) = (pieces.iter().map(on_sms).sum::<f64>(), PieceRun::joined(pieces).worth.as_seconds());
    let stay = tenant.leaves.map_or(duration, |at| at.min(duration)) - tenant.joins;
    let offered = match &tenant.arrivals {
        Arrivals::Every { period, .. } => 1.0 / period.as_seconds(),
        Arrivals::Poisson { per_second } => *per_second,
        Arrivals::Bursts { every, size, .. } => f64::from(*size) / every.as_seconds(),
        Arrivals::At(jobs) => {
            let sizes = jobs.iter().filter(|job| job.0 < stay).map(|job| job.1.as_f64());
            sizes.sum::<f64>() / (stay + tenant.deadline.unwrap_or_default()).as_seconds().max(1e-9)
        }
        Arrivals::Backlogged => f64::INFINITY,
    };
    // A language model serves more for each second when it is busy.
    let offered = offered * tenant.llm.as_ref().map_or(1.0, |llm| llm.batching().as_f64());
    let can_keep_up = offered * job < 1.0 && tenant.queue != Queue::Latest;
    let (per_second, must_keep_up) = match (tenant.deadline, tenant.floor) {
        (Some(deadline), _) if offered.is_infinite() => (1.0 / deadline.as_seconds(), false),
        (Some(_), _) => (offered, true),
        (None, Some(floor)) => (offered.min(floor.as_f64() / job.max(1e-9)), false),
        (None, None) => (if can_keep_up { offered } else { 0.0 }, can_keep_up),
    };
    ((per_second * busy).min(1.0), must_keep_up)
}
