//! Runs, checks, plans, sweeps and validations of scenarios.

pub mod expect;
pub mod run;
