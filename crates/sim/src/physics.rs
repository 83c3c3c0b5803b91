//! A profile's curves, as tables that the engine can read in constant time.

use cotenant_core::{Math, Nanos};
use cotenant_scenario::Profile;
use cotenant_scenario::profile::Constants;

/// The most warps that a profile's SM can hold.
const MAX_WARPS: usize = 128;

/// How the rate of a resource grows with the resident warps that use it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reach {
    /// One warp can use all of it.
    #[default]
    Full,
    Fp32,
    Tensor,
    /// Loads and stores by each thread.
    Copy,
}

impl From<Math> for Reach {
    fn from(math: Math) -> Self {
        match math {
            Math::Fp32 => Self::Fp32,
            Math::Tensor => Self::Tensor,
        }
    }
}

/// What the engine needs of a profile.
#[derive(Debug)]
pub(crate) struct Physics {
    pub sms: u32,
    /// Bytes per nanosecond of one full SM on an idle card. Loads on memory are counted in such SMs.
    pub sm_rate: f64,
    /// Bytes per nanosecond through L2 for the whole card.
    pub l2_rate: f64,
    /// The share of L2's time that the load of one full SM on DRAM takes, beyond what as many hits do.
    pub fill_time: f64,
    /// The most bytes that L2 holds without a miss, and the fewest with which everything misses.
    l2_span: (f64, f64),
    /// The warps of a full SM.
    pub warps: u32,
    pub seniority: f64,
    pub tensor_clock: f64,
    /// The most load that a GPC can put on memory.
    pub gpc_load: f64,
    pub constants: Constants,
    /// For each [`Reach`] and count of warps, one over the share of the full rate.
    slowness: [[f64; MAX_WARPS + 1]; 4],
    /// The stretch at each whole load from zero to `sms`.
    stretches: Vec<f64>,
}

impl Physics {
    pub fn new(profile: &Profile) -> Self {
        let (sms, curve) = (profile.sms().0, &*profile.bandwidth.gb_s_by_sms);
        let sm_rate = curve.iter().map(|&(sms, rate)| rate / f64::from(sms)).fold(0.0, f64::max);
        let table =
            |points: &[(u32, f64)]| std::array::from_fn(|warps| 1.0 / share_at(points, warps.max(1) as u32));
        let slowness = [
            [1.0; MAX_WARPS + 1],
            table(&profile.compute.fp32_by_warps),
            table(&profile.compute.tensor_by_warps),
            table(&profile.bandwidth.by_warps),
        ];
        let l2_rate = (*profile.l2.gb_s * *profile.constants.sustained_l2).max(profile.peak_gb_s());
        // L2 has room for a plain copy at the rate that the profile gives it.
        let fill = profile.constants.l2_fill.min(l2_rate / profile.peak_gb_s() - 1.0);
        Self {
            sms,
            sm_rate,
            l2_rate,
            fill_time: fill * sm_rate / l2_rate,
            l2_span: (profile.l2.fits.0 as f64, profile.l2.spills.0 as f64),
            warps: *profile.limits.threads / 32,
            seniority: *profile.compute.seniority,
            tensor_clock: *profile.compute.tensor_clock,
            gpc_load: *profile.bandwidth.sms_per_gpc,
            constants: profile.constants.clone(),
            slowness,
            stretches: stretches(curve, sm_rate, sms),
        }
    }

    /// How many times as long as at the full rate `warps` take.
    #[inline]
    pub fn slowness(&self, reach: Reach, warps: u32) -> f64 {
        self.slowness[reach as usize][(warps as usize).min(MAX_WARPS)]
    }

    /// How many times as long as on an idle card memory takes to answer, under the load of so many full SMs.
    #[inline]
    pub fn stretch(&self, load: f64) -> f64 {
        let whole = load as u32 as usize;
        match self.stretches.get(whole..whole.saturating_add(2)) {
            Some(&[below, above]) => below + (above - below) * (load - whole as f64),
            _ => self.stretches[self.sms as usize] * load / f64::from(self.sms),
        }
    }

    /// The share of traffic that L2 serves, if it sees so many `bytes` between two uses of a line.
    pub fn l2_hits(&self, bytes: f64) -> f64 {
        let (fits, spills) = self.l2_span;
        ((spills - bytes) / (spills - fits).max(1.0)).clamp(0.0, 1.0)
    }

    /// The bytes per nanosecond that so many full SMs move together.
    pub fn bandwidth(&self, sms: u32) -> f64 {
        self.sm_rate * f64::from(sms) / self.stretch(sms.into())
    }
}

/// Reads a curve that rises from zero through `points` and stays at the last.
fn share_at(points: &[(u32, f64)], warps: u32) -> f64 {
    let mut below = (0, 0.0);
    for &above in points {
        if warps <= above.0 {
            return below.1 + (above.1 - below.1) * f64::from(warps - below.0) / f64::from(above.0 - below.0);
        }
        below = above;
    }
    below.1
}

/// Queueing delay grows in step with the requests outstanding, so it is the stretch, not the bandwidth,
/// that is linear between the measured points. That gives the knee its shape from very few of them.
fn stretches(curve: &[(u32, f64)], sm_rate: f64, sms: u32) -> Vec<f64> {
    let mut points = vec![(1, 1.0)];
    for &(count, rate) in curve {
        let stretch = (sm_rate * f64::from(count) / rate).max(points[points.len() - 1].1);
        points.push((count, stretch));
    }
    let (last, at_last) = points[points.len() - 1];
    let stretch = |load: u32| match load {
        0 | 1 => 1.0,
        _ if load > last => at_last * f64::from(load) / f64::from(last),
        _ => share_at(&points, load),
    };
    (0..=sms).map(stretch).collect()
}

/// The nearest whole number of nanoseconds. Signed conversions take one instruction, unsigned ones many.
#[inline]
pub(crate) fn nanos(ns: f64) -> Nanos {
    // Simple ratios often give exact halves, which the last bit of a sum must not tip either way.
    Nanos(((ns + 0.500_137) as i64).max(0) as u64)
}

/// A time as a number, for the same reason by way of a signed one.
#[inline]
pub(crate) fn float(time: Nanos) -> f64 {
    time.0.min(i64::MAX as u64) as i64 as f64
}

/// So many microseconds.
pub(crate) fn micros(us: f64) -> Nanos {
    nanos(us * 1e3)
}
