//! Device profiles.

/// What the simulator knows of a card.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    /// The card's name.
    pub name: String,
}
