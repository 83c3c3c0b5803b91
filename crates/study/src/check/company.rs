//! Who is in a lane together, and how its floors are kept meanwhile.

use cotenant_core::analysis::{FloorPlan, Keeping, LanePlan, Load};
use cotenant_core::{Config, Nanos, Policy, Ratio};

use super::member::Member;

/// A lane with floors and more companies than this, or with more pairs of tenants in all its companies, is
/// judged as if all came at once, which is quicker.
const MOST_COMPANIES: usize = 64;
const MOST_PAIRS: usize = 1 << 24;
/// Work that piles up behind a load, up to this part of the shortest window, fits in a floor's margin.
const HARMLESS_WAIT: u64 = 400;

/// Tenants that run at once lose time to each other, by process switches above all.
pub(super) const OVERLAP_COST: Ratio = Ratio::percent(120);

/// Tenants that are present together.
pub(super) struct Company<'a> {
    pub members: Vec<&'a Member>,
    pub loads: Vec<Load>,
    /// Its floors are in the order of `members`.
    pub plan: LanePlan,
    pub config: &'a Config,
}

impl<'a> Company<'a> {
    pub fn all(&self) -> impl Iterator<Item = (usize, &'a Member, &Load)> {
        self.members.iter().zip(&self.loads).enumerate().map(|(at, (member, load))| (at, *member, load))
    }

    /// The longest that a tenant can keep the lane from one that turns up more urgent.
    pub fn hold(&self, load: &Load) -> Nanos {
        load.longest.max(self.plan.short) + self.plan.short + self.config.handover * 2
    }

    pub fn can_delay(&self, load: &Load, at: usize) -> bool {
        load.deadline.is_some() && load.priority >= self.loads[at].priority
    }
}

/// The largest sets of `members` that are present together.
pub(super) fn companies<'a>(members: &'a [Member], config: &'a Config) -> Vec<Company<'a>> {
    let roster = Roster { members, loads: members.iter().map(|it| it.load(config)).collect(), config };
    let floors = || (0..members.len()).filter(|&it| roster.loads[it].has_floor());
    let mut sets = roster.sets();
    let pairs: usize = sets.iter().map(|set| set.len().pow(2)).sum();
    if pairs > MOST_PAIRS || floors().next().is_some() && sets.len() > MOST_COMPANIES {
        sets = vec![(0..members.len()).collect()];
    }
    let company = |set: &Vec<usize>| {
        let members = set.iter().map(|&it| &members[it]).collect();
        Company { members, loads: roster.loads_of(set), plan: roster.plan(set), config }
    };
    sets.iter().map(company).collect()
}

/// A lane's tenants over the whole run. Sets of them are lists of positions.
struct Roster<'a> {
    members: &'a [Member],
    loads: Vec<Load>,
    config: &'a Config,
}

impl Roster<'_> {
    fn those(&self, test: impl Fn(usize, &Member) -> bool) -> Vec<usize> {
        (0..self.members.len()).filter(|&it| test(it, &self.members[it])).collect()
    }

    fn loads_of(&self, set: &[usize]) -> Vec<Load> {
        set.iter().map(|&it| self.loads[it]).collect()
    }

    /// Those present just before each departure, unless nobody has joined since the one before.
    fn sets(&self) -> Vec<Vec<usize>> {
        let mut departures: Vec<_> = self.members.iter().map(|member| member.gone).collect();
        departures.sort_unstable();
        departures.dedup();
        let previous = std::iter::once(Nanos::ZERO).chain(departures.iter().copied());
        let spans = previous.zip(departures.iter().copied());
        let starts = self.starts();
        spans
            .filter(|&(from, until)| starts.iter().any(|start| (from..until).contains(start)))
            .map(|(_, until)| self.those(|position, it| starts[position] < until && until <= it.gone))
            .collect()
    }

    /// When each first counts as present. Background cannot get ahead of jobs that came before it joined,
    /// unless they are held back for a higher priority or its floor falls due while they wait.
    fn starts(&self) -> Vec<Nanos> {
        let foreground: Vec<_> = self.members.iter().filter(|it| it.terms.deadline.is_some()).collect();
        let nothing_overtakes = self.config.policy == Policy::Sliced
            && foreground.iter().all(|it| {
                it.terms.priority == foreground[0].terms.priority && it.joins + it.late < it.leaves
            })
            && self.loads.iter().filter(|load| load.has_floor()).count() <= 1;
        let leavers: Vec<_> = foreground.iter().filter(|it| it.gone < Nanos::MAX).collect();
        let floors = LanePlan::new(&self.loads, self.config).floors;
        let start = |(member, floor): (&Member, Option<FloorPlan>)| {
            let leaving = leavers.iter().filter(|it| (it.leaves..it.gone).contains(&member.joins));
            let soon = member.leaves.min(member.joins + floor.map_or(Nanos::MAX, |it| undisturbed(&it)));
            let waits = |gone: &Nanos| nothing_overtakes && member.terms.deadline.is_none() && *gone < soon;
            leaving.map(|it| it.gone).max().filter(waits).unwrap_or(member.joins)
        };
        self.members.iter().zip(floors).map(start).collect()
    }

    fn plan(&self, set: &[usize]) -> LanePlan {
        let mut plan = LanePlan::new(&self.loads_of(set), self.config);
        if self.surges(set) {
            plan.keeping = plan.keeping.max(Keeping::Foreground);
        }
        plan
    }

    /// Jobs that pile up behind a load, or come without bound, are a drought that no pace allows for.
    fn surges(&self, set: &[usize]) -> bool {
        let all = || set.iter().map(|&it| (&self.members[it], &self.loads[it]));
        let windows = all().filter(|(_, load)| load.has_floor()).map(|(it, _)| it.terms.window);
        windows.min().is_some_and(|window| {
            let piles_up = |it: &Member, load: &Load| it.late * load.stream.share() > window / HARMLESS_WAIT;
            all().any(|(it, load)| load.deadline.is_some() && (piles_up(it, load) || it.is_unbounded()))
        })
    }
}

/// How long a floor can surely go unserved and not take the card.
fn undisturbed(floor: &FloorPlan) -> Nanos {
    floor.leeway() / 4
}
