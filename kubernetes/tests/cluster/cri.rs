//! The fields of the container runtime interface, `runtime.v1`, without which a kubelet runs no pod.

use std::collections::BTreeMap;

use prost::Message;

pub type Labels = BTreeMap<String, String>;

pub const RUNNING: i32 = 1;
pub const EXITED: i32 = 2;

/// Any message that wraps another as its first field.
#[derive(Message)]
#[prost(skip_debug)]
pub struct One<T: Message + Default> {
    #[prost(message, optional, tag = "1")]
    pub item: Option<T>,
}

impl<T: Message + Default> One<T> {
    pub fn of(item: T) -> Self {
        Self { item: Some(item) }
    }
}

/// Any message whose first field is a list.
#[derive(Message)]
#[prost(skip_debug)]
pub struct Many<T: Message + Default> {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<T>,
}

/// Any message whose first field is an identifier, a name, a path or an address.
#[derive(Clone, Message)]
pub struct Id {
    #[prost(string, tag = "1")]
    pub id: String,
}

/// Messages whose fields each have a kind and a number. A message that is only handed back is kept as bytes.
macro_rules! messages {
    ($($name:ident { $($tag:literal $field:ident: $type:ty as ($($kind:tt)*),)* })*) => {$(
        #[derive(Clone, Message)]
        pub struct $name {
            $(#[prost($($kind)*, tag = $tag)] pub $field: $type,)*
        }
    )*};
}

messages! {
    Version {
        "1" version: String as (string),
        "2" name: String as (string),
        "3" runtime_version: String as (string),
        "4" api: String as (string),
    }
    Condition {
        "1" kind: String as (string),
        "2" holds: bool as (bool),
    }
    Image {
        "1" id: String as (string),
        "4" size: u64 as (uint64),
    }
    Filesystem {
        "1" timestamp: i64 as (int64),
        "2" mountpoint: Option<Id> as (message, optional),
    }
    State {
        "1" state: i32 as (int32),
    }
    SandboxConfig {
        "1" metadata: Vec<u8> as (bytes),
        "6" labels: Labels as (btree_map = "string, string"),
        "7" annotations: Labels as (btree_map = "string, string"),
    }
    SandboxFilter {
        "2" state: Option<State> as (message, optional),
        "3" labels: Labels as (btree_map = "string, string"),
    }
    Sandbox {
        "1" id: String as (string),
        "2" metadata: Vec<u8> as (bytes),
        "3" is_stopped: bool as (bool),
        "4" created_at: i64 as (int64),
        "5" labels: Labels as (btree_map = "string, string"),
        "6" annotations: Labels as (btree_map = "string, string"),
    }
    SandboxStatus {
        "1" id: String as (string),
        "2" metadata: Vec<u8> as (bytes),
        "3" is_stopped: bool as (bool),
        "4" created_at: i64 as (int64),
        "5" network: Option<Id> as (message, optional),
    }
    Variable {
        "1" name: String as (string),
        "2" value: String as (string),
    }
    Mount {
        "1" target: String as (string),
        "2" source: String as (string),
        "3" is_read_only: bool as (bool),
    }
    ContainerConfig {
        "1" metadata: Vec<u8> as (bytes),
        "2" image: Vec<u8> as (bytes),
        "6" environment: Vec<Variable> as (message, repeated),
        "7" mounts: Vec<Mount> as (message, repeated),
        "9" labels: Labels as (btree_map = "string, string"),
        "10" annotations: Labels as (btree_map = "string, string"),
        "17" cdi_devices: Vec<Id> as (message, repeated),
    }
    CreateContainer {
        "1" sandbox: String as (string),
        "2" config: Option<ContainerConfig> as (message, optional),
    }
    ContainerFilter {
        "2" state: Option<State> as (message, optional),
        "4" labels: Labels as (btree_map = "string, string"),
    }
    Container {
        "1" id: String as (string),
        "2" sandbox: String as (string),
        "3" metadata: Vec<u8> as (bytes),
        "4" image: Vec<u8> as (bytes),
        "6" state: i32 as (int32),
        "7" created_at: i64 as (int64),
        "8" labels: Labels as (btree_map = "string, string"),
        "9" annotations: Labels as (btree_map = "string, string"),
    }
    ContainerStatus {
        "1" id: String as (string),
        "2" metadata: Vec<u8> as (bytes),
        "3" state: i32 as (int32),
        "4" created_at: i64 as (int64),
        "5" started_at: i64 as (int64),
        "8" image: Vec<u8> as (bytes),
        "9" image_ref: String as (string),
        "12" labels: Labels as (btree_map = "string, string"),
        "13" annotations: Labels as (btree_map = "string, string"),
        "15" log_path: String as (string),
    }
}
