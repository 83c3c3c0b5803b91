//! The catalogue of cards: their datasheets, the names that find them, and profiles for those that nobody measured.

mod datasheets;
mod figures;
mod lookup;
mod names;
mod scaling;

pub use datasheets::Datasheet;
pub use figures::FigureError;
pub use lookup::{CardError, Present, datasheet, same_card};
pub use scaling::even_gpcs;
