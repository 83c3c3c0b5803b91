//! Seeded arrivals. A tenant's times depend on the seed and its own name, and on nothing else.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cotenant_core::{Nanos, Ratio};
use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{Arrivals, TenantSpec};

/// The random stream of one tenant for one purpose.
pub fn stream(seed: u64, name: &str, purpose: &str) -> ChaCha8Rng {
    let mut key = [0; 32];
    key[..8].copy_from_slice(&seed.to_le_bytes());
    key[8..24].copy_from_slice(&fnv1a(name).to_le_bytes());
    key[24..].copy_from_slice(&fnv1a(purpose).to_le_bytes()[..8]);
    ChaCha8Rng::from_seed(key)
}

/// A hash that, unlike the standard library's, is the same in every release.
fn fnv1a(text: &str) -> u128 {
    const OFFSET: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
    const PRIME: u128 = (1 << 88) + 0x13b;
    text.bytes().fold(OFFSET, |hash, byte| (hash ^ u128::from(byte)).wrapping_mul(PRIME))
}

/// A tenant's jobs, as times from the start of the run and sizes, in order, from when it joins until it
/// leaves or `end` comes. A backlogged tenant has none: the scheduler makes its jobs.
pub fn arrivals(tenant: &TenantSpec, seed: u64, end: Nanos) -> impl Iterator<Item = (Nanos, Ratio)> + use<> {
    let (joins, end) = (tenant.joins, tenant.leaves.map_or(end, |leaves| leaves.min(end)));
    let offsets = Offsets {
        form: tenant.arrivals.clone(),
        random: stream(seed, &tenant.name, "arrivals"),
        clock: Nanos::ZERO,
        listed: 0,
        bursts: BinaryHeap::new(),
    };
    offsets.map(move |(offset, size)| (joins + offset, size)).take_while(move |&(at, _)| at < end)
}

/// Arrival times counted from when the tenant joins.
struct Offsets {
    form: Arrivals,
    random: ChaCha8Rng,
    /// The next nominal arrival or burst, or the last Poisson arrival.
    clock: Nanos,
    listed: usize,
    /// The next time and the jobs left of each burst under way; random bursts can overlap.
    bursts: BinaryHeap<Reverse<(Nanos, u32)>>,
}

impl Offsets {
    fn uniform(&mut self, most: Nanos) -> Nanos {
        if most.is_zero() {
            return most;
        }
        Nanos(((u128::from(self.random.next_u64()) * (u128::from(most.0) + 1)) >> 64) as u64)
    }

    fn exponential(&mut self, mean_nanos: f64) -> Nanos {
        let above_zero = ((self.random.next_u64() >> 11) + 1) as f64 / (1u64 << 53) as f64;
        Nanos((-libm::log(above_zero) * mean_nanos).round() as u64)
    }

    fn next_in_bursts(&mut self, every: Nanos, random: bool, size: u32, gap: Nanos) -> Option<Nanos> {
        if self.bursts.peek().is_none_or(|&Reverse((at, _))| self.clock < at) {
            self.bursts.push(Reverse((self.clock, size)));
            let pause = if random { self.exponential(every.0 as f64) } else { every };
            self.clock += pause;
        }
        let Reverse((at, left)) = self.bursts.pop()?;
        if left > 1 {
            self.bursts.push(Reverse((at + gap, left - 1)));
        }
        Some(at)
    }
}

impl Iterator for Offsets {
    type Item = (Nanos, Ratio);

    fn next(&mut self) -> Option<Self::Item> {
        let at = match self.form {
            Arrivals::Every { period, jitter } => {
                let at = self.clock + self.uniform(jitter);
                self.clock += period;
                at
            }
            Arrivals::Poisson { per_second } => {
                let gap = self.exponential(1e9 / per_second);
                self.clock += gap;
                self.clock
            }
            Arrivals::Bursts { every, random, size, gap } => self.next_in_bursts(every, random, size, gap)?,
            Arrivals::At(ref times) => {
                self.listed += 1;
                return times.get(self.listed - 1).copied();
            }
            Arrivals::Backlogged => return None,
        };
        Some((at, Ratio::ONE))
    }
}
