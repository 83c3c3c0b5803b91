//! A set of SMs.

use std::ops::{BitAnd, BitOr, BitOrAssign, Not, Range};

use cotenant_scenario::Profile;

const WORDS: usize = Profile::MAX_SMS as usize / 64;

/// A set of SMs, or of banks by their first SM. It iterates in ascending order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SmSet([u64; WORDS]);

impl SmSet {
    pub const EMPTY: Self = Self([0; WORDS]);

    #[inline]
    pub fn of(range: Range<u32>) -> Self {
        let below = |end: u32, word: usize| {
            let bits = end.saturating_sub(64 * word as u32);
            if bits >= 64 { u64::MAX } else { (1 << bits) - 1 }
        };
        Self(std::array::from_fn(|word| below(range.end, word) & !below(range.start, word)))
    }

    #[inline(always)]
    pub fn set(&mut self, sm: usize, present: bool) {
        let word = &mut self.0[sm / 64 % WORDS];
        *word = *word & !(1 << (sm % 64)) | u64::from(present) << (sm % 64);
    }

    #[inline(always)]
    pub fn contains(&self, sm: usize) -> bool {
        self.0[sm / 64 % WORDS] >> (sm % 64) & 1 == 1
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |any, word| any | word) == 0
    }

    #[inline(always)]
    pub fn iter(self) -> Members {
        Members { word: self.0[0], index: 0, set: self }
    }
}

#[derive(Clone)]
pub(crate) struct Members {
    word: u64,
    index: usize,
    set: SmSet,
}

impl Iterator for Members {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.word == 0 {
            self.index += 1;
            self.word = *self.set.0.get(self.index)?;
        }
        let bit = self.word.trailing_zeros() as usize;
        self.word &= self.word - 1;
        Some(self.index * 64 + bit)
    }
}

impl BitAnd for SmSet {
    type Output = Self;
    #[inline]
    fn bitand(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }
}

impl BitOr for SmSet {
    type Output = Self;
    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }
}

impl BitOrAssign for SmSet {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl Not for SmSet {
    type Output = Self;
    #[inline]
    fn not(self) -> Self {
        Self(self.0.map(|word| !word))
    }
}

/// A set of banks that is usually small and soon emptied.
#[derive(Clone, Debug, Default)]
pub(super) struct Touched {
    pub list: Vec<u8>,
    set: SmSet,
}

impl Touched {
    #[inline(always)]
    pub fn insert(&mut self, first: usize) {
        if !self.set.contains(first) {
            self.set.set(first, true);
            self.list.push(first as u8);
        }
    }

    #[inline(always)]
    pub fn contains(&self, first: usize) -> bool {
        self.set.contains(first)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.list.clear();
        self.set = SmSet::EMPTY;
    }
}
