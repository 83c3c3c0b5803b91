//! Containers as tenants. Those in `podman` need Podman, which `bash .ci/containers` installs.

mod engine;
mod podman;
mod spec;
