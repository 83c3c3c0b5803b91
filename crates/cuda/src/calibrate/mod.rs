//! Measures a card into a profile, with the kernels that tenants run.

mod bench;
mod compute;
mod host;
mod power;
mod tiles;
mod traffic;

use bench::Bench;
use cotenant_core::GpuError;
use cotenant_scenario::Profile;

use crate::CudaGpu;

type Probe = fn(&mut Bench, &mut Profile) -> Result<(), GpuError>;

/// In order: each may use what those before it found. The last two disturb what follows them: one heats
/// the card, and copies run at under half their rate just after gigabytes are freed.
const PROBES: [(&str, Probe); 11] = [
    ("other programs", host::strangers),
    ("arithmetic", compute::rates),
    ("bandwidth", traffic::bandwidth),
    ("L2", traffic::l2),
    ("shared memory", tiles::rates),
    ("launches", host::launches),
    ("host copies", host::copies),
    ("processes", host::processes),
    ("steadiness", compute::steadiness),
    ("power", power::draws),
    ("memory", host::memory),
];

/// A measured profile, and what its user should know.
#[derive(Clone, Debug)]
pub struct Calibration {
    /// What could not be measured is carried over from the nearest built-in card, and marked as assumed.
    pub profile: Profile,
    /// Such as that the card was busy.
    pub warnings: Vec<String>,
}

impl CudaGpu {
    /// How many times [`calibrate`](Self::calibrate) reports progress.
    pub const PROBES: usize = PROBES.len();

    /// Measures the card, calling `starting` with the subject of each probe.
    pub fn calibrate(&mut self, mut starting: impl FnMut(&str)) -> Result<Calibration, GpuError> {
        let version = self.hardware.limits().cuda_version;
        let mut profile = carried_over(self.layout.clone());
        profile.origin = format!(
            "Measured by `cotenant calibrate`, with a driver for CUDA {}.{}.",
            version / 1000,
            version % 1000 / 10
        );
        let mut bench = Bench::new(&self.hardware)?;
        for (subject, probe) in PROBES {
            starting(subject);
            probe(&mut bench, &mut profile)?;
        }
        let warnings = bench.finish()?;
        profile.validate().map_err(|error| {
            GpuError::Failed(format!(
                "the measurements make no sense ({}); is another program using the card?",
                error.message
            ))
        })?;
        Ok(Calibration { profile, warnings })
    }
}

/// Marks as assumed every figure that the survey did not read from this card.
fn carried_over(mut profile: Profile) -> Profile {
    macro_rules! assume {
        ($($part:ident: $($figure:ident),*;)*) => { $($(profile.$part.$figure = profile.$part.$figure.assumed();)*)* };
    }
    assume! {
        compute: seniority, traffic_ns_per_kib, tensor_clock;
        bandwidth: gb_s_by_sms, by_warps, sms_per_gpc;
        l2: gb_s_per_sm;
        processes: turn_us, switch_us;
        memory: context, partition;
        clusters: shared_gb_s_per_sm, remote_gb_s_per_sm, tile_ns, barrier_ns;
        power: cap_watts, idle_watts, fp32_watts, tensor_watts, dram_watts, exponent, response_ms;
    }
    Profile { constants: Default::default(), ..profile }
}
