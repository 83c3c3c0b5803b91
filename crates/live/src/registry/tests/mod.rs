//! The rules, with the real scheduler and a made-up host and clock.

mod cases;
mod random;
mod world;
