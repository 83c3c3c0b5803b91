//! Why a company's deadline or floor may not hold, in words.

use cotenant_core::analysis::tolerances;
use cotenant_core::{Nanos, PieceRun, Ratio};

use super::company::Company;
use super::member::{listed, percent};

impl Company<'_> {
    pub(super) fn lack_of_room(&self, at: usize) -> String {
        let floors = self.members.iter().filter(|it| it.terms.floor.is_some());
        let floors: Vec<_> = floors.map(|it| it.name()).collect();
        if floors.len() > 1 {
            return format!("the floors of {} together need more time than their SMs have", listed(floors));
        }
        let member = self.members[at];
        let job = PieceRun::joined(&member.terms.pieces);
        let at_best = Ratio::of(job.worth, job.estimate * member.slowdown);
        format!(
            "even with its {} SMs to itself{} it makes {} of its whole-card progress, in steps of {}{}",
            member.terms.sms,
            if member.slowdown.is_one() { String::new() } else { format!(", slowed {},", member.hindrance) },
            percent(at_best),
            member.longest(),
            if Some(at_best) >= member.terms.floor { ", which leaves too little to spare" } else { "" },
        )
    }

    pub(super) fn overload(&self, at: usize) -> String {
        let member = self.members[at];
        let (job, deadline) = (member.job(), member.terms.deadline.unwrap_or_default());
        let ahead: Vec<_> = self.all().filter(|(_, _, load)| self.can_delay(load, at)).collect();
        let share = Ratio(ahead.iter().fold(0, |sum, it| it.2.stream.share().0.saturating_add(sum)));
        let names = listed(ahead.iter().map(|it| it.1.name()));
        let slowed = if member.slowdown.is_one() {
            String::new()
        } else {
            format!(", and up to {} {}", job * member.slowdown, member.hindrance)
        };
        if self.loads[at].stream.cost > deadline {
            format!(
                "{} takes {job} on its {} SMs{slowed}, and needs a little time to spare",
                if member.size().is_one() { "one job" } else { "its largest job" },
                member.terms.sms
            )
        } else if share > Ratio::ONE {
            format!(
                "the jobs of {names} can need {} of the time of their {} SMs",
                percent(share),
                member.terms.sms
            )
        } else if self.loads[at].stream.cost + member.late > deadline {
            format!("its first jobs wait up to {} for its VRAM", member.late)
        } else if let Some((_, loading, _)) = ahead.iter().max_by_key(|it| it.1.late * it.2.stream.share())
            && (loading.waits_for_room || !loading.terms.vram.load_time.is_zero())
            && tolerances(&self.loads, &[])[at].is_some()
        {
            let (name, wait) = (loading.name(), loading.late);
            format!(
                "jobs of {name:?} pile up while it waits up to {wait} for its VRAM, and then come together"
            )
        } else {
            format!("jobs of {names} could come together, and then take longer than that")
        }
    }

    pub(super) fn blocked_by(&self, blocker: usize, blocking: Nanos, slack: Nanos) -> String {
        let member = self.members[blocker];
        let (name, piece) = (member.name(), member.longest());
        let reason = if self.loads[blocker].has_floor() { ", whose floor makes it run," } else { "" };
        let in_all = match piece > slack {
            true => String::new(),
            false => format!(", which with the next slice and a margin comes to {blocking}"),
        };
        format!(
            "{name:?}{reason} holds the card for {piece} at a time and cannot be stopped{in_all}, while the job can wait only {slack}"
        )
    }

    pub(super) fn floors_take_too_much(&self) -> String {
        let floors = || self.all().filter(|it| it.2.has_floor());
        let foreground = self.all().filter(|it| it.2.deadline.is_some());
        let taken = foreground.fold(0, |sum, it| it.2.stream.share().0.saturating_add(sum));
        let owed = self.plan.floors.iter().flatten().map(|floor| floor.share.0).sum();
        let names: Vec<_> = floors().map(|it| it.1.name()).collect();
        if names.is_empty() {
            return "it always has work, and others go before it".to_owned();
        }
        let random = self.all().find(|it| it.2.deadline.is_some() && it.1.is_unbounded());
        let background = self.all().filter(|it| it.2.deadline.is_none());
        let coarse = background.max_by_key(|it| it.2.longest).filter(|it| it.2.longest > self.plan.long);
        let besides = match (random, coarse) {
            (Some((_, it, _)), _) => format!(", with the random arrivals of {:?},", it.name()),
            (_, Some((_, it, _))) => {
                format!(", with the {} pieces of {:?},", it.longest(), it.name())
            }
            _ => String::new(),
        };
        format!(
            "the floor of {} needs {} of the time, which the gaps in the foreground's {}{besides} may not give in every window, and the floor wins",
            listed(names),
            percent(Ratio(owed)),
            percent(Ratio(taken)),
        )
    }
}
