//! The host of the registries: sockets, threads, signals and the clock. It decides nothing.

mod card;
mod cards;
mod connections;
mod gates;
mod inventory;
mod metrics;
mod mps;
mod route;
mod router;
mod sampler;
mod server;
mod settings;
mod storage;
mod threads;
mod waiters;

pub use self::card::GovernedCard;
pub use self::server::Daemon;
pub use self::settings::{EVERY_CARD, Settings};
