//! What has been worked out of traced workloads. Reading one costs several timings for each kernel, so runs share that.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use cotenant_core::{Nanos, SplitMode, Workload};
use cotenant_scenario::Profile;

use crate::program::Program;
use crate::stopwatch::{Lane, Stopwatch};
use crate::traced::Fits;

/// A workload on some SMs, and what each of its launches adds to a job alone.
pub(crate) type Compiled = (Program, Vec<Nanos>);

/// Simulators that share one prepare sooner, and give the same results.
#[derive(Clone, Debug, Default)]
pub struct Memo(Arc<Table<(Arc<Profile>, Workload), Entry>>);

#[derive(Debug, Default)]
struct Entry {
    fits: OnceLock<Fits>,
    programs: Table<(Lane, SplitMode), OnceLock<Compiled>>,
}

#[derive(Debug)]
struct Table<K, V>(Mutex<Vec<(K, Arc<V>)>>);

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K, V: Default> Table<K, V> {
    fn entry(&self, matches: impl Fn(&K) -> bool, key: impl FnOnce() -> K) -> Arc<V> {
        let mut rows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let position = rows.iter().position(|row| matches(&row.0)).unwrap_or_else(|| {
            rows.push((key(), Arc::default()));
            rows.len() - 1
        });
        rows[position].1.clone()
    }
}

impl Memo {
    /// Compiles `work`, whose kernels must be able to launch on `lane`.
    pub(crate) fn compile(
        &self,
        work: &Workload,
        lane: Lane,
        split: SplitMode,
        watch: &mut Stopwatch,
    ) -> Compiled {
        let profile = watch.profile.clone();
        let entry = match work.traced_on {
            Some(_) => self.0.entry(
                |it| Arc::ptr_eq(&it.0, &profile) && it.1 == *work,
                || (profile.clone(), work.clone()),
            ),
            None => Arc::default(),
        };
        let compiled = entry.programs.entry(|&it| it == (lane, split), || (lane, split));
        let compile = || {
            let mut program =
                Program::compile(work, entry.fits.get_or_init(|| Fits::new(work, watch)), lane, watch);
            let times = program.warm_up(watch);
            (program, times)
        };
        compiled.get_or_init(compile).clone()
    }
}
