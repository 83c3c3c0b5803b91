//! The memory that all SMs share. Load stretches the time that every request takes, light users' too.

use super::{Engine, Layout, SmSet};
use crate::cost::{Pace, larger, smaller};
use crate::physics::Physics;

/// The stretch is solved to within this part of itself.
const TOLERANCE: f64 = 1e-4;
const MAX_ITERATIONS: usize = 16;
/// SMs in a smaller group than this lie in some other GPC, although no cluster can span the two.
const SMALLEST_GPC: usize = 6;

/// What a cohort asks of memory over all its SMs, in the units of a block's cost, and what sets its time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    pub load: f64,
    pub l2_time: f64,
    pub pace: Pace,
    pub least: f64,
}

impl Offer {
    #[inline]
    fn time(&self, stretch: f64) -> f64 {
        larger(self.least, self.pace.time(stretch))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Memory {
    /// How many times as long as on an idle card memory takes: on average, and in each zone.
    pub stretch: f64,
    pub stretches: Vec<f64>,
    /// A load from outside the engine, in full SMs.
    pub outside_load: f64,
    /// For each zone, the share of its SMs in each GPC.
    spreads: Vec<Vec<f64>>,
    /// Scratch: the offers and their zones, and the load of each zone and of each GPC.
    offers: Vec<Offer>,
    zones: Vec<u32>,
    zone_loads: Vec<f64>,
    gpc_loads: Vec<f64>,
}

impl Layout {
    /// The GPCs as memory sees them.
    pub fn whole_gpcs(&self) -> Vec<SmSet> {
        let size = |gpc: &SmSet| gpc.iter().count();
        let (mut gpcs, strays): (Vec<SmSet>, Vec<SmSet>) =
            self.gpcs.iter().partition(|gpc| size(gpc) >= SMALLEST_GPC);
        for stray in strays {
            match gpcs.iter_mut().min_by_key(|gpc| size(gpc)) {
                Some(smallest) => *smallest |= stray,
                None => gpcs.push(stray),
            }
        }
        gpcs
    }
}

impl Memory {
    pub fn new(layout: &Layout, sms: u32) -> Self {
        let size = |gpc: &SmSet| gpc.iter().count();
        let gpcs = layout.whole_gpcs();
        let borders: Vec<u32> =
            (layout.borders | SmSet::of(0..1)).iter().map(|sm| sm as u32).chain([sms]).collect();
        let spread = |zone: &[u32]| {
            let share = |&gpc: &SmSet| {
                size(&(gpc & SmSet::of(zone[0]..zone[1]))) as f64 / f64::from(zone[1] - zone[0])
            };
            gpcs.iter().map(share).collect()
        };
        let spreads: Vec<Vec<f64>> = borders.windows(2).map(spread).collect();
        Self {
            stretch: 1.0,
            stretches: vec![1.0; spreads.len()],
            outside_load: 0.0,
            offers: Vec::new(),
            zones: Vec::new(),
            zone_loads: vec![0.0; spreads.len()],
            gpc_loads: vec![0.0; gpcs.len()],
            spreads,
        }
    }

    /// A GPC can have only so many requests outstanding, so the SMs of a crowded one wait longer than
    /// those of a quiet one, whether they wait for L2 or for DRAM. This moves the stretch between zones and keeps what is delivered the same.
    fn tilt(&mut self, physics: &Physics, clock: f64) {
        self.zone_loads.fill(0.0);
        for (offer, &zone) in self.offers.iter().zip(&self.zones) {
            let requests = offer.l2_time * physics.l2_rate / physics.sm_rate;
            self.zone_loads[zone as usize] += requests * self.stretch * clock / offer.time(self.stretch);
        }
        self.gpc_loads.fill(0.0);
        for (spread, load) in self.spreads.iter().zip(&self.zone_loads) {
            self.gpc_loads.iter_mut().zip(spread).for_each(|(gpc, share)| *gpc += share * load);
        }
        let offered: f64 = self.gpc_loads.iter().sum();
        let admitted: f64 = self.gpc_loads.iter().map(|&load| smaller(load, physics.gpc_load)).sum();
        if admitted == offered {
            return;
        }
        self.gpc_loads.iter_mut().for_each(|load| *load = physics.gpc_load / larger(*load, physics.gpc_load));
        for (stretch, spread) in self.stretches.iter_mut().zip(&self.spreads) {
            let admits: f64 = spread.iter().zip(&self.gpc_loads).map(|(share, admits)| share * admits).sum();
            *stretch = larger(self.stretch * admitted / (offered * admits), 1.0);
        }
    }
}

impl Engine {
    /// Works out memory's stretch from the cohorts that use it.
    pub(super) fn load_memory(&mut self) {
        let memory = &mut self.memory;
        memory.offers.clear();
        memory.zones.clear();
        let (mut first_stream, mut several) = (None, false);
        for bank in self.loaded.iter().map(|first| &self.banks[first]) {
            for cohort in bank.cohorts.iter().filter(|cohort| cohort.needs.uses.memory) {
                let cost = self.launches[cohort.stream as usize].cost(cohort.in_sequel);
                let blocks = f64::from(cohort.blocks * bank.sms);
                let pace = cohort.needs.pace.on_shared_port(bank.port_delay);
                memory.offers.push(Offer {
                    load: blocks * cost.load,
                    l2_time: blocks * cost.l2_time,
                    pace,
                    least: cohort.least,
                });
                memory.zones.push(bank.zone);
                several |= *first_stream.get_or_insert(cohort.stream) != cohort.stream;
            }
        }
        memory.stretch = stretch_under(&self.physics, &memory.offers, self.clock, memory.outside_load);
        memory.stretches.fill(memory.stretch);
        // The profile's curve has what GPCs do to one kernel, which knows nothing of others' partitions.
        if several && memory.stretch > 1.0 && memory.zones.first() != memory.zones.last() {
            memory.tilt(&self.physics, self.clock);
        }
    }
}

/// The stretch at which the load that cohorts offer is the one that causes it.
///
/// A cohort offers load only while it has requests outstanding, which is more of its time the more
/// memory is stretched. DRAM stretches by the profile's curve; L2 only once it is saturated.
#[inline]
pub(crate) fn stretch_under(physics: &Physics, offers: &[Offer], clock: f64, outside_load: f64) -> f64 {
    let caused = |time: &dyn Fn(&Offer) -> f64| {
        let (load, l2_use) = offers.iter().fold((0.0, 0.0), |(load, l2_use), offer| {
            let rate = clock / time(offer);
            (load + offer.load * rate, l2_use + offer.l2_time * rate)
        });
        larger(physics.stretch(load + outside_load), l2_use + load * physics.fill_time)
    };
    let excess = |stretch: f64| caused(&|offer| offer.time(stretch) / stretch) - stretch;
    let mut high = caused(&|offer| offer.pace.memory);
    if high <= 1.0 {
        return 1.0;
    }
    let mut at_high = excess(high);
    if -at_high <= TOLERANCE * high {
        return high;
    }
    let (mut low, mut at_low) = (1.0, excess(1.0));
    let (mut stretch, mut last_side) = (low, 0.0);
    // The Illinois method: false position, halving the end that has stood for two turns.
    for _ in 0..MAX_ITERATIONS {
        stretch = (low * at_high - high * at_low) / (at_high - at_low);
        let here = excess(stretch);
        if here.abs() <= TOLERANCE * stretch {
            break;
        }
        let stuck = if here * last_side > 0.0 { 0.5 } else { 1.0 };
        if here > 0.0 {
            (low, at_low, at_high) = (stretch, here, at_high * stuck);
        } else {
            (high, at_high, at_low) = (stretch, here, at_low * stuck);
        }
        last_side = here;
    }
    stretch
}
