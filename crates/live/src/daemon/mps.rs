//! The daemon's part in MPS: it keeps the server up, and signals its clients without waiting for it.

use std::ffi::OsString;
use std::sync::mpsc::{self, Receiver, Sender};

use nix::sys::signal::Signal;

use super::threads::spawn;
use crate::driver::{nvml, sms};
use crate::error::Error;
use crate::mps::{self, Folder};
use crate::system::process::Process;
use crate::system::socket::{Lock, SocketPath};

/// A daemon without a server has this too, since it may take over the clients of an earlier one's.
pub struct Mps {
    /// The card's SMs, if there is a server and they can be counted.
    pub sms: Option<u32>,
    /// What went wrong in signalling clients.
    pub complaints: Receiver<String>,
    signals: Sender<(Process, Signal, u32)>,
    _hold: Option<Lock>,
}

impl Mps {
    /// Runs a server if there are arguments for its `keeper`.
    pub fn open(
        socket: &SocketPath,
        card: Option<&nvml::Card>,
        keeper: Option<&[OsString]>,
    ) -> Result<Self, Error> {
        let uuid = keeper.and(card).map(nvml::Card::uuid).transpose().map_err(Error::Device)?;
        let hold = keeper.map(|keeper| mps::start(socket, uuid.as_deref(), keeper)).transpose()?;
        let (folder, (signals, queue), (complain, complaints)) =
            (Folder::of(socket), mpsc::channel(), mpsc::channel());
        spawn("mps-signals", move || {
            for (process, signal, user) in queue {
                let _ =
                    mps::prepare_for_signal(&folder, process, signal, user).map_err(|why| complain.send(why));
                process.signal(signal, user);
            }
        })?;
        Ok(Self { sms: uuid.as_deref().and_then(sms::count), complaints, signals, _hold: hold })
    }

    pub fn signal(&self, process: Process, signal: Signal, user: u32) {
        let _ = self.signals.send((process, signal, user));
    }
}
