//! What stands in for the driver's calls about memory.

mod allocations;
mod contexts;
mod sharing;
mod transfers;
mod uses;

use crate::family::Family;

pub static FAMILIES: [&[&Family]; 5] =
    [allocations::FAMILIES, contexts::FAMILIES, sharing::FAMILIES, transfers::FAMILIES, uses::FAMILIES];
