//! The best way to share a card, found by simulating the ways that there are.

mod answer;
mod commands;
mod cuts;
mod judge;
mod limits;
mod outcome;
mod partitions;
mod prospect;
mod remedies;
mod search;
mod sketch;
mod summary;
mod trial;
mod way;

use cotenant_core::GpuError;
use cotenant_scenario::Spec;
use cotenant_sim::Memo;

pub use answer::Plan;
pub use judge::Brief;
use judge::Judge;
use outcome::Depth;
pub(crate) use outcome::is_random;
use search::Search;
pub use sketch::Sketch;

use crate::guess;

/// Searches the ways to share the card among the tenants of `spec`, on the current thread pool.
/// `on_run` is called after each simulation.
pub fn plan(spec: &Spec, brief: &Brief, on_run: &(dyn Fn() + Sync)) -> Result<Plan, GpuError> {
    let judge = Judge { brief, on_run, memo: &Memo::default() };
    let search = Search::run(spec, &judge)?;
    let (finer_cut, changes) = match search.choice() {
        Some(choice) => (cuts::gain(&search, choice, &judge), Vec::new()),
        None => (None, remedies::find(&search, &judge)),
    };
    let doubt = search.choice().and_then(|choice| {
        guess::warning(spec, true, |joined| Some(judge.works(joined, &choice.way, Depth::Full)))
    });
    Ok(Plan::new(&search, &judge, finer_cut, changes, doubt))
}
