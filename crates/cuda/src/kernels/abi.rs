//! What tenant kernels are told and what they write. Mirrors `kernels/ledger.cuh`, which explains each field.

use crate::driver::Geometry;

/// Bytes in the unit that kernels move.
pub const WORD: u64 = 16;
/// The 64-bit fields in the ledger's head, and in each SM's slot after it.
pub const SLOT_FIELDS: usize = 4;
/// The 64-bit fields in a whole ledger.
pub const LEDGER_FIELDS: usize = SLOT_FIELDS * 513;
/// The positions of two fields of the head.
pub const WRONG: usize = 0;
pub const COPIED: usize = 2;
/// The most bursts in a round that a float still counts exactly.
pub const ROUND_BURSTS: u64 = 1 << 15;

/// The one parameter of every tenant kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Arguments {
    pub ledger: u64,
    pub source: u64,
    pub target: u64,
    pub stamp: u64,
    pub arrivals: u64,
    pub first_block: u32,
    pub first_region: u32,
    pub regions: u32,
    pub span: u32,
    pub tail: u32,
    pub rounds: u32,
    pub words: u32,
    pub bursts: u32,
    pub extra: u32,
    pub expected: u32,
    pub one: f32,
    pub cluster: u32,
    pub moving: u32,
    pub zero: u32,
}

impl Arguments {
    /// The distinct words of the target that a launch writes.
    pub fn words_written(&self, geometry: &Geometry) -> u64 {
        let Some(full_rounds) = self.moving.checked_sub(1) else { return 0 };
        let each = u64::from(full_rounds) * u64::from(geometry.threads) + u64::from(self.words);
        each.min(self.span.into()) * u64::from(geometry.blocks.min(self.regions))
    }

    /// What so many blocks add to the ledger's checksums, modulo 2^64.
    pub fn checksum(&self, blocks: u32) -> u64 {
        let triangle = |n: u64| n * (n + 1) / 2;
        let first = u64::from(self.first_block);
        (triangle(first + u64::from(blocks)) - triangle(first)).wrapping_mul(u64::from(self.expected) + 1)
    }
}
