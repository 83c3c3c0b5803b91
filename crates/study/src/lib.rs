//! Runs, checks, plans, sweeps and validations of scenarios.

pub mod run;
