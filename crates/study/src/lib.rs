//! Runs, checks, plans, sweeps and validations of scenarios.

pub mod check;
pub mod expect;
pub mod run;
pub mod validate;
pub mod selftest;
