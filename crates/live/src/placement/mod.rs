//! Which cards a tenant goes on. Like the registry, this does no I/O.

mod choice;
mod names;

pub use self::choice::{Fit, Need, Occupant, Room, choose};
pub use self::names::{ANY, Host, MOST_CARDS, ORDER_VARIABLE, VISIBLE_VARIABLE, Visible, Wish};
