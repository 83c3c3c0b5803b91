//! The best way of each kind: short runs screen the candidates, and full ones confirm the winners.

use cotenant_core::{GpuError, Nanos};
use cotenant_scenario::Spec;
use rayon::prelude::*;

use super::judge::{Judge, is_heavy};
use super::outcome::{Depth, Grade, Outcome, TIE, best, of_kind};
use super::prospect::Prospect;
use super::trial::Trial;
use super::way::{Kind, Memory, Way};
use super::{limits, partitions};

/// In the order of the table.
const KINDS: [Kind; 5] = [Kind::Native, Kind::Priority, Kind::Partition, Kind::Slices, Kind::Mps];
/// Tried beside the scenario's own. Shorter slices cost more in launches than they gain.
const SLICES: [Nanos; 5] =
    [Nanos::micros(100), Nanos::micros(250), Nanos::micros(500), Nanos::millis(1), Nanos::millis(2)];
/// The most steps from the best starting partition of a layout.
const WALK: usize = 12;
/// The best layout gets such a walk, and while nothing works so do the next best, up to this many.
const LAYOUTS_WALKED: usize = 4;
/// The most ways of one kind that get full runs, if the first do worse there than in screening.
const CONFIRMATIONS: usize = 6;
/// Partitions that are screened at once where runs are spared. It is fixed, so that threads change no answer.
const LOT: usize = 2;

pub(super) struct Search<'a> {
    pub spec: &'a Spec,
    pub screened: Vec<Outcome>,
    /// The best of each kind that the card can run; in full, unless runs are spared.
    pub finalists: Vec<Outcome>,
}

impl<'a> Search<'a> {
    pub fn run(spec: &'a Spec, judge: &Judge) -> Result<Self, GpuError> {
        let pieces = judge.pieces(spec)?;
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

        let unscreened =
            [whole_card(Kind::Native), Way { memory: sliced.memory, ..whole_card(Kind::Priority) }];
        if search.is_sparing() {
            search.choose_sparingly(judge, unscreened)?;
            return Ok(search);
        }
        let finalist = |kind| match unscreened.iter().find(|way| way.kind == kind) {
            Some(way) => judge.one(spec, way.clone(), Depth::Full).map(Some),
            None => search.confirm(judge, kind),
        };
        let finalists: Vec<_> = KINDS.into_par_iter().map(finalist).collect();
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

    /// The runs of a way that was simulated in full.
    pub fn full_runs(&self) -> &[Trial] {
        &self.finalists.iter().find(|it| it.depth == Depth::Full).unwrap_or(&self.finalists[0]).stated
    }

    /// Whether ways that fail, or cannot win, are not worth their runs: those are costly, and something works.
    fn is_sparing(&self) -> bool {
        self.screened.iter().any(Outcome::works) && is_heavy(self.spec)
    }

    /// Gives full runs only to the kind that leads, and to those that may have failed for want of time.
    fn choose_sparingly(&mut self, judge: &Judge, unscreened: [Way; 2]) -> Result<(), GpuError> {
        self.screened.extend(judge.all(self.spec, unscreened.into(), Depth::Screening));
        let leader = |kind| best(self.spec, of_kind(&self.screened, kind)).cloned();
        self.finalists = KINDS.into_iter().filter_map(leader).collect();
        loop {
            let doubtful = self.finalists.iter().filter(|it| !it.works() && !it.fails_for_good());
            let mut open = doubtful.chain(best(self.spec, &self.finalists));
            let Some(kind) = open.find(|it| it.depth == Depth::Screening).map(|it| it.way.kind) else {
                break;
            };
            let confirmed = self.confirm(judge, kind)?;
            self.finalists
                .iter_mut()
                .filter(|it| it.way.kind == kind)
                .zip(confirmed)
                .for_each(|(it, full)| *it = full);
        }
        self.screened.retain(|it| it.way.kind >= Kind::Slices);
        Ok(())
    }

    /// Screens partitions from the most promising down, until the rest could not match a safe one.
    fn screen_sparingly(&mut self, judge: &Judge, ways: Vec<Way>) {
        let mut prospects: Vec<_> =
            ways.into_par_iter().filter_map(|it| Prospect::of(self.spec, it, judge)).collect();
        let least = prospects.iter().map(|it| it.tightness).fold(f64::INFINITY, f64::min);
        let is_first = of_kind(&self.screened, Kind::Partition).next().is_none();
        prospects.retain(|it| it.tightness < 1.0 || is_first && it.tightness == least);
        prospects.sort_by(|a, b| b.progress.total_cmp(&a.progress));
        for lot in prospects.chunks(LOT) {
            let safe = of_kind(&self.screened, Kind::Partition).filter(|it| it.grade() == Grade::Safe);
            let needed = safe.map(Outcome::progress).fold(0.0, f64::max) * (1.0 - TIE);
            let ways = lot.iter().filter(|it| it.progress >= needed).map(|it| it.way.clone()).collect();
            self.screened.extend(judge.all(self.spec, ways, Depth::Screening));
        }
    }

    /// Screens `ways`, which are of one kind, and gives the best of that kind so far.
    fn screen(&mut self, judge: &Judge, ways: Vec<Way>) -> Option<Way> {
        let kind = ways.first()?.kind;
        match kind == Kind::Partition && self.is_sparing() {
            true => self.screen_sparingly(judge, ways),
            false => self.screened.extend(judge.all(self.spec, ways, Depth::Screening)),
        }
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
            if self.screen(judge, untried).is_none()
                || self.best_partition(|way| way.owners() == owners) == Some(way)
            {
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
