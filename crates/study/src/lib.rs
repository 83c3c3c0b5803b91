//! Runs, checks, plans, sweeps and validations of scenarios.

pub mod check;
pub mod expect;
pub mod guess;
pub mod margin;
pub mod pack;
pub mod plan;
pub mod run;
pub mod selftest;
pub mod sweep;
pub mod validate;
