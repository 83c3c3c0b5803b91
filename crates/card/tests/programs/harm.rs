//! Random pairs of programs, against the same pairs with nobody held.
//!
//! `COTENANT_SEEDS=A..B` chooses the pairs, and `--nocapture` lists those that are harmed.

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use crate::daemon::Daemon;
use crate::program::{Op, Program};
use crate::{END, FROM, WARM, observe, run};

/// It keeps a note of each choice.
struct Dice(ChaCha8Rng, Vec<String>);

impl Dice {
    fn pick<T: Copy + std::fmt::Debug>(&mut self, name: &str, among: &[T]) -> T {
        let choice = *among.choose(&mut self.0).unwrap();
        self.1.push(format!("{name} {choice:?}"));
        choice
    }

    fn wait(&mut self) -> Vec<Op> {
        self.pick::<&[Op]>("wait", &[&[Op::Wait], &[Op::ReadBack, Op::Wait], &[Op::Poll]]).to_vec()
    }

    fn foreground(&mut self) -> Program {
        let (period, load) =
            (self.pick("period", &[10, 16, 33, 50, 100]), self.pick("load", &[10, 20, 35, 50]));
        let (stages, wait) = (self.pick("stages", &[1, 1, 2, 6]), self.wait());
        let time = period * load * 10 / stages;
        let stage = match self.pick("kind", &["graph", "kernels", "eager"]) {
            "graph" => vec![Op::Graph(1, time)],
            "kernels" => vec![Op::Kernel(150); (time as usize / 150).max(1)],
            _ => [Op::Kernel(15), Op::Host(20)].repeat(time as usize / 25),
        };
        let job =
            vec![[stage, wait].concat(); stages as usize].join(&Op::Host(self.pick("pause", &[50, 300])));
        if self.pick("periodic", &[true, true, false]) {
            return Program::periodic(period, job);
        }
        Program::serving(period, (1..400).map(|it| it * period * 2 + it * it * 7 % period), job)
    }

    fn background(&mut self) -> Program {
        let length = self.pick("launch", &[100, 400, 2_000, 6_000, 15_000, 35_000]);
        let step = match self.pick("graph", &[false, false, true]) {
            true => vec![Op::Graph((40_000 / length as usize).max(1), length)],
            false => vec![Op::Kernel(length); (40_000 / length as usize).max(1)],
        };
        let job = [step, self.wait(), vec![Op::Host(self.pick("host", &[50, 4_000]))]].concat();
        Program::background(job).with(|it| it.floor = self.pick("floor", &[None, None, Some(20)]))
    }
}

#[test]
fn what_is_on_time_by_default_stays_so_and_background_seldom_loses_much() {
    let seeds = std::env::var("COTENANT_SEEDS").unwrap_or("0..80".into());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let [first, end] = [first, end].map(|it| it.parse().expect("COTENANT_SEEDS is N or A..B"));
    let (mut clean, mut late, mut slowed) = (0, 0, 0);
    for seed in first..end {
        let [mut dice, mut again] = [seed; 2].map(|it| Dice(ChaCha8Rng::seed_from_u64(it), Vec::new()));
        let default = observe([dice.foreground(), dice.background()]);
        if default.programs[0].misses(FROM) > 0 {
            continue;
        }
        let ours = run([again.foreground(), again.background()]);
        let [latency, share] =
            [|it: &Daemon| it.programs[0].latency(FROM, 50) as f64, |it: &Daemon| it.share(1, WARM, END)]
                .map(|figure| figure(&ours) / figure(&default));
        let is_late = ours.programs[0].misses(FROM) * 100 > ours.programs[0].done.len() as u64;
        let is_slowed = share < if latency <= 0.8 { 0.5 } else { 0.8 };
        if is_late || is_slowed {
            println!("{seed}: late {is_late}, latency {latency:.2}, share {share:.2}; {}", dice.1.join(", "));
        }
        (clean, late, slowed) = (clean + 1, late + u32::from(is_late), slowed + u32::from(is_slowed));
    }
    println!("of {clean} pairs, {late} are late and {slowed} lose background");
    assert!(clean > 0 && late == 0 && slowed * 25 <= clean);
}
