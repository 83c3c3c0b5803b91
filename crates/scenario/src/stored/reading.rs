//! A workload file's values, checked and turned into core's types.

use cotenant_core::{Action, Bytes, Demand, Kernel, Math, Nanos, Op, Ratio, SmCount, TracedCard, Workload};

use super::{Stored, StoredKernel, StoredMath, StoredOp, WorkloadError};
use crate::profile::datasheet;
use crate::text;

/// No time in a workload is longer than a day.
const LONGEST_US: f64 = 86_400e6;
/// A memset between kernels holds up their stream this long beyond its own time; measured in graphs on an H200.
const MEMSET_HANDOVER: Nanos = Nanos(4_400);

impl Stored {
    pub fn to_workload(&self) -> Result<Workload, WorkloadError> {
        let at = |place: String| move |problem| WorkloadError::Value { place, problem };
        let (mut ops, mut owed, mut sync) = (Vec::<Op>::new(), Nanos::ZERO, None);
        for (index, op) in self.ops.iter().enumerate() {
            let refuse = |problem| at(format!("entry {} of `ops` ({})", index + 1, op.label()))(problem);
            let (solo, own, gap) = op.times().map_err(refuse)?;
            if let Some(before) = op.sync().map_err(refuse)? {
                owed += before;
                // With nothing launched between two waits, the second finds the card idle.
                sync = sync.or_else(|| Some(std::mem::take(&mut owed)));
            }
            owed += gap;
            match (op.action(solo, own).map_err(refuse)?, ops.last_mut().map(|last| &mut last.action)) {
                (Some(action), _) => {
                    ops.push(Op { action, repeat: 1, host_gap: std::mem::take(&mut owed), sync: sync.take() })
                }
                (None, Some(Action::Kernel(Kernel { demand: Demand::Traced { pause, .. }, .. })))
                    if !own.is_zero() =>
                {
                    *pause += own + MEMSET_HANDOVER;
                }
                (None, _) => {}
            }
        }
        require(!ops.is_empty(), "a job needs at least one kernel or copy").map_err(at("`ops`".into()))?;
        Ok(Workload { ops, traced_on: self.traced_card().map_err(at("`card` and `timings`".into()))? })
    }

    fn traced_card(&self) -> Result<Option<TracedCard>, &'static str> {
        let Some(card) = &self.card else {
            return require(self.timings.is_empty(), "timings need the card's name and SMs").map(|()| None);
        };
        require(card.sms != Some(0), "`sms` must be at least 1")?;
        let listed = datasheet(&card.name, card.sms.map(SmCount));
        let sms = card.sms.map(SmCount).or(listed.map(|(sms, _)| sms));
        let mut timings = Vec::new();
        for timing in &self.timings {
            let all = sms.ok_or("timings need the card's `sms`")?;
            require((1..=all.0).contains(&timing.sms), "a timing's `sms` must be between 1 and the card's")?;
            let solo = nanos(timing.solo_ms * 1e3).filter(|solo| !solo.is_zero());
            timings
                .push((SmCount(timing.sms), solo.ok_or("`solo_ms` must be above zero and at most a day")?));
        }
        timings.sort();
        require(timings.windows(2).all(|pair| pair[0].0 != pair[1].0), "two timings have the same `sms`")?;
        Ok(Some(TracedCard {
            name: text::excerpt(&card.name),
            sms,
            rates: listed.map(|(_, rates)| rates),
            busy: percent(100.0 - card.idle_pct).ok_or("`idle_pct` must be between 0 and 100")?,
            timings,
        }))
    }
}

impl StoredOp {
    fn label(&self) -> String {
        match self {
            Self::Kernel(kernel) if !kernel.name.is_empty() => text::excerpt(&kernel.name),
            Self::Kernel(_) => "a kernel".into(),
            Self::Copy(_) => "a copy".into(),
            Self::Memset(_) => "a memset".into(),
        }
    }

