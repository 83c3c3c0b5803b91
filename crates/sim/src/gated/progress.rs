//! What a program's job has really done. A card's credit is a measurement, and results must be true.

use std::ops::RangeInclusive;

use cotenant_core::{Nanos, Ratio};

use crate::stream::Stream;

/// Where the host is in its job: the operation, and how many of its launches have been made.
pub(super) type Position = (usize, u32);

#[derive(Clone, Debug)]
pub(super) struct Progress {
    /// The worth of the job before each operation, and of all of it.
    before: Vec<Nanos>,
    credited: Nanos,
}

impl Progress {
    pub fn new(stream: &Stream) -> Self {
        let mut before = vec![Nanos::ZERO];
        for (&worth, instruction) in stream.worths.iter().zip(&stream.program.instructions) {
            before.push(before[before.len() - 1] + worth * u64::from(instruction.repeat));
        }
        Self { before, credited: Nanos::ZERO }
    }

    pub fn of_a_job(&self) -> Nanos {
        self.before[self.before.len() - 1]
    }

    pub fn start_over(&mut self) {
        self.credited = Nanos::ZERO;
    }

    /// The worth of a grant in which the card `measured` so much: no less in all than the launches that have ended,
    /// and no more than those that have begun.
    pub fn credit(&mut self, measured: Nanos, stream: &Stream, host: Position, size: Ratio) -> Nanos {
        let (least, most) = self.done(stream, host).into_inner();
        let worth = (self.credited + measured).clamp(least * size, most * size) - self.credited;
        self.credited += worth;
        worth
    }

    fn done(&self, stream: &Stream, (at, made): Position) -> RangeInclusive<Nanos> {
        let op = stream.orders.front().map_or(at, |order| order.instruction);
        let Some(instruction) = stream.program.instructions.get(op) else {
            return self.of_a_job()..=self.of_a_job();
        };
        let queued = stream.orders.iter().take_while(|it| it.instruction == op).map(|it| it.repeat).sum();
        let (worth, made) = (stream.worths[op], if op == at { made } else { instruction.repeat });
        let done = self.before[op] + worth * u64::from(made.saturating_sub(queued));
        let under_way = match (stream.orders.front(), instruction.grid()) {
            (Some(order), _) => worth * u64::from(order.repeat),
            // The host's work before the launch.
            (None, Some(_)) => worth - instruction.solo - instruction.gap,
            (None, None) => worth,
        };
        done..=done + under_way
    }
}
