//! The user's tree while they may be working in it: beside copies, in a conversation, or during a plan.

use anyhow::Result;

use super::{Base, Ledger, OwnChanges, Owner, Reserved, Tree, Writes, Written};
use crate::git::{Checkout, Project};

pub struct InUse(Ledger);

impl InUse {
    pub fn open(project: &Project, reserved: Reserved, own: &OwnChanges) -> Result<Self> {
        Ledger::new(Checkout::open(project.clone())?, reserved, own).map(Self)
    }
}

impl Tree for InUse {
    fn ledger(&self) -> &Ledger {
        &self.0
    }

    fn ledger_mut(&mut self) -> &mut Ledger {
        &mut self.0
    }

    fn begin(&mut self, base: Base) -> Result<()> {
        self.0.measure_from(base)?;
        self.0.own.rewritten.clear();
        self.0.checkout.keep_exact(self.0.checkout.unchanged_among(self.0.users.values()))
    }

    fn around(
        &mut self,
        writes: Writes,
        _: &mut dyn Owner,
        child: &mut dyn FnMut(&Project),
    ) -> Result<Written> {
        let ledger = &mut self.0;
        let before = ledger.checkout.current_snapshot()?.tree;
        child(ledger.project());
        ledger.project().ensure_present()?;
        ledger.rescan()?;
        let mut written = Written::default();
        let sorted = ledger.sort_out(writes, &before, &mut written)?;
        ledger.shelve_unwanted(writes, &before, &sorted.unwanted, &mut written)?;
        ledger.shelve_lost_work(&sorted.over_users, &mut written)?;
        ledger.keep_byproducts(&[sorted.byproducts, sorted.over_users].concat(), &mut written)?;
        Ok(written)
    }
}
