//! What is remembered of the pieces that fit none of the foreground's gaps.

use std::collections::BTreeMap;

use crate::Nanos;
use crate::analysis::choices::SPOILED_FOR;

#[derive(Clone, Debug, Default)]
pub(super) struct LongPieces {
    /// The end of the latest gap, and how long that was when it was first offered.
    pub gap: (Nanos, Nanos),
    /// When the last grant that ran on into the foreground's time was made and should have ended, and whose it was.
    pub overran: (Nanos, Nanos, usize),
    /// The backgrounds beside whose pieces a job was late, and until when that is held against each.
    pub blamed: BTreeMap<usize, Nanos>,
    /// The shortest piece that has fitted no gap, and when one that long last ran.
    spoiled: Option<(Nanos, Nanos)>,
}

impl LongPieces {
    pub fn shortest(&self) -> Option<Nanos> {
        self.spoiled.map(|(length, _)| length)
    }

    /// Whether one has spoiled the foreground's worst latencies of late.
    pub fn is_spoiled(&self, now: Nanos) -> bool {
        self.spoiled.is_some_and(|(_, ran)| now < ran + SPOILED_FOR)
    }

    /// A piece of that `length` does so `now`.
    pub fn spoil(&mut self, length: Nanos, now: Nanos) {
        self.spoiled = Some((self.shortest().map_or(length, |it| it.min(length)), now));
    }

    /// Forgets them, if gaps now serve pieces as long as the shortest.
    pub fn forget_up_to(&mut self, length: Nanos) {
        self.spoiled.take_if(|(shortest, _)| *shortest <= length);
    }
}
