//! Asking the daemon for its books.

use std::path::Path;

use super::connection::Connection;
use crate::error::Error;
use crate::status::Status;
use crate::system::socket::SocketPath;
use crate::wire::{Reply, Request, VERSION};

/// Asks the daemon at `socket`, or at the default, for its books.
pub fn status(socket: Option<&Path>) -> Result<Status, Error> {
    let mut connection = Connection::open(&SocketPath::new(socket)?, &Request::Status { version: VERSION })?;
    loop {
        if let Reply::Status(status) = connection.answer()? {
            return Ok(*status);
        }
    }
}
