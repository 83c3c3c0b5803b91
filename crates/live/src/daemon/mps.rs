//! The daemon's part in MPS: it keeps the server up, and signals its clients without waiting for it.

use std::ffi::OsString;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use nix::sys::signal::Signal;

use super::threads::spawn;
use crate::driver::{devices, nvml};
use crate::error::Error;
use crate::mps::{self, Folder};
use crate::system::process::Process;
use crate::system::socket::{Lock, SocketPath};

/// A signal for a process, on behalf of a user.
type Signalling = (Process, Signal, u32);

/// A daemon without a server has this too, since it may take over the clients of an earlier one's.
pub struct Mps {
    /// The card's SMs, if there is a server and they can be counted.
    pub sms: Option<u32>,
    /// What went wrong in signalling clients.
    pub complaints: Receiver<String>,
    signals: Option<(Sender<Signalling>, JoinHandle<()>)>,
    _hold: Option<Lock>,
}

impl Mps {
    /// Runs a server if there are arguments for its `keeper`.
    pub fn open(
        socket: &SocketPath,
        card: Option<&nvml::Card>,
        keeper: Option<&[OsString]>,
    ) -> Result<Self, Error> {
        let socket = &socket.of_card(card.map(|card| card.index));
        let uuid = keeper.and(card).map(nvml::Card::uuid).transpose().map_err(Error::Device)?;
        let hold = keeper.map(|keeper| mps::start(socket, uuid.as_deref(), keeper)).transpose()?;
        let (folder, (signals, queue), (complain, complaints)) =
            (Folder::of(socket), mpsc::channel(), mpsc::channel());
        let signaller = spawn("mps-signals", move || {
            for (process, signal, user) in queue {
                let send = || _ = Process::signal(process, signal, user);
                let _ = mps::signal_with_care(&folder, process, signal, user, send)
                    .map_err(|it| complain.send(it));
            }
        })?;
        let sms = uuid.as_deref().and_then(devices::sms);
        Ok(Self { sms, complaints, signals: Some((signals, signaller)), _hold: hold })
    }

    pub fn signal(&self, process: Process, signal: Signal, user: u32) {
        self.signals.iter().for_each(|(queue, _)| _ = queue.send((process, signal, user)));
    }
}

impl Drop for Mps {
    /// A client that is being ended must not be left stopped.
    fn drop(&mut self) {
        if let Some((queue, signaller)) = self.signals.take() {
            drop(queue);
            let _ = signaller.join();
        }
    }
}
