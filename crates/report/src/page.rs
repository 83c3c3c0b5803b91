//! Pages: the document, and the sections that show runs in it.

mod bars;
mod comparison;
mod document;
mod html;
mod run;

pub use bars::Bar;
pub use document::{Page, Point};
pub use html::Emphasis;
