//! The driver and its manifests in a real control plane, with the real `cotenant` on the stand-in for NVIDIA's driver.
//! `.ci/kubernetes` runs these.

mod api;
mod claims;
mod cri;
mod host;
mod node;
mod publishing;
mod runtime;
mod support;
