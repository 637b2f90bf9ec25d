//! Git's own tidying, which is turned off for all our other commands.

use super::{Project, git};
use crate::process::{Transcript, halt};

impl Project {
    /// Does what git does after a commit of the user's, under the user's settings. Nothing depends on it, so
    /// a failure is ignored, and a halt ends it.
    pub fn keep_house(&self) {
        if !self.in_git || halt::requested().is_some() || self.switch_of("maintenance.auto") == Some(false) {
            return;
        }
        let command = self.git.command(["maintenance", "run", "--auto", "--quiet"]);
        if let Ok(child) = command.with_housekeeping().with_hooks().child() {
            let _ = child.timeout(git::time_limit()).transcribe(&mut Transcript::default());
        }
    }
}
