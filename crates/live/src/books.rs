//! What a daemon must not forget of a card if it is killed. Each change is stored before anything is done about it.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Read, Write};

use cotenant_core::{Bytes, Nanos};
use serde::{Deserialize, Serialize};

use crate::ask::Eviction;
use crate::error::{Doing, Error};
use crate::placement::MOST_CARDS;
use crate::sm_limit::SmLimit;
use crate::system::process::{self, Process};
use crate::system::process_tree::Tree;
use crate::system::socket::{Lock, SocketPath, open_own};
use crate::timing::Timing;

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Books {
    version: u32,
    /// See [`process::world`].
    world: String,
    /// The card's index, if there is one.
    pub gpu: Option<u32>,
    pub budget: Bytes,
    pub tenants: Vec<Record>,
}

/// A tenant that has been admitted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    pub tree: Tree,
    /// The first process of the tenant under `exec` inside which it was started.
    #[serde(default)]
    pub parent: Option<Process>,
    pub supervised: bool,
    pub priority: i32,
    pub eviction: Eviction,
    pub may_evict: bool,
    pub min_residency: Nanos,
    pub requested: Bytes,
    /// Whether `requested` is set aside for it: from before it loads until after it is seen free.
    pub reserved: bool,
    /// What it was last seen to hold.
    pub observed: Bytes,
    /// Present from before it is suspended until after it is resumed.
    pub frozen: Option<Frozen>,
    /// Present if its launches pass gates.
    #[serde(default)]
    pub timing: Option<Timing>,
    /// Whether it is a client of the daemon's MPS server.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub mps: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sms: Option<SmLimit>,
    #[serde(default, skip_serializing_if = "Demand::is_default")]
    pub demand: Demand,
    /// Whether it is in another card's books too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_on_several: bool,
    /// Whether it came to this card by using it, and not by asking.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_guest: bool,
    /// Whether the operator has evicted it while it had work.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_waking: bool,
}

/// How a tenant's memory follows its demand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Demand {
    /// The reservation that it asked for. Without one, `requested` follows its allocations.
    pub cap: Option<Bytes>,
    pub yield_after: Option<Nanos>,
    pub max_wait: Option<Nanos>,
    /// Whether nobody chose its `min_residency`, which then holds only while its work cannot be seen.
    pub has_usual_residency: bool,
    /// Whether gates have counted its memory.
    pub is_counted: bool,
    /// From before a swap begins until it has its reservation back.
    pub is_swapped: bool,
}

impl Demand {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// What it takes to resume a tenant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frozen {
    /// Processes that somebody else had stopped, and that are not the daemon's to continue.
    pub stopped_before: Vec<Process>,
    /// What the tenant held.
    pub bytes: Bytes,
}

impl Record {
    pub fn charge(&self) -> Bytes {
        if self.reserved { self.requested.max(self.observed) } else { self.observed }
    }

    /// A suspended tenant must get back all that it held, even if it had asked for less, but a request past
    /// the budget would never be met. Says whether the request has changed.
    pub fn fit_for_return(&mut self, budget: Bytes) -> bool {
        let held = self.frozen.as_ref().map_or(Bytes::ZERO, |frozen| frozen.bytes);
        let needed = self.requested.max(held).min(budget);
        std::mem::replace(&mut self.requested, needed) != needed
    }

    /// The most to charge an evicted tenant on a guess. The governor brings back one that seems to hold all that it
    /// needs, whether or not there is room.
    pub fn short_of_all(&self) -> Bytes {
        self.requested - Bytes(1)
    }

    /// Whether its gates can move memory.
    pub fn swaps(&self) -> bool {
        self.eviction == Eviction::Swap && self.demand.is_counted
    }

    /// Its processes, but for a supervisor.
    pub fn workers(&self) -> impl Iterator<Item = Process> {
        self.tree.members.iter().copied().filter(|&member| !self.supervised || member != self.tree.root)
    }
}

impl Books {
    pub fn new(gpu: Option<u32>, budget: Bytes, tenants: Vec<Record>) -> Self {
        Self { version: VERSION, world: process::world(), gpu, budget, tenants }
    }

