//! The user's tree while another process has a run in it. Any change may be that run's, so none is touched.

use std::path::Path;

use anyhow::Result;

use super::{Base, Ledger, Owner, Tree, Writes, Written};
use crate::git::{Checkout, Project};

pub struct Unwatched(Ledger);

impl Unwatched {
    /// Opens the tree with its index in `scratch`, since the other run uses the one in the project's scratch folder.
    pub fn open(project: &Project, scratch: &Path) -> Result<Self> {
        let checkout = Checkout::open(project.clone().with_scratch(scratch.to_owned()))?;
        Ledger::new(checkout, Default::default(), &Default::default()).map(Self)
    }
}

impl Tree for Unwatched {
    fn ledger(&self) -> &Ledger {
        &self.0
    }

    fn ledger_mut(&mut self) -> &mut Ledger {
        &mut self.0
    }

    fn begin(&mut self, base: Base) -> Result<()> {
        self.0.measure_from(base)
    }

    fn around(&mut self, _: Writes, _: &mut dyn Owner, child: &mut dyn FnMut(&Project)) -> Result<Written> {
        child(self.0.project());
        Ok(Written::default())
    }
}
