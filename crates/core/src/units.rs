//! Quantities and identifiers. Arithmetic saturates, so no input can make it wrap or panic.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};

use serde::{Deserialize, Serialize};

macro_rules! integer_type {
    ($(#[$doc:meta])* $name:ident($int:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $int);
    };
}

macro_rules! quantity {
    ($(#[$doc:meta])* $name:ident($int:ty)) => {
        integer_type!($(#[$doc])* $name($int));

        impl $name {
            /// None of it.
            pub const ZERO: Self = Self(0);
            /// The most that can be counted; sums stop here.
            pub const MAX: Self = Self(<$int>::MAX);

            /// Whether there is none of it.
            pub const fn is_zero(&self) -> bool {
                self.0 == 0
            }
        }

        impl Add for $name {
            type Output = Self;
            #[inline]
            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        impl Sub for $name {
            type Output = Self;
            #[inline]
            fn sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }

        impl AddAssign for $name {
            #[inline]
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }

        impl SubAssign for $name {
            #[inline]
            fn sub_assign(&mut self, other: Self) {
                *self = *self - other;
            }
        }

        impl Mul<$int> for $name {
            type Output = Self;
            #[inline]
            fn mul(self, times: $int) -> Self {
                Self(self.0.saturating_mul(times))
            }
        }

        impl Div<$int> for $name {
            type Output = Self;
            #[inline]
            fn div(self, parts: $int) -> Self {
                Self(self.0.checked_div(parts).unwrap_or(<$int>::MAX))
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
                items.fold(Self::ZERO, Add::add)
            }
        }
    };
}

quantity!(
    /// A span of time, or an instant counted from the start of the run.
    Nanos(u64)
);
quantity!(
    /// An amount of memory or of memory traffic.
    Bytes(u64)
);
quantity!(
    /// A number of streaming multiprocessors.
    SmCount(u32)
);
integer_type!(
    /// A tenant. In a scenario it is the tenant's position; a daemon may reuse one after `Departed`.
    TenantId(u32)
);
integer_type!(
    /// A job, counted from zero within its tenant in order of arrival.
    JobId(u64)
);
integer_type!(
    /// A grant, counted from zero within the run.
    GrantId(u64)
);

impl TenantId {
    /// Identifiers are below this, so that tables can be indexed by them.
    pub const LIMIT: u32 = 1 << 16;

    /// The tenant's position in a table.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl Nanos {
    /// So many microseconds.
    pub const fn micros(count: u64) -> Self {
        Self(count.saturating_mul(1_000))
    }

    /// So many milliseconds.
    pub const fn millis(count: u64) -> Self {
        Self(count.saturating_mul(1_000_000))
    }

    /// So many seconds.
    pub const fn seconds(count: u64) -> Self {
        Self(count.saturating_mul(1_000_000_000))
    }

    /// In milliseconds, for reports.
    pub fn as_millis(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// In seconds, for reports.
    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1e9
    }
}

impl Bytes {
    /// So many KiB.
    pub const fn kib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 10))
    }

    /// So many MiB.
    pub const fn mib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 20))
    }

    /// So many GiB.
    pub const fn gib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 30))
    }

    /// In whole MiB, rounded up, for reports.
    pub const fn as_mib(self) -> u64 {
        self.0.div_ceil(1 << 20)
    }
}

/// A factor in millionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ratio(pub u64);

impl Ratio {
    /// Nothing.
    pub const ZERO: Self = Self(0);
    /// No change.
    pub const ONE: Self = Self(1_000_000);

    /// So many hundredths.
    pub const fn percent(count: u64) -> Self {
        Self(count.saturating_mul(10_000))
    }

    /// The nearest ratio to `factor`; zero if it is negative or not a number.
    pub fn from_f64(factor: f64) -> Self {
        Self((factor * 1e6).round() as u64)
    }

    /// `part` over `whole`, rounded down; the largest ratio if `whole` is zero.
    #[inline]
    pub fn of(part: Nanos, whole: Nanos) -> Self {
        Self(scale(part.0, Self::ONE.0, whole.0))
    }

    /// As a plain number.
    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// Whether it changes nothing.
    pub fn is_one(&self) -> bool {
        *self == Self::ONE
    }
}

impl Default for Ratio {
    fn default() -> Self {
        Self::ONE
    }
}

impl Mul<Ratio> for Nanos {
    type Output = Self;
    #[inline]
    fn mul(self, ratio: Ratio) -> Self {
        Self(scale(self.0, ratio.0, Ratio::ONE.0))
    }
}

impl Div<Ratio> for Nanos {
    type Output = Self;
    #[inline]
    fn div(self, ratio: Ratio) -> Self {
        Self(scale(self.0, Ratio::ONE.0, ratio.0))
    }
}

impl Mul for Ratio {
    type Output = Self;
    #[inline]
    fn mul(self, other: Self) -> Self {
        Self(scale(self.0, other.0, Self::ONE.0))
    }
}

/// `value * times / over`, saturating, with wide arithmetic only when the product needs it.
#[inline]
fn scale(value: u64, times: u64, over: u64) -> u64 {
    match value.checked_mul(times) {
        _ if over == 0 => u64::MAX,
        Some(product) => product / over,
        None => u64::try_from(u128::from(value) * u128::from(times) / u128::from(over)).unwrap_or(u64::MAX),
    }
}

/// Writes `amount` in the largest unit that it fills, with at most two decimals.
fn write_in_units(f: &mut fmt::Formatter<'_>, amount: u64, units: [(u64, &str); 4]) -> fmt::Result {
    let (size, name) = units.into_iter().find(|&(size, _)| amount >= size).unwrap_or(units[3]);
    let number = format!("{:.2}", amount as f64 / size as f64);
    f.pad(&format!("{} {name}", number.trim_end_matches('0').trim_end_matches('.')))
}

impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_in_units(f, self.0, [(1_000_000_000, "s"), (1_000_000, "ms"), (1_000, "us"), (1, "ns")])
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_in_units(f, self.0, [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")])
    }
}

impl fmt::Display for SmCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_saturates() {
        assert_eq!(Nanos::MAX + Nanos(1), Nanos::MAX);
        assert_eq!(Nanos(1) - Nanos(2), Nanos::ZERO);
        assert_eq!(Nanos::MAX * Ratio::percent(200), Nanos::MAX);
        assert_eq!(Nanos::seconds(86_400) * Ratio::percent(50), Nanos::seconds(43_200));
        assert_eq!(Nanos(1) / Ratio::ZERO, Nanos::MAX);
    }

    #[test]
    fn quantities_print_in_their_largest_unit() {
        assert_eq!(Nanos::micros(13_500).to_string(), "13.5 ms");
        assert_eq!(Nanos::seconds(100).to_string(), "100 s");
        assert_eq!(Nanos::ZERO.to_string(), "0 ns");
        assert_eq!(Bytes::mib(1536).to_string(), "1.5 GiB");
    }
}
