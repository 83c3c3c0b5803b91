//! Jobs in a trace without markers, found from the repetition of its kernels.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::trace::Id;

/// Kernels in the order of their issue.
pub struct Sequence {
    pub launches: Vec<Id>,
    /// The kernels before which the program waited for the GPU, or the GPU stood idle for long; ascending.
    pub pauses: Vec<usize>,
    /// Whether the trace shows that the program did not wait between its first kernel and its last.
    pub never_waits: bool,
}

pub struct Repeats {
    pub jobs: Vec<Range<usize>>,
    /// Whether pauses mark where jobs end. Without them, equal layers of one job look like jobs.
    pub confirmed: bool,
}

impl Sequence {
    pub fn repeats(&self) -> Option<Repeats> {
        let count = self.launches.len();
        let (run, period) = self.longest_run().filter(|(run, _)| run.len() * 2 >= count)?;
        let inside: Vec<_> =
            self.pauses.iter().copied().filter(|&at| run.start < at && at < run.end).collect();
        // Other kernels that run straight into the repeats, or straight on from them, are a model's first and last
        // layers. One side is enough if the program never paused; otherwise it may be the warm-up.
        let has_stem = run.start > 0 && !self.pauses.contains(&run.start);
        let has_head = run.end < count && !self.pauses.contains(&run.end);
        let enclosed = has_stem && run.end < count;
        let are_layers = match self.never_waits {
            true => enclosed || (inside.is_empty() && (has_stem || has_head)),
            false => enclosed && inside.is_empty(),
        };
        if are_layers {
            return None;
        }
        if let Some(jobs) = between_pauses(&run, period, &inside) {
            return Some(Repeats { jobs, confirmed: true });
        }
        let edge = match inside.first() {
            _ if !has_stem && run.len() % period == 0 => run.start,
            Some(&pause) => pause,
            None if run.start > 0 && run.end == count => count,
            None => run.start,
        };
        let first = run.start + (edge - run.start) % period;
        let jobs = (first..=run.end - period).step_by(period).map(|start| start..start + period).collect();
        Some(Repeats { jobs, confirmed: false })
    }

    /// The longest stretch that repeats at least twice, with its period. Warm-up may come before and other work after.
    fn longest_run(&self) -> Option<(Range<usize>, usize)> {
        let all = &self.launches;
        let trimmed = [0, 1, 2, 4, 8].map(|sixteenths| all.len() - all.len() * sixteenths / 16);
        let runs = trimmed.into_iter().filter_map(|end| {
            let (length, period) = repeating_suffix(&all[..end])?;
            let further = (end..all.len()).take_while(|&at| all[at] == all[at - period]).count();
            Some((end - length..end + further, period))
        });
        runs.min_by_key(|(run, period)| (std::cmp::Reverse(run.len()), *period))
    }
}

/// The length and period of the longest suffix that holds its period twice, by Knuth, Morris and Pratt's borders.
fn repeating_suffix(items: &[Id]) -> Option<(usize, usize)> {
    let from_end = |index: usize| items[items.len() - 1 - index];
    let (mut borders, mut found) = (vec![0_u32; items.len()], None);
    for index in 1..items.len() {
        let mut border = borders[index - 1] as usize;
        while border > 0 && from_end(index) != from_end(border) {
            border = borders[border - 1] as usize;
        }
        border += usize::from(from_end(index) == from_end(border));
        borders[index] = border as u32;
        if border * 2 > index {
            found = Some((index + 1, index + 1 - border));
        }
    }
    found
}

/// The stretches between pauses, if those of one length, a multiple of the period, make up most of the run.
fn between_pauses(run: &Range<usize>, period: usize, pauses: &[usize]) -> Option<Vec<Range<usize>>> {
    let edges = || [run.start].into_iter().chain(pauses.iter().copied()).chain([run.end]);
    let stretches = || edges().zip(edges().skip(1)).map(|(start, end)| start..end);
    let mut covered = BTreeMap::new();
    for stretch in stretches().filter(|stretch| stretch.len() % period == 0) {
        *covered.entry(stretch.len()).or_insert(0) += stretch.len();
    }
    let (length, covered) = covered.into_iter().max_by_key(|&(_, covered)| covered)?;
    (covered * 2 > run.len() && covered > length)
        .then(|| stretches().filter(|stretch| stretch.len() == length).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Letters are kernels, and `|` is a wait.
    fn jobs(text: &str) -> Vec<String> {
        let letters = text.replace('|', "");
        let pauses = text.match_indices('|').enumerate().map(|(before, (at, _))| at - before).collect();
        let sequence = Sequence {
            launches: letters.bytes().map(Id::from).collect(),
            pauses,
            never_waits: text.find('|') == Some(letters.len()),
        };
        sequence
            .repeats()
            .into_iter()
            .flat_map(|found| found.jobs)
            .map(|job| letters[job].to_owned())
            .collect()
    }

    #[test]
    fn a_job_is_the_longest_repeat_and_not_a_layer() {
        assert_eq!(jobs("exyxyxyhexyxyxyh"), ["exyxyxyh"; 2]);
        assert_eq!(jobs("wvabcabcabc"), ["abc"; 3]);
        assert_eq!(jobs("abcabcabcab"), ["abc"; 3]);
        assert_eq!(jobs("abcabcabcabcabcz"), ["abc"; 5]);
    }

    #[test]
    fn waits_tell_jobs_from_layers() {
        assert_eq!(jobs("xyxyxy|xyxyxy|"), ["xyxyxy"; 2]);
        assert_eq!(jobs("bc|abc|abc|ab"), ["abc"; 2]);
        assert!(jobs("exyxyxyxyh|").is_empty());
        assert!(jobs("exyxyxyxyh").is_empty());
        assert!(jobs("exyxyxyxy|").is_empty() && jobs("xyxyxyxyh|").is_empty());
        assert_eq!(jobs("w|xyxyxy|"), ["xy"; 3]);
        assert_eq!(jobs("pq|t|t|pq|t|t|pq|t|t|"), ["pqtt"; 3]);
    }

    #[test]
    fn what_does_not_repeat_has_no_jobs() {
        assert!(jobs("a").is_empty());
        assert!(jobs("abcdeff").is_empty());
    }
}
