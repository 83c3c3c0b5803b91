//! How much work the engine has done, for the power cap.

use super::state::{Engine, Work};

impl Engine {
    /// The work done since the last call.
    pub fn meter(&mut self) -> Work {
        self.settle();
        let mut left = Work::default();
        for launch in self.queue.iter().map(|&stream| &self.launches[stream as usize]) {
            left.add(Work::of(&launch.grid, launch.unplaced), 1);
        }
        for bank in self.busy.iter().map(|first| &self.banks[first]) {
            for cohort in &bank.cohorts {
                let launch = &self.launches[cohort.stream as usize];
                let done = cohort.work * (1.0 - (cohort.end - self.now).0 as f64 / cohort.span);
                let (cost, sms) = (launch.cost(cohort.in_sequel), f64::from(bank.sms));
                let to_come = if cohort.in_sequel { 0.0 } else { launch.grid.energy() - cost.energy };
                left.energy +=
                    sms * (f64::from(cohort.blocks) * (cost.energy + to_come) - done * cost.energy);
                let to_come = if cohort.in_sequel { 0.0 } else { launch.grid.load() - cost.load };
                left.load += sms * (f64::from(cohort.blocks) * (cost.load + to_come) - done * cost.load);
            }
        }
        let launched = std::mem::replace(&mut self.unmetered, left);
        Work { energy: (launched.energy - left.energy).max(0.0), load: (launched.load - left.load).max(0.0) }
    }
}
