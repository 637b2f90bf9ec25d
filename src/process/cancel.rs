//! The request that one job's children stop, while the rest of the run goes on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::halt;

/// A switch that all its clones share. A [halt](halt) of the whole process counts as a request too.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    pub fn request(&self) {
        self.0.store(true, SeqCst);
    }

    pub fn is_requested(&self) -> bool {
        self.0.load(SeqCst) || halt::requested().is_some()
    }
}
