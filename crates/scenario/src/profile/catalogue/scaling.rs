//! A profile for a card that nobody measured: its datasheet's figures, and the rest scaled from a card that is known better.

use cotenant_core::{Bytes, SmCount};

use super::datasheets::Datasheet;
use crate::profile::Figure::{self, Assumed};
use crate::profile::{Constants, Limits, Profile, SplitRule};

/// The share of the datasheet's bandwidth that a copy reaches. It is 88% on the H100 and 84% on the H200.
const REACHED: f64 = 0.86;

impl Datasheet {
    /// Its profile: the one that is built in whole, or an estimate.
    pub fn profile(&self) -> Profile {
        Profile::stored(&self.id).unwrap_or_else(|| self.scaled_from(&self.family().like))
    }

    /// An estimate from the profile of `like`, one of [`Profile::BUILT_IN`].
    pub fn scaled_from(&self, like: &str) -> Profile {
        let base = Self::all().iter().find(|card| card.id == like).expect("whole profiles have rows");
        let mut profile = Profile::stored(like).expect("it is built in whole").assumed();
        profile.origin =
            format!("Datasheet figures from {}, and the rest scaled from the {}.", self.source, base.name);
        profile.name.clone_from(&self.name);
        self.scale_memory(base, &mut profile);
        self.scale_rates(base, &mut profile);
        self.scale_power(base, &mut profile);
        self.lay_out(&mut profile);
        Profile { constants: Constants::default(), ..profile }
    }

    fn lay_out(&self, profile: &mut Profile) {
        let family = self.family();
        profile.compute_capability = (self.architecture / 10, self.architecture % 10);
        if profile.sms().0 != self.sms || self.gpcs.is_some() {
            let largest = |gpcs: &[u32]| f64::from(gpcs.iter().copied().max().unwrap_or(1));
            let gpcs = even_gpcs(SmCount(self.sms), self.gpcs.unwrap_or(self.sms.div_ceil(family.gpc_sms)));
            *profile.bandwidth.sms_per_gpc *= (largest(&gpcs) / largest(&profile.gpcs)).max(1.0);
            *profile.gpcs = gpcs;
        }
        profile.limits = Limits {
            threads: Figure::Datasheet(family.threads),
            blocks: Figure::Datasheet(family.blocks),
            registers: Figure::Datasheet(65_536),
            shared_memory: Figure::Datasheet(Bytes::kib(family.shared_kib)),
        };
        for rule in [&mut *profile.splits.coscheduled, &mut *profile.splits.fine] {
            *rule = SplitRule { min: rule.min.min(family.least_sms), ..*rule };
        }
    }

    /// An SM moves what its threads keep in flight, once in each round trip of so many cycles.
    fn scale_memory(&self, base: &Self, profile: &mut Profile) {
        let threads = f64::from(self.family().threads) / f64::from(base.family().threads);
        let (size, speed) = (f64::from(self.sms) / f64::from(base.sms), threads * self.mhz / base.mhz);
        let (first, gb_s) = profile.bandwidth.gb_s_by_sms[0];
        let (per_sm, peak, knee) = (speed * gb_s / f64::from(first), REACHED * self.gb_s, self.family().knee);
        let moved = |sms: u32| {
            let unhindered = per_sm * f64::from(sms);
            (sms, round(unhindered / libm::pow(1.0 + libm::pow(unhindered / peak, knee), 1.0 / knee)))
        };
        let counts = [1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96].into_iter().filter(|&sms| sms < self.sms);
        *profile.bandwidth.gb_s_by_sms = counts.chain([self.sms]).map(moved).collect();

        let Profile { l2, memory, host_link, .. } = profile;
        let times = |bytes: Bytes, factor: f64| Bytes::kib((bytes.0 as f64 * factor / 1024.0) as u64);
        for bytes in [&mut *l2.fits, &mut *l2.spills] {
            *bytes = times(*bytes, self.l2_mib / base.l2_mib);
        }
        scale([&mut l2.gb_s_per_sm], speed);
        *l2.gb_s = round((*l2.gb_s * size * speed).max(2.0 * peak));
        scale([&mut host_link.to_card_gb_s, &mut host_link.to_host_gb_s], self.link_gb_s / base.link_gb_s);
        // Most of a context is the stack of every thread that can be resident.
        *memory.context = times(*memory.context, 0.25 + 0.75 * size * threads).min(self.memory() / 2);
        *memory.total = self.memory();
    }

    fn scale_rates(&self, base: &Self, profile: &mut Profile) {
        let Profile { compute, clusters, .. } = profile;
        let (own, other) = (self.rates(SmCount(1)), base.rates(SmCount(1)));
        let clock = self.mhz / base.mhz;
        compute.clock_mhz = Figure::Datasheet(self.mhz);
        scale([&mut compute.fp32_gflops_per_sm], own.fp32 / other.fp32);
        scale([&mut compute.tensor_gflops_per_sm], own.tensor / other.tensor);
        scale([&mut clusters.shared_gb_s_per_sm, &mut clusters.remote_gb_s_per_sm], clock);
        scale([&mut compute.block_ns], 1.0 / clock);
        let (beside_fp32, beside_tensor) = *compute.traffic_ns_per_kib;
        *compute.traffic_ns_per_kib = (round(beside_fp32 / clock), round(beside_tensor / clock));
    }

    /// Cards are built to run plain work within their limit, but their tensor cores draw what their rate costs.
    fn scale_power(&self, base: &Self, profile: &mut Profile) {
        let power = &mut profile.power;
        let limit = self.watts / *power.cap_watts;
        scale([&mut power.idle_watts, &mut power.fp32_watts, &mut power.dram_watts], limit);
        scale(
            [&mut power.tensor_watts],
            self.family().tensor_energy * self.tensor_tflops / base.tensor_tflops,
        );
        power.cap_watts = Figure::Datasheet(self.watts);
    }
}

fn scale<const N: usize>(figures: [&mut Figure<f64>; N], factor: f64) {
    figures.into_iter().for_each(|figure| *figure = Assumed(round(**figure * factor)));
}

/// Four digits, so that a printed profile can be read.
fn round(value: f64) -> f64 {
    format!("{value:.3e}").parse().expect("it was a number")
}

/// `sms` dealt out to `count` GPCs, in the pairs that they come in.
pub fn even_gpcs(sms: SmCount, count: u32) -> Vec<u32> {
    (0..count).map(|gpc| 2 * ((sms.0 / 2 + gpc) / count) + u32::from(gpc == 0) * (sms.0 % 2)).collect()
}
