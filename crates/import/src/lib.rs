//! Profiler traces and request logs to workloads and arrivals.
