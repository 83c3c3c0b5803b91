//! The best way of each kind: short runs screen the candidates, and full ones confirm the winners.

use cotenant_core::{GpuError, Nanos};
use cotenant_scenario::Spec;
use rayon::prelude::*;

use super::judge::{self, Depth, Judge};
use super::outcome::{Grade, Outcome, best, of_kind};
use super::way::{Kind, Memory, Way};
use super::{limits, partitions};

/// Tried beside the scenario's own. Shorter slices cost more in launches than they gain.
const SLICES: [Nanos; 5] =
    [Nanos::micros(100), Nanos::micros(250), Nanos::micros(500), Nanos::millis(1), Nanos::millis(2)];
/// The most steps from the best starting partition of a layout.
const WALK: usize = 12;
/// The best layout gets such a walk, and while nothing works so do the next best, up to this many.
const LAYOUTS_WALKED: usize = 4;
/// The most ways of one kind that get full runs, if the first do worse there than in screening.
const CONFIRMATIONS: usize = 6;

pub(super) struct Search<'a> {
    pub spec: &'a Spec,
    pub screened: Vec<Outcome>,
    /// The best of each kind that the card can run, in full.
    pub finalists: Vec<Outcome>,
}

impl<'a> Search<'a> {
    pub fn run(spec: &'a Spec, judge: &Judge) -> Result<Self, GpuError> {
        let pieces = judge::pieces(spec)?;
        let mut search = Self { spec, screened: Vec::new(), finalists: Vec::new() };
        let whole_card = |kind| Way::whole_card(kind, spec);

        let memories = Memory::choices(spec).iter().map(|&memory| Way { memory, ..whole_card(Kind::Slices) });
        let sliced = search.screen(judge, memories.collect()).unwrap_or_else(|| whole_card(Kind::Slices));
        search.screen(judge, other_slices(&sliced));

        search.screen(judge, partitions::starts(spec, &sliced, &pieces));
        let mut walked = Vec::new();
        while walked.len() < LAYOUTS_WALKED
            && (walked.is_empty() || !search.screened.iter().any(Outcome::works))
            && let Some(start) = search.best_partition(|way| !walked.contains(&way.owners()))
        {
            search.walk(judge, &start.owners());
            walked.push(start.owners());
        }
        let leader = search.best_partition(|_| true);
        // Slices matter only within a partition that tenants share.
        if let Some(way) = leader.filter(|_| spec.tenants.len() > 2) {
            search.screen(judge, other_slices(&way));
        }

        if let Some(way) = search.screen(judge, limits::starts(spec, &sliced)) {
            search.screen(judge, limits::neighbours(spec, &way));
        }

        let finalist = |kind| match kind {
            Kind::Native => judge.one(spec, whole_card(kind), Depth::Full).map(Some),
            Kind::Priority => {
                judge.one(spec, Way { memory: sliced.memory, ..whole_card(kind) }, Depth::Full).map(Some)
            }
            Kind::Slices | Kind::Partition | Kind::Mps => search.confirm(judge, kind),
        };
        let finalists: Vec<_> = [Kind::Native, Kind::Priority, Kind::Partition, Kind::Slices, Kind::Mps]
            .into_par_iter()
            .map(finalist)
            .collect();
        search.finalists = finalists.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?;
        Ok(search)
    }

    /// The way to recommend, if any works.
    pub fn choice(&self) -> Option<&Outcome> {
        best(self.spec, &self.finalists).filter(|it| it.works())
    }

    pub fn finalist(&self, kind: Kind) -> Option<&Outcome> {
        of_kind(&self.finalists, kind).next()
    }

    /// Screens `ways`, which are of one kind, and gives the best of that kind so far.
    fn screen(&mut self, judge: &Judge, ways: Vec<Way>) -> Option<Way> {
        let kind = ways.first()?.kind;
        self.screened.extend(judge.all(self.spec, ways, Depth::Screening));
        best(self.spec, of_kind(&self.screened, kind)).map(|it| it.way.clone())
    }

    fn best_partition(&self, among: impl Fn(&Way) -> bool) -> Option<Way> {
        let partitions = of_kind(&self.screened, Kind::Partition).filter(|it| among(&it.way));
        best(self.spec, partitions).map(|it| it.way.clone())
    }

    /// Changes the sizes of the partitions of `owners` step by step, for as long as that does better.
    fn walk(&mut self, judge: &Judge, owners: &[usize]) {
        for _ in 0..WALK {
            let Some(way) = self.best_partition(|way| way.owners() == owners) else { return };
            let tried: Vec<_> = of_kind(&self.screened, Kind::Partition).map(|it| &it.way).collect();
            let untried = partitions::distinct(self.spec, partitions::neighbours(self.spec, &way), &tried);
            if self.screen(judge, untried).is_none() {
                return;
            }
        }
    }

    fn confirm(&self, judge: &Judge, kind: Kind) -> Result<Option<Outcome>, GpuError> {
        let mut hopefuls: Vec<_> = of_kind(&self.screened, kind).collect();
        let mut confirmed: Vec<Outcome> = Vec::new();
        while let Some(next) = best(self.spec, hopefuls.iter().copied())
            && confirmed.len() < CONFIRMATIONS
            && confirmed.iter().all(|it| it.grade() < next.grade())
        {
            // After a miss that screening did not show, only a way with more room stands a chance.
            let next = match confirmed.last() {
                Some(last) if last.grade() == Grade::Fails && confirmed.len() + 1 == CONFIRMATIONS => {
                    roomiest(&hopefuls).unwrap_or(next)
                }
                _ => next,
            };
            hopefuls.retain(|it| it.way != next.way);
            confirmed.push(judge.one(self.spec, next.way.clone(), Depth::Full)?);
        }
        Ok(best(self.spec, &confirmed).cloned())
    }
}

fn roomiest<'a>(outcomes: &[&'a Outcome]) -> Option<&'a Outcome> {
    outcomes.iter().copied().filter(|it| it.works()).min_by(|a, b| a.tightness().total_cmp(&b.tightness()))
}

fn other_slices(way: &Way) -> Vec<Way> {
    SLICES.into_iter().filter(|&slice| slice != way.slice).map(|slice| Way { slice, ..way.clone() }).collect()
}
