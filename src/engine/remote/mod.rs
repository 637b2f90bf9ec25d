//! Running a story's jobs on other machines. The `temporal` feature brings this in.
//!
//! Temporal carries only a job's name, and sees that some worker finishes it. The job, the code, the result and the
//! logs travel through a git remote.

#[cfg(not(feature = "temporal"))]
mod absent;
#[cfg(feature = "temporal")]
mod access;
#[cfg(feature = "temporal")]
mod coordinator;
#[cfg(feature = "temporal")]
mod pending;
#[cfg(feature = "temporal")]
mod protocol;
#[cfg(feature = "temporal")]
mod temporal;
#[cfg(feature = "temporal")]
mod unsent;
#[cfg(feature = "temporal")]
mod worker;

#[cfg(not(feature = "temporal"))]
pub use absent::*;
#[cfg(feature = "temporal")]
pub use {access::without_credentials, coordinator::*, worker::serve};
