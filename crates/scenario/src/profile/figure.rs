//! A figure of a profile, with where it comes from.

use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

/// A value marked with its [`Source`]. It dereferences to the value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Figure<T> {
    /// Read from this card, or timed on it.
    Measured(T),
    /// Chosen so that the model matches a result from this card.
    Fitted(T),
    /// Reported by someone else who had this card.
    Published(T),
    /// From the maker's specifications.
    Datasheet(T),
    /// Carried over from another card, or estimated.
    Assumed(T),
}

/// Where a [`Figure`] comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "these are the variants of `Figure`")]
pub enum Source {
    Measured,
    Fitted,
    Published,
    Datasheet,
    Assumed,
}

impl<T> Figure<T> {
    /// Where it comes from.
    pub fn source(&self) -> Source {
        match self {
            Self::Measured(_) => Source::Measured,
            Self::Fitted(_) => Source::Fitted,
            Self::Published(_) => Source::Published,
            Self::Datasheet(_) => Source::Datasheet,
            Self::Assumed(_) => Source::Assumed,
        }
    }

    /// The same value, for use on another card.
    pub fn assumed(&self) -> Self
    where
        T: Clone,
    {
        Self::Assumed(T::clone(self))
    }
}

impl<T> Deref for Figure<T> {
    type Target = T;

    fn deref(&self) -> &T {
        use Figure::{Assumed, Datasheet, Fitted, Measured, Published};
        let (Measured(value) | Fitted(value) | Published(value) | Datasheet(value) | Assumed(value)) = self;
        value
    }
}

impl<T> DerefMut for Figure<T> {
    fn deref_mut(&mut self) -> &mut T {
        use Figure::{Assumed, Datasheet, Fitted, Measured, Published};
        let (Measured(value) | Fitted(value) | Published(value) | Datasheet(value) | Assumed(value)) = self;
        value
    }
}
