//! The host of the registry: sockets, threads, signals and the clock. It decides nothing.

mod connections;
mod gates;
mod metrics;
mod mps;
mod sampler;
mod server;
mod settings;
mod storage;
mod threads;

pub use self::server::Daemon;
pub use self::settings::Settings;
