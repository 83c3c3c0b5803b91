//! What stands in for the driver's calls about memory.

mod allocations;
mod contexts;
mod sharing;
mod uses;

use crate::family::Family;

pub static FAMILIES: [&[&Family]; 4] =
    [allocations::FAMILIES, contexts::FAMILIES, sharing::FAMILIES, uses::FAMILIES];
