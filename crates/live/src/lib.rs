//! The daemon that governs real processes.