    /// Its time, the part of that which no other stream hid, and the host's gap before it.
    fn times(&self) -> Result<(Nanos, Nanos, Nanos), &'static str> {
        let (solo_us, overlap_us, gap_us) = match self {
            Self::Kernel(kernel) => (kernel.solo_us, kernel.overlap_us, kernel.gap_us),
            Self::Copy(copy) => (copy.solo_us, copy.overlap_us, copy.gap_us),
            Self::Memset(memset) => (memset.solo_us, memset.overlap_us, memset.gap_us),
        };
        let solo = nanos(solo_us).ok_or("`solo_us` must be between zero and a day")?;
        let overlap = nanos(overlap_us).filter(|&overlap| overlap <= solo);
        let own = solo - overlap.ok_or("`overlap_us` must be between zero and `solo_us`")?;
        Ok((solo, own, nanos(gap_us).ok_or("`gap_us` must be between zero and a day")?))
    }

    fn sync(&self) -> Result<Option<Nanos>, &'static str> {
        let sync_us = match self {
            Self::Kernel(kernel) => kernel.sync_us,
            Self::Copy(copy) => copy.sync_us,
            Self::Memset(memset) => memset.sync_us,
        };
        sync_us.map(|micros| nanos(micros).ok_or("`sync_us` must be between zero and a day")).transpose()
    }

    /// Nothing for a memset, or for a copy that other streams hid completely.
    fn action(&self, solo: Nanos, own: Nanos) -> Result<Option<Action>, &'static str> {
        Ok(match self {
            Self::Kernel(kernel) => Some(Action::Kernel(kernel.to_kernel(own)?)),
            Self::Copy(copy) if own == solo || !own.is_zero() => {
                let exposed = if own == solo { 1.0 } else { own.as_seconds() / solo.as_seconds() };
                let bytes = Bytes(((copy.bytes as f64 * exposed) as u64).max(1));
                let traced_gb_s = (!own.is_zero()).then(|| bytes.0 as f64 / own.0 as f64);
                Some(Action::Copy { bytes, to_host: copy.to_host, traced_gb_s })
            }
            Self::Copy(_) | Self::Memset(_) => None,
        })
    }
}

impl StoredKernel {
    fn to_kernel(&self, solo: Nanos) -> Result<Kernel, &'static str> {
        let cluster = self.cluster.unwrap_or(1);
        require(self.blocks > 0, "`blocks` must be at least 1")?;
        require((1..=1024).contains(&self.threads), "`threads` must be between 1 and 1024")?;
        require((1..=255).contains(&self.registers), "`registers` must be between 1 and 255")?;
        require(
            Bytes(self.shared_memory) <= Bytes::mib(1),
            "`shared_memory` is in bytes, and at most 1 MiB",
        )?;
        require((1..=16).contains(&cluster), "`cluster` must be between 1 and 16")?;
        require(self.blocks.is_multiple_of(cluster), "`blocks` must be a multiple of `cluster`")?;
        require((0.0..1e24).contains(&self.flops), "`flops` must be between 0 and 1e24")?;
        let demand = Demand::Traced {
            solo: solo.max(Nanos(1)),
            flops: self.flops,
            math: match self.math {
                StoredMath::Fp32 => Math::Fp32,
                StoredMath::Tensor => Math::Tensor,
            },
            bytes: Bytes(self.bytes),
            // Blocks with tiles of their own run in waves on fewer SMs, like any others.
            persistent: self.persistent && !self.fixed_tiles,
            fixed_tiles: self.persistent && self.fixed_tiles,
            tiles: if self.persistent { self.tiles } else { 0 },
            memory_wait: percent(self.memory_wait_pct)
                .ok_or("`memory_wait_pct` must be between 0 and 100")?,
            pause: Nanos::ZERO,
        };
        Ok(Kernel {
            registers: self.registers,
            shared_memory: Bytes(self.shared_memory),
            cluster,
            non_portable_cluster: cluster > 8,
            ..Kernel::plain(self.blocks, self.threads, demand)
        })
    }
}

fn require(holds: bool, problem: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(problem) }
}

fn percent(hundredths: f64) -> Option<Ratio> {
    (0.0..=100.0).contains(&hundredths).then(|| Ratio::from_f64(hundredths / 100.0))
}

fn nanos(micros: f64) -> Option<Nanos> {
    (0.0..=LONGEST_US).contains(&micros).then(|| Nanos((micros * 1e3).round() as u64))
}
