//! The memory that all SMs share. Load stretches the time that every request takes, light users' too.

use super::layout::Layout;
use super::sm_set::SmSet;
use crate::cost::{larger, smaller};
use crate::physics::Physics;
use crate::stretch::Offer;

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
    pub offers: Vec<Offer>,
    pub zones: Vec<u32>,
    zone_loads: Vec<f64>,
    gpc_loads: Vec<f64>,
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
    pub fn tilt(&mut self, physics: &Physics, clock: f64) {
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
