//! Pages: the document, and the sections that show runs in it.

mod comparison;
mod document;
mod html;
mod run;

pub use document::{Page, Point};
pub use html::Emphasis;
