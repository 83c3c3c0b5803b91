//! A rough estimate of traced kernels on a card that they were not traced on.

use cotenant_core::{Bytes, Demand, Kernel, Math, PeakRates, Ratio, TracedCard};

use super::{Profile, same_card};

/// What the best kernels reach of a datasheet's figures.
const REACHED: f64 = 0.85;

#[derive(Clone, Copy)]
struct Capacity {
    sms: u32,
    rates: PeakRates,
}

/// Turns the kernels of one trace into kernels of one card. See [`Profile::adapter`].
pub struct Adapter<'a> {
    profile: &'a Profile,
    /// The traced card and this one, if they differ and the traced one's size is known.
    cards: Option<(Capacity, Capacity)>,
    same_card: bool,
}

impl Profile {
    /// What adapts kernels that were traced on `card` to this one.
    pub fn adapter(&self, card: Option<&TracedCard>) -> Adapter<'_> {
        let foreign = card.filter(|card| card.sms != Some(self.sms()) || !same_card(&card.name, &self.name));
        let cards = foreign.and_then(|card| self.capacities(card));
        Adapter { profile: self, cards, same_card: foreign.is_none() }
    }

    fn capacities(&self, card: &TracedCard) -> Option<(Capacity, Capacity)> {
        let (traced_sms, sms) = (card.sms?.0.max(1), self.sms().0);
        let measured = PeakRates {
            bandwidth: self.peak_gb_s() * 1e9 / REACHED,
            fp32: *self.compute.fp32_gflops_per_sm * f64::from(sms) * 1e9 / REACHED,
            tensor: *self.compute.tensor_gflops_per_sm * f64::from(sms) * 1e9 / REACHED,
        };
        let rates = self.peak_rates().unwrap_or(measured);
        // A card without a datasheet is taken to have SMs like this one's.
        let part = f64::from(traced_sms) / f64::from(sms);
        let alike = PeakRates {
            bandwidth: rates.bandwidth * part,
            fp32: rates.fp32 * part,
            tensor: rates.tensor * part,
        };
        Some((Capacity { sms: traced_sms, rates: card.rates.unwrap_or(alike) }, Capacity { sms, rates }))
    }
}

impl Adapter<'_> {
    /// A traced kernel in a shape that can launch here, without clusters, and with its time on this card.
    ///
    /// It keeps its efficiency: the part of its time that its traffic explains goes by bandwidth, the part that its
    /// arithmetic explains by the rate of those units, and the rest by the SMs that it can fill.
    pub fn adapt(&self, traced: &Kernel) -> Kernel {
        let mut kernel = self.launchable(traced);
        let occupancy = self.profile.occupancy(&kernel);
        let (Some((from, to)), Demand::Traced { solo, flops, math, bytes, persistent, tiles, .. }) =
            (self.cards, &mut kernel.demand)
        else {
            return kernel;
        };
        let filled = f64::from(kernel.blocks.min(from.sms));
        if *persistent && from.sms != to.sms {
            let blocks = (u64::from(kernel.blocks) * u64::from(to.sms)).div_ceil(from.sms.into());
            (kernel.blocks, *tiles) = (blocks.min(u64::from(to.sms * occupancy)).max(1) as u32, 0);
        }
        let by_sms = filled / f64::from(kernel.blocks.min(to.sms));
        let per_sm = |card: Capacity| match math {
            Math::Fp32 => card.rates.fp32 / f64::from(card.sms),
            Math::Tensor => card.rates.tensor / f64::from(card.sms),
        };
        let part_of_time =
            |amount: f64, rate: f64| (amount / (REACHED * rate * solo.as_seconds().max(1e-9))).min(1.0);
        let traffic = part_of_time(bytes.0 as f64, from.rates.bandwidth);
        let arithmetic = part_of_time(*flops, per_sm(from) * filled);
        let by_units = by_sms * per_sm(from) / per_sm(to);
        // Traffic and arithmetic overlap, so on each card the longer of the two counts.
        let explained = (traffic * from.rates.bandwidth / to.rates.bandwidth).max(arithmetic * by_units);
        let rest = (1.0 - traffic.max(arithmetic)) * if arithmetic > traffic { by_units } else { by_sms };
        *solo = *solo * Ratio::from_f64(explained + rest);
        kernel
    }

    /// The size of a copy of pinned memory that takes as long here as this one does.
    ///
    /// A copy keeps its traced rate, which the host sets as much as the card. Another card's link can only lower it.
    pub fn pinned_bytes(&self, bytes: Bytes, to_host: bool, traced_gb_s: Option<f64>) -> Bytes {
        let link = &self.profile.host_link;
        let link_gb_s = if to_host { *link.to_host_gb_s } else { *link.to_card_gb_s };
        let Some(traced_gb_s) = traced_gb_s else { return bytes };
        let scaled = Bytes((bytes.0 as f64 * link_gb_s / traced_gb_s).ceil() as u64);
        if self.same_card { scaled } else { scaled.max(bytes) }
    }

    fn launchable(&self, kernel: &Kernel) -> Kernel {
        let shared_memory = kernel.shared_memory.min(self.profile.shared_memory_per_block());
        let plain = Kernel::plain(kernel.blocks.max(1), kernel.threads.clamp(1, 1024), kernel.demand.clone());
        let shaped = Kernel { registers: kernel.registers, shared_memory, ..plain.clone() };
        if self.profile.occupancy(&shaped) > 0 { shaped } else { plain }
    }
}

#[cfg(test)]
mod tests {
    use cotenant_core::{Nanos, SmCount};

    use super::*;
    use crate::profile::datasheet;

    /// A persistent kernel of 1 ms on an H200, as it is on `device`: its blocks and its milliseconds.
    fn adapted(device: &str, flops: f64, bytes: u64) -> (u32, f64) {
        let (name, sms) = ("NVIDIA H200", Some(SmCount(132)));
        let rates = datasheet(name, sms).map(|(_, rates)| rates);
        let card = TracedCard { name: name.into(), sms, rates, busy: Ratio::ONE, timings: Vec::new() };
        let demand = Demand::Traced {
            solo: Nanos::millis(1),
            flops,
            math: Math::Tensor,
            bytes: Bytes(bytes),
            persistent: true,
            fixed_tiles: false,
            tiles: 0,
            memory_wait: Ratio::ZERO,
            pause: Nanos::ZERO,
        };
        let traced = Kernel { shared_memory: Bytes::kib(210), cluster: 2, ..Kernel::plain(132, 384, demand) };
        let profile = Profile::built_in(device).unwrap();
        let kernel = profile.adapter(Some(&card)).adapt(&traced);
        profile.check_launch(&kernel, None).unwrap();
        let Demand::Traced { solo, .. } = kernel.demand else { unreachable!() };
        (kernel.blocks, (solo.as_millis() * 100.0).round() / 100.0)
    }

    #[test]
    fn a_kernel_scales_by_what_binds_it() {
        assert_eq!(adapted("h200", 7e11, 4_080_000_000), (132, 1.0));
        assert_eq!(adapted("h100", 7e11, 0), (132, 1.0));
        assert_eq!(adapted("h100", 0.0, 4_080_000_000), (132, 1.43));
        assert_eq!(adapted("rtx3070-laptop", 7e11, 0), (40, 29.79));
    }
}
