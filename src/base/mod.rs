//! Text and file helpers that know nothing of stories, agents or git.

pub mod diagnostic;
pub mod diff;
pub mod encoding;
pub mod files;
mod id;
pub mod mark;
pub mod markdown;
pub mod note;
pub mod relocation;
pub mod secrets;
pub mod shell;
pub mod text;
pub mod yaml;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use id::id_type;

/// Locks a mutex even if a worker panicked with it, so that the run can still end in order.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
