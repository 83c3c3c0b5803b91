//! A deterministic discrete-event simulator of one GPU.
