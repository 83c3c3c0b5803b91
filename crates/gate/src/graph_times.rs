//! How long each kernel of a recorded graph takes.
//!
//! Only a whole graph can be timed. Its kernels share that time as they did when they were launched one by one, which
//! frameworks do before a capture.

const KEPT: usize = 9;

/// The latest times of a kernel that has been launched by itself.
#[derive(Debug, Default)]
pub struct Times(Vec<u64>);

impl Times {
    pub fn add(&mut self, took: u64) {
        self.0.truncate(KEPT - 1);
        self.0.insert(0, took);
    }

    /// A host that stalls in a launch can make one time many times too long.
    pub fn typical(&self) -> Timed {
        let mut times = self.0.clone();
        times.sort_unstable();
        match times[..] {
            [only] => Timed::AtMost(only),
            _ => Timed::About(times[(times.len() - 1) / 2]),
        }
    }
}

/// What is known of a kernel's length by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timed {
    About(u64),
    /// It has been launched only once, and loading its code can add milliseconds to that.
    AtMost(u64),
    /// It has so many threads.
    Never(u64),
}

/// The lengths of the `kernels` of a graph that `took` so long.
pub fn share_out(took: u64, kernels: &[Timed]) -> Vec<u64> {
    let (mut sure, mut count, mut doubtful, mut doubts) = (0.0, 0.0, 0.0, 0.0);
    for kernel in kernels {
        match *kernel {
            Timed::About(time) => (sure, count) = (sure + time as f64, count + 1.0),
            Timed::AtMost(time) => (doubtful, doubts) = (doubtful + time as f64, doubts + 1.0),
            Timed::Never(_) => {}
        }
    }
    let usual = [sure / count, doubtful / doubts].into_iter().find(|it| it.is_finite());
    // First launches are believed as far as the others leave time unexplained.
    let belief = ((took as f64 - sure) / doubtful.max(1.0)).clamp(0.0, 1.0);
    let weigh = |kernel: &Timed| match *kernel {
        Timed::About(time) => time as f64,
        Timed::AtMost(time) if count == 0.0 => time as f64,
        Timed::AtMost(time) => (sure / count).clamp(time as f64 * belief, time as f64),
        Timed::Never(threads) => usual.unwrap_or(threads as f64),
    };
    let weights = kernels.iter().map(|it| weigh(it).max(1.0));
    let total: f64 = weights.clone().sum();
    weights.map(|weight| (took as f64 * weight / total).round() as u64).collect()
}

#[cfg(test)]
mod tests {
    use super::Timed::{About, AtMost, Never};
    use super::*;

    #[test]
    fn one_long_time_is_not_believed() {
        let mut times = Times::default();
        let typical = [9_000, 20, 22, 21, 500].map(|took| (times.add(took), times.typical()).1);
        assert_eq!(typical, [AtMost(9_000), About(20), About(22), About(21), About(22)]);
    }

    #[test]
    fn a_first_launch_is_long_only_if_the_graph_has_time_for_it() {
        let kernels = [About(100), About(300), AtMost(9_000), AtMost(50)];
        assert_eq!(share_out(520, &kernels), [80, 240, 160, 40]);
        assert_eq!(share_out(9_450, &kernels), [100, 300, 9_000, 50]);
    }

    #[test]
    fn kernels_that_never_ran_alone_are_like_the_others_or_go_by_their_threads() {
        assert_eq!(share_out(60, &[About(10), About(30), Never(1 << 20)]), [10, 30, 20]);
        assert_eq!(share_out(60, &[AtMost(10), AtMost(30), Never(1)]), [10, 30, 20]);
        assert_eq!(share_out(60, &[Never(100), Never(200)]), [20, 40]);
    }
}
