//! One program's side of a grant. A [`Meter`] learns how long launches take, bounds the work in flight, finds
//! jobs and the pauses within them, and says whether a launch may go.
//!
//! It has no driver, clock, thread or socket. Its caller passes the time in nanoseconds and a [`Device`] that has
//! events, carries [`Orders`] in and [`Report`]s out, and sleeps when told to. The preloaded gate and the
//! simulator both do that.

mod backlog;
mod costs;
mod cuts;
mod device;
mod jobs;
mod longest;
mod looks;
mod losses;
mod messages;
mod meter;
mod narrowing;
mod pace;
mod request;
mod routing;
mod sampling;
mod shortcuts;
mod startup;
mod stretches;
mod time;

pub use costs::Key;
pub use cuts::{Edge, cut};
pub use device::{Device, Event, Kind, Launch, Stream, StreamName};
pub use messages::{Job, Metering, Narrowing, Orders, Report, Work};
pub use meter::Meter;
pub use narrowing::{Blocks, LONG_LAUNCH, Route, SHARES, narrowed_sms};
pub use pace::{Pace, Step};
pub use request::Request;
pub use time::{BRIEF_PAUSE, MICROSECOND, MILLISECOND, NEVER};
