//! Upper bounds on what tenants can do to each other, for analysis.

use cotenant_core::{Nanos, Ratio};
use cotenant_scenario::Profile;

use crate::engine::SmSet;
use crate::physics::micros;
use crate::power::Draw;
use crate::program::{Instruction, Task};
use crate::stream::Stream;
use crate::turns::switch_time;
use crate::world::World;

/// The most that the card can draw with these streams on it.
pub(crate) fn worst_draw(profile: &Profile, streams: &[Stream]) -> Draw {
    let mut watts = vec![0.0f64; profile.sms().0 as usize];
    for program in streams.iter().map(|stream| &stream.program) {
        let most = program.most_watts_per_sm();
        program.lane.set().iter().for_each(|sm| watts[sm] = watts[sm].max(most));
    }
    let loads_memory = streams.iter().any(|stream| stream.program.loads_memory());
    Draw { sms: watts.iter().sum(), dram: if loads_memory { *profile.power.dram_watts } else { 0.0 } }
}

fn copies(stream: &Stream) -> impl Iterator<Item = (bool, Nanos)> {
    stream.program.instructions.iter().filter_map(|instruction| match instruction.task {
        Task::Copy { to_host } => Some((to_host, instruction.solo)),
        Task::Kernel(_) | Task::Pause => None,
    })
}

impl World {
    /// See [`Simulator::worst_slowdown`](crate::Simulator::worst_slowdown).
    pub fn worst_slowdown(&self, index: usize) -> Ratio {
        let stream = &self.streams[index];
        let neighbours: Vec<_> =
            self.streams.iter().filter(|other| !other.program.lane.overlaps(stream.program.lane)).collect();
        if neighbours.is_empty() {
            return Ratio::ONE;
        }
        let times: Vec<_> = stream.program.instructions.iter().map(|each| each.solo + each.gap).collect();
        let alone = stream.program.job_time(&times).max(Nanos(1));
        let slowdown = self.worst_rate(stream, &neighbours);
        let mut worst = alone * slowdown + self.worst_waits(stream, &neighbours);
        let mut others: Vec<_> =
            neighbours.iter().map(|other| other.process).filter(|&p| p != stream.process).collect();
        others.sort_unstable();
        others.dedup();
        if !others.is_empty() {
            let (turn, switch) = (micros(*self.profile.processes.turn_us), switch_time(&self.profile, 1.0));
            worst += ((turn + switch) * others.len() as u64 + switch) * (worst.0.div_ceil(turn.0) + 1);
        }
        if worst == alone { Ratio::ONE } else { Ratio(Ratio::of(worst, alone).0.saturating_add(1)) }
    }

    /// See [`Simulator::worst_throttling`](crate::Simulator::worst_throttling).
    pub fn worst_throttling(&self) -> Vec<Ratio> {
        if !self.regulator.engaged {
            return vec![Ratio::ONE; self.streams.len()];
        }
        let watch = &mut self.watch.clone();
        let sustained: Vec<_> = self.streams.iter().map(|stream| stream.program.sustained(watch)).collect();
        let lowest = sustained.iter().map(|&(clock, _)| clock).fold(1.0, f64::min);
        let throttling = |(Stream { program, .. }, (_, alone)): (&Stream, (f64, Vec<Nanos>))| {
            let after = program.launch_times_at(watch, lowest);
            Ratio::of(program.job_time(&after), program.job_time(&alone)).max(Ratio::ONE)
        };
        self.streams.iter().zip(sustained).map(throttling).collect()
    }

    /// The most that any kernel is slowed when every SM of the neighbours copies, at the lowest clock.
    fn worst_rate(&self, stream: &Stream, neighbours: &[&Stream]) -> Ratio {
        let loading =
            neighbours.iter().filter(|other| other.process == stream.process && other.program.loads_memory());
        let sms = loading.fold(SmSet::EMPTY, |sms, other| sms | other.program.lane.set());
        let (own, card) = (f64::from(stream.program.lane.sms), &self.profile);
        // A partition whose GPCs are full, beside others whose are not, fares as on a fuller card.
        let largest = f64::from(card.gpcs.iter().copied().max().unwrap_or(1));
        let crowding = (largest / *card.bandwidth.sms_per_gpc).max(1.0);
        let all = ((own + sms.iter().count() as f64) * crowding).min(1.1 * f64::from(card.sms().0));
        let load = if sms.is_empty() { 0.0 } else { all - own };
        let tensor = neighbours
            .iter()
            .any(|other| other.process == stream.process && other.program.uses_tensor_cores());
        let clock = worst_draw(card, &self.streams).clock(card).min(if tensor {
            *card.compute.tensor_clock
        } else {
            1.0
        });
        let mut watch = self.watch.clone();
        let slowdown = |instruction: &Instruction| {
            let worst = watch.time_under(instruction.grid()?, stream.program.lane, clock, load);
            (worst > instruction.solo).then(|| Ratio(Ratio::of(worst, instruction.solo).0.saturating_add(1)))
        };
        stream.program.instructions.iter().filter_map(slowdown).max().unwrap_or(Ratio::ONE)
    }

    /// What one job can wait for the neighbours' launch calls, their copies and their launches in its hardware queue.
    fn worst_waits(&self, stream: &Stream, neighbours: &[&Stream]) -> Nanos {
        let launches = |stream: &Stream| {
            stream.program.instructions.iter().map(|each| u64::from(each.repeat)).sum::<u64>()
        };
        let mut waits = Nanos::ZERO;

        for other in neighbours {
            let longest = |direction| {
                copies(other).filter(|&(to_host, _)| to_host == direction).map(|(_, time)| time).max()
            };
            let longest = [longest(false), longest(true)];
            for instruction in &stream.program.instructions {
                if let Task::Copy { to_host } = instruction.task {
                    waits +=
                        longest[usize::from(to_host)].unwrap_or_default() * u64::from(instruction.repeat);
                }
            }
            if stream.shares_queues && other.client == stream.client {
                let times =
                    other.program.instructions.iter().map(|each| (each.solo + each.gap).max(each.issue));
                waits += times.max().unwrap_or_default()
                    * self.worst_rate(other, &[stream])
                    * 2
                    * launches(stream);
            }
        }
        // The host may be calling for each of them when the job comes, before each launch and when it ends.
        let callers = neighbours.iter().filter(|other| other.client == stream.client).count() as u64;
        let calls = self.delays.call * callers;
        let starved = |each: &Instruction| {
            let period = each.solo + each.gap;
            ((each.issue + calls).max(period) - each.issue.max(period)) * u64::from(each.repeat)
        };
        waits
            + calls * 2
            + stream.program.instructions.iter().filter(|each| !each.call.is_zero()).map(starved).sum()
    }
}
