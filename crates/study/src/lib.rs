//! Runs, checks, plans, sweeps and validations of scenarios.
