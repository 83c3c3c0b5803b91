//! Containers as tenants.

mod spec;
