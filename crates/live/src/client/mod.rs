//! The daemon's clients: `status`, the supervisor of `exec`, and programs that take leases.

mod job;
mod link;
mod rescue;
mod seat;
mod tenant;

use std::path::Path;

pub use self::job::{Job, job};
pub(crate) use self::link::{Link, wait_for_any};
pub(crate) use self::rescue::Standing;
pub(crate) use self::seat::{Patience, Seat};
pub use self::tenant::{Claim, Lease, Tenant};
use crate::system::socket::Place;
use crate::wire::{Reply, Request, VERSION};
use crate::{Error, Status};

/// Names the tenant in the processes that `exec` starts.
pub(crate) const TENANT_VARIABLE: &str = "COTENANT_TENANT";

/// Asks the daemon at `socket`, or at the default, for its books.
pub fn status(socket: Option<&Path>) -> Result<Status, Error> {
    status_at(&Place::new(socket)?)
}

pub(crate) fn status_at(place: &Place) -> Result<Status, Error> {
    let mut link = Link::open(place, &Request::Status { version: VERSION })?;
    loop {
        if let Reply::Status(status) = link.answer()? {
            return Ok(*status);
        }
    }
}
