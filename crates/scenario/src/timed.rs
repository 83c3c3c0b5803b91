//! `Timed(..)` work, to and from the operations that it stands for.

use std::fmt;

use cotenant_core::{Action, Nanos, Op, Ratio};

use crate::quantity::exact_nanos;

/// Work of which only the time is known. `Display` gives its text in a scenario.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timed {
    /// Its time alone on the whole card.
    pub solo: Nanos,
    /// How many equal kernels that is; at least one.
    pub pieces: u32,
    /// The share of the time that is bound by bandwidth.
    pub memory: Ratio,
    /// What the host takes before the first piece.
    pub host_gap: Nanos,
    /// How often all that is done.
    pub repeat: u32,
}

impl Timed {
    /// Each repeat of work in several pieces is written out.
    pub const MOST_REPEATS_IN_PIECES: u32 = 1_000;

    /// The pieces of a typical model that takes `solo`.
    ///
    /// In the median of 29 models traced on an H200, half of the time is in kernels of at least 45 us, a 67th of the
    /// job; the longest such kernels take 0.57 ms.
    pub fn typical_pieces(solo: Nanos) -> u32 {
        let (most, fewest) = (solo.0 / Nanos::micros(50).0, solo.0.div_ceil(Nanos::micros(500).0));
        most.min(64).max(fewest).try_into().unwrap_or(u32::MAX)
    }

    /// Its operations.
    pub fn ops(self) -> Vec<Op> {
        let action = Action::Wave { solo: piece(self.solo, self.pieces), memory: self.memory };
        let wave = |repeat, host_gap| Op { action: action.clone(), repeat, host_gap, sync: None };
        // An `Op` pays its gap at every repeat, so only the first piece may carry it.
        let once = match self.pieces {
            1 => return vec![wave(self.repeat, self.host_gap)],
            pieces if self.host_gap.is_zero() => vec![wave(pieces, Nanos::ZERO)],
            pieces => vec![wave(1, self.host_gap), wave(pieces - 1, Nanos::ZERO)],
        };
        (0..self.repeat).flat_map(|_| once.clone()).collect()
    }

    /// The work that gives just these `ops`, with the roundest time that does.
    pub fn of(ops: &[Op]) -> Option<Self> {
        let &Op { action: Action::Wave { solo: each, memory }, repeat, host_gap, .. } = ops.first()? else {
            return None;
        };
        let (pieces, repeat) = match ops {
            [_] if !host_gap.is_zero() => (1, repeat),
            [_, rest, ..] if !host_gap.is_zero() => {
                (rest.repeat.checked_add(1)?, u32::try_from(ops.len() / 2).ok()?)
            }
            _ => (repeat, u32::try_from(ops.len()).ok()?),
        };
        let exact = each * u64::from(pieces);
        let mut rounded =
            (0..19).rev().map(|digits| 10u64.pow(digits)).map(|unit| (exact + Nanos(unit / 2)) / unit * unit);
        let solo = rounded.find(|&solo| piece(solo, pieces) == each)?;
        let timed = Self { solo, pieces, memory, host_gap, repeat };
        ((pieces == 1 || repeat <= Self::MOST_REPEATS_IN_PIECES) && timed.ops() == ops).then_some(timed)
    }
}

fn piece(solo: Nanos, pieces: u32) -> Nanos {
    (solo + Nanos(u64::from(pieces) / 2)) / u64::from(pieces)
}

impl Timed {
    /// Its text, with or without its `pieces`.
    pub(crate) fn text(&self, states_pieces: bool) -> String {
        let fields = [
            Some(format!("solo: {:?}", exact_nanos(self.solo))),
            states_pieces.then(|| format!("pieces: {}", self.pieces)),
            (self.memory > Ratio::ZERO).then(|| format!("memory_pct: {}", self.memory.0 as f64 / 1e4)),
            (self.repeat != 1).then(|| format!("repeat: {}", self.repeat)),
            (!self.host_gap.is_zero()).then(|| format!("host_gap: {:?}", exact_nanos(self.host_gap))),
        ];
        format!("Timed({})", fields.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Display for Timed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text(true))
    }
}
