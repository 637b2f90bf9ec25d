//! Pushing a branch. Only `pr` does, and never by force.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::Project;
use crate::base::text;
use crate::process::{Ending, Transcript};

impl Project {
    /// The remote that `git push` would choose for the branch.
    pub fn push_remote(&self, branch: &str) -> Result<String> {
        let config = self.config()?;
        let keys = [
            format!("branch.{branch}.pushremote"),
            "remote.pushdefault".into(),
            format!("branch.{branch}.remote"),
        ];
        let set = keys
            .iter()
            .filter_map(|key| config.iter().rfind(|(known, _)| known == key))
            .map(|(_, name)| &**name);
        let remotes = self.git.command(["remote"]).run()?;
        let only = Some(&*remotes).filter(|_| remotes.lines().count() == 1);
        let chosen =
            set.chain(["origin"]).chain(only).find(|name| remotes.lines().any(|known| known == *name));
        chosen
            .map(str::to_owned)
            .context("there is no remote to push to; add one with `git remote add origin URL`")
    }

    pub fn push_url(&self, remote: &str) -> Result<String> {
        self.git.command(["remote", "get-url", "--push", "--", remote]).run()
    }

    pub fn is_default_branch(&self, remote: &str, branch: &str) -> bool {
        let head = self.git.command(["symbolic-ref", "-q", &format!("refs/remotes/{remote}/HEAD")]).run();
        head.is_ok_and(|head| head == format!("refs/remotes/{remote}/{branch}"))
    }

    /// Both ends are named, so no setting can force the push or send it to another branch.
    pub fn push(&self, remote: &str, branch: &str, timeout: Duration) -> Result<()> {
        let refspec = format!("refs/heads/{branch}:refs/heads/{branch}");
        let push =
            self.git.command(["push", "--quiet", "--set-upstream", "--", remote, &refspec]).with_hooks();
        let mut transcript = Transcript::default();
        let (ending, _) = push.child()?.timeout(timeout).converse(&mut transcript)?;
        if ending != Ending::Exited(0) {
            let said = text::safe_tail(transcript.finish().trim(), 1500);
            bail!("git would not push {branch} to {remote}, and ralph-flow never forces a push:\n{said}");
        }
        Ok(())
    }
}
