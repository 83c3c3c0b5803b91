//! A Kubernetes driver for dynamic resource allocation (DRA) that shares a node's GPUs through cotenant.
//!
//! [`slice`](mod@slice) says what a node offers and [`claim`] what a claim gets; neither does I/O. [`host`] runs the
//! `cotenant` command, [`publisher`] speaks to the API server and [`plugin`] to the kubelet.
//!
//! The driver keeps no state. Allocations are in the API server, prepared claims are CDI specs on the node, and
//! tenants are in the daemon's books, so it can be killed at any moment.

pub mod claim;
pub mod grpc;
pub mod host;
pub mod plugin;
pub mod protocol;
pub mod publisher;
pub mod quantity;
pub mod slice;

/// The driver's name in resource slices, device classes and claims.
pub const DRIVER: &str = "gpu.cotenant.dev";

/// An error's text with its deepest cause, which is where an HTTP client says what went wrong.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let (text, deepest) = (error.to_string(), std::iter::successors(error.source(), |it| it.source()).last());
    match deepest.map(ToString::to_string) {
        Some(cause) if !text.contains(&cause) => format!("{text}: {cause}"),
        _ => text,
    }
}
