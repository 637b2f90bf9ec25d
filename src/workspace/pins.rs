//! Refs that keep what no commit holds safe from `git gc`.

use anyhow::Result;

use super::{Project, TreeId};
use crate::base::{files, text};

impl Project {
    /// Keeps a tree under `name`, or with `None`, lets it go.
    pub fn pin(&self, name: &str, tree: Option<&TreeId>) -> Result<()> {
        self.set_pin(name, tree.map(|tree| &**tree))
    }

    /// Keeps an object until [`Self::tidy`].
    pub fn pin_until_tidied(&self, name: &str, object: &str) -> Result<()> {
        files::store(&self.scratch().join("pins").join(name), b"")?;
        self.set_pin(name, Some(object))
    }

    pub(super) fn tidy_pins(&self) -> Result<()> {
        for marker in files::entries(&self.scratch().join("pins")) {
            self.set_pin(&marker.file_name().unwrap_or_default().to_string_lossy(), None)?;
            files::remove(&marker)?;
        }
        Ok(())
    }

    fn set_pin(&self, name: &str, object: Option<&str>) -> Result<()> {
        let digest = text::digest(format!("{}:{name}", self.name_in_repository()));
        let reference = format!("refs/ralph-flow/snapshots/{digest}");
        let args =
            object.map_or(["update-ref", "-d", &reference], |object| ["update-ref", &reference, object]);
        self.git.command(args).run().map(drop)
    }
}
