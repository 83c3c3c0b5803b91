//! Results, invariants, comparisons and charts from the event log.
