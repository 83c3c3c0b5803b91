//! Reserving memory with the daemon (`cotenant serve`), and holding leases so as not to be evicted mid-request.
//!
//! ```no_run
//! use cotenant::live::Claim;
//!
//! let mut tenant = Claim::new("llm").vram_bytes(9 << 30).priority(5).join()?;
//! for request in ["first", "second"] {
//!     // Waits while the tenant is evicted. Eviction waits until the lease is dropped.
//!     let _lease = tenant.lease()?;
//!     println!("answering the {request} request on the card");
//! }
//! # Ok::<(), cotenant::live::Error>(())
//! ```
//!
//! A program under `cotenant exec --period 33ms` can also say exactly where its jobs begin and end:
//!
//! ```
//! for frame in 0..3 {
//!     let _job = cotenant::live::job();
//!     println!("launching the kernels of frame {frame}");
//! }
//! ```

pub use cotenant_live::{Claim, Error, Job, Lease, Tenant, job};
