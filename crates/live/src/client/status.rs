//! An operator's requests: for the daemon's books, and about one tenant.

use std::path::Path;

use super::connection::Connection;
use crate::error::Error;
use crate::status::Status;
use crate::system::socket::SocketPath;
use crate::wire::{Action, Reply, Request, VERSION};

/// Asks the daemon at `socket`, or at the default, for its books.
pub fn status(socket: Option<&Path>) -> Result<Status, Error> {
    let mut connection = Connection::open(&SocketPath::new(socket)?, &Request::Status { version: VERSION })?;
    loop {
        if let Reply::Status(status) = connection.answer()? {
            return Ok(*status);
        }
    }
}

/// Gives the daemon an order about the tenant `name`, and returns its answer.
pub fn steer(socket: Option<&Path>, name: &str, action: Action) -> Result<String, Error> {
    let request = Request::Steer { version: VERSION, name: name.into(), action };
    let mut connection = Connection::open(&SocketPath::new(socket)?, &request)?;
    loop {
        match connection.answer()? {
            Reply::Notice { text } => return Ok(text),
            Reply::Refused { reason } => return Err(Error::Refused(reason)),
            _ => {}
        }
    }
}
