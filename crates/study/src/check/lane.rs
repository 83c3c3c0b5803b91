//! Whether the tenants of one lane all get their time.

use cotenant_core::analysis::{Keeping, Stream, tolerances};
use cotenant_core::{Config, Policy, Ratio};

use super::assessment::{Conflict, ConflictKind, Verdict};
use super::company::{Company, OVERLAP_COST, companies};
use super::deadlines::{self, once_loaded, queue_shortfall};
use super::member::{Member, listed, percent};
use super::starvation;

pub(super) fn judge(members: &[Member], config: &Config) -> Verdict {
    let mut verdict = Verdict::default();
    for company in companies(members, config) {
        if config.policy == Policy::Sliced || company.members.len() == 1 {
            company.judge_floors(&mut verdict);
            deadlines::judge(&company, &mut verdict);
            starvation::judge(&company, &mut verdict);
        } else {
            company.judge_unsliced(&mut verdict);
        }
    }
    verdict.conflicts.sort_by_key(|conflict| conflict.index);
    verdict.conflicts.dedup_by_key(|conflict| conflict.index);
    // The outlook with the least slack comes last, and stands.
    verdict.outlooks.sort_by_key(|&(_, slack, _)| std::cmp::Reverse(slack));
    verdict.notes.sort();
    verdict.notes.dedup();
    verdict
}

impl Company<'_> {
    fn judge_floors(&self, verdict: &mut Verdict) {
        for (at, member, _) in self.all() {
            let Some(floor) = member.terms.floor.filter(|&floor| floor > Ratio::ZERO) else { continue };
            let promise = format!("floor of {} in every {}", percent(floor), member.terms.window);
            match self.floor_problem(at) {
                Some(why) => {
                    let problem = format!("{:?} may fall below its {promise}: {why}", member.name());
                    verdict.conflicts.push(Conflict::new(ConflictKind::Floor, member, problem));
                }
                None => {
                    let how = match self.plan.keeping {
                        Keeping::Gaps => "without delaying any foreground job",
                        _ => "in the foreground's slack, or ahead of it if it must",
                    };
                    verdict.outlooks.push((member.index, None, format!("keeps its {promise} {how}")));
                }
            }
        }
    }

    fn floor_problem(&self, at: usize) -> Option<String> {
        let (member, load) = (self.members[at], &self.loads[at]);
        let window = member.terms.window;
        if load.longest > window {
            return Some(format!("one piece of it takes {}, longer than the window", member.longest()));
        }
        let Some(floor) = self.plan.floors[at].filter(|_| self.plan.keeping != Keeping::Beyond) else {
            return Some(self.lack_of_room(at));
        };
        let (_, blocker, longest) =
            self.all().filter(|other| other.0 != at).max_by_key(|other| other.2.longest)?;
        let hold = self.hold(longest).max(self.plan.long * 2) * OVERLAP_COST;
        (hold > floor.leeway() && !longest.has_floor())
            .then(|| format!("a piece of {:?} holds the card for {}", blocker.name(), blocker.longest()))
    }

    /// Without slices, a job is sure to be done only once everything that came with it is.
    fn judge_unsliced(&self, verdict: &mut Verdict) {
        let pooled = |(_, member, load): (usize, &Member, _)| {
            let stream = once_loaded(member, load).stream;
            Stream { cost: stream.cost * OVERLAP_COST, ..stream }
        };
        let random = self.members.iter().any(|member| member.is_unbounded());
        let policy = self.config.policy.name();
        for (at, member, load) in self.all().filter(|it| it.2.deadline.is_some() || it.2.has_floor()) {
            let others: Vec<_> = self.all().filter(|other| other.0 != at).map(pooled).collect();
            let mut own = once_loaded(member, load);
            own.stream.cost = own.stream.cost * OVERLAP_COST;
            let slack = tolerances(&[own], &others)[0].filter(|_| !random);
            if let Some(slack) = slack.filter(|&slack| slack >= queue_shortfall(member, self.config)) {
                verdict.outlooks.push((
                    member.index,
                    Some(slack),
                    format!("meets its deadline with {slack} to spare"),
                ));
                continue;
            }
            let (kind, promise) = if load.has_floor() {
                (ConflictKind::Floor, "floor")
            } else {
                (ConflictKind::Deadline, "deadline")
            };
            let rivals = listed(self.all().filter(|other| other.0 != at).map(|other| other.1.name()));
            let problem = format!(
                "Nothing keeps the {promise} of {:?}: under the {policy} policy, {rivals} can hold the card",
                member.name()
            );
            verdict.conflicts.push(Conflict::new(kind, member, problem));
        }
    }
}
