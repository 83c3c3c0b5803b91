//! One GPU's side of time sharing. A [`Card`] stands between the meters of its programs and the scheduler: reports
//! and the time go in, and events for the scheduler and orders for the meters come out.
//!
//! It has no socket, clock or process, and decides nothing about who runs. The daemon and the simulator both run it.

mod alerts;
mod beside;
mod card;
mod copies;
mod figures;
mod gaps;
mod grants;
mod lateness;
mod narrowing;
mod reading;
mod space;
mod suspension;
mod tenant;
mod typical;

pub use alerts::Alert;
pub use card::{Card, Presence};
pub use figures::Figures;
pub use gaps::Gap;
pub use space::Access;
pub use tenant::{Arrivals, Mode, Tenant};