    /// Nothing if there are none, or they are from before a reboot.
    pub fn read(socket: &SocketPath) -> Result<Option<Self>, Error> {
        let path = socket.beside(".books");
        let mut text = Vec::new();
        match open_own(&path, OpenOptions::new().read(true)) {
            Err(Error::System { source, .. }) if source.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?.read_to_end(&mut text).doing(format_args!("read {}", path.display()))?,
        };
        // They are not synced to disk, so a power cut can leave them empty; it also ends every tenant.
        if text.iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        let unreadable = |why: String| {
            Error::Invalid(format!("{}: {why}; remove the file to start with empty books", path.display()))
        };
        let books: Self = serde_json::from_slice(&text).map_err(|error| unreadable(error.to_string()))?;
        if books.version > VERSION {
            return Err(unreadable(format!("version {} is from a later release", books.version)));
        }
        Ok(Some(books).filter(|books| books.world == process::world()))
    }

    /// Those of every card, each with where it was found.
    pub fn read_all(socket: &SocketPath) -> Result<Vec<(SocketPath, Self)>, Error> {
        let read =
            |place: SocketPath| Self::read(&place).map(|found| found.map(|it| (place, it))).transpose();
        (0..MOST_CARDS).map(|index| socket.of_card(Some(index))).filter_map(read).collect()
    }

    /// Replaces the stored books in one step.
    pub fn write(&self, socket: &SocketPath, _: &Lock) -> Result<(), Error> {
        let (path, draft) = (socket.beside(".books"), socket.beside(".books.new"));
        let text = serde_json::to_vec(self).expect("the books have only string keys");
        let mut file = open_own(&draft, OpenOptions::new().write(true).create(true))?;
        let written =
            file.set_len(0).and_then(|()| file.write_all(&text)).and_then(|()| fs::rename(&draft, &path));
        written.doing(format_args!("write {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn stored(books: &Books) -> (tempfile::TempDir, SocketPath) {
        let folder = tempfile::tempdir().unwrap();
        let socket = SocketPath::new(Some(&folder.path().join("s"))).unwrap();
        books.write(&socket, &socket.try_lock().unwrap().unwrap()).unwrap();
        (folder, socket)
    }

    #[test]
    fn the_first_version_stays_readable() {
        let text = r#"{"version":1,"world":"w","gpu":0,"budget":8,"tenants":[{"name":"a","tree":{"root":{"pid":2,
            "started":3},"user":0,"mark":"m","members":[{"pid":2,"started":3}]},"supervised":true,"priority":1,
            "eviction":"suspend","may_evict":true,"min_residency":0,"requested":4,"reserved":false,"observed":1,
            "frozen":{"stopped_before":[{"pid":5,"started":6}],"bytes":4}}]}"#;
        assert_eq!(serde_json::from_str::<Books>(text).unwrap().tenants[0].charge(), Bytes(1));
    }

    #[test]
    fn books_that_the_first_release_wrote_lose_nothing() {
        let text = include_str!("../fixtures/v1.books.json");
        let written = serde_json::to_string(&serde_json::from_str::<Books>(text).unwrap()).unwrap();
        assert_eq!(written.replace(r#""parent":null,"#, ""), text);
    }

    #[test]
    fn books_from_before_a_reboot_are_void() {
        let books = Books::new(None, Bytes(1), Vec::new());
        assert_eq!(Books::read(&stored(&books).1).unwrap(), Some(books.clone()));
        assert_eq!(Books::read(&stored(&Books { world: "another".into(), ..books }).1).unwrap(), None);
    }

    #[test]
    fn books_that_others_could_have_written_are_refused() {
        let (_folder, socket) = stored(&Books::new(None, Bytes(1), Vec::new()));
        fs::set_permissions(socket.beside(".books"), fs::Permissions::from_mode(0o666)).unwrap();
        assert!(Books::read(&socket).unwrap_err().to_string().contains("another user can write"));
    }
}
