//! Running the user's git hooks as git would, but confined, since they may run an agent's code.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};

use super::command::{self, Git};
use super::not_committed::{NotCommitted, converse};
use super::{Allowance, Checkout, Project, confinement};
use crate::base::files;
use crate::process::Child;

pub const PRE_COMMIT: &str = "pre-commit";
pub const PREPARE_MESSAGE: &str = "prepare-commit-msg";
pub const CHECK_MESSAGE: &str = "commit-msg";
pub const POST_COMMIT: &str = "post-commit";
pub const POST_CHECKOUT: &str = "post-checkout";
pub const PRE_PUSH: &str = "pre-push";

/// One call of a hook.
#[derive(Default)]
pub struct Hook {
    pub name: &'static str,
    /// The commit message. The hook gets it in a file, whose path is its first argument.
    pub message: Option<String>,
    pub args: Vec<String>,
    pub input: Option<String>,
    /// The index of the commit that is being made. A copy has its own.
    pub index: Option<PathBuf>,
}

/// A callback that gets a failed hook and its output. It says whether the hook is now less confined, and so worth
/// another try.
pub type Retry<'a> = &'a mut dyn FnMut(&Hook, &str) -> Result<bool>;

impl Hook {
    /// The name under which the sandbox and the user know the hook.
    pub fn title(&self) -> String {
        format!("{} hook", self.name)
    }
}

/// Looks again for the folder of hooks, which an install may have moved, as husky's does.
pub fn refresh_folder(project: &mut Project) -> Result<()> {
    let asked = project.git.command(["rev-parse", "--path-format=absolute", "--git-path", "hooks"]);
    project.hooks = files::resolved(command::to_os(&asked.with_hooks().run()?).as_ref());
    Ok(())
}

pub(super) fn exists(project: &Project, name: &str) -> bool {
    let is_configured = |(key, value): &(String, String)| key.starts_with("hook.") && value == name;
    files::is_executable(&project.hooks.join(name))
        || project.config().is_ok_and(|config| config.all().iter().any(is_configured))
}

/// Runs a hook if the project has it. Gives why it has refused, if it has.
pub(super) fn run(
    project: &Project,
    hook: &Hook,
    deadline: Instant,
    retry: Retry,
) -> Result<Option<NotCommitted>> {
    let refusal = |ending, output| match hook.name {
        PRE_COMMIT => NotCommitted::ContentRefused(format!("{ending}\n{output}")),
        _ => NotCommitted::Failed(output),
    };
    while exists(project, hook.name) {
        match converse(command_for(project, hook, Allowance::Usual)?, deadline, refusal)? {
            Err(NotCommitted::ContentRefused(said) | NotCommitted::Failed(said)) if retry(hook, &said)? => {}
            outcome => return Ok(outcome.err()),
        }
    }
    Ok(None)
}

pub fn has_commit_hooks(project: &Project) -> bool {
    [PRE_COMMIT, PREPARE_MESSAGE, CHECK_MESSAGE, POST_COMMIT].iter().any(|name| exists(project, name))
}

/// The git directory that commands see in the project's working tree.
fn visible_git_dir(project: &Project) -> PathBuf {
    project.copys_place.as_ref().map_or_else(|| project.git_dir.clone(), |place| place.join("git"))
}

pub(super) fn message_file(project: &Project) -> PathBuf {
    visible_git_dir(project).join("COMMIT_EDITMSG")
}

pub fn command_for(project: &Project, hook: &Hook, allowance: Allowance) -> Result<Child> {
    let is_copy = project.relocation.is_some();
    let input = project.scratch().join("hook-input");
    if let Some(text) = &hook.input {
        files::store(&input, text.as_bytes())?;
    }
    // Only git knows of the hooks that its settings define, and only from 2.40 can it give them input.
    let mut child = match (!is_copy && command::is_at_least(2, 40), &hook.input) {
        (true, text) => {
            let to_stdin = text.iter().flat_map(|_| ["--to-stdin".as_ref(), input.as_os_str()]);
            // Git would pass a `--git-dir` on to the hook, and a test's own `git commit` would go to this
            // repository.
            let run = Git::at(&project.root).command(["hook", "run", "--ignore-missing"]).with_hooks();
            let run = run.env("PWD", project.alias.as_ref().unwrap_or(&project.root)).child()?;
            run.args(to_stdin).args([hook.name, "--"])
        }
        (false, Some(_)) => script(project.hooks.join(hook.name), &project.root).stdin(&input),
        (false, None) => script(project.hooks.join(hook.name), &project.root),
    };
    if let Some(message) = &hook.message {
        std::fs::write(message_file(project), message).context("cannot write the commit message")?;
        child = child.args([message_file(project)]);
    }
    if let Some(index) = hook.index.as_ref().filter(|_| !is_copy) {
        child = with_author(project, child.env("GIT_INDEX_FILE", index).env("GIT_EDITOR", ":"))?;
    }
    confinement::apply(project, child.args(&hook.args), &hook.title(), allowance)
}

fn with_author(project: &Project, hook: Child) -> Result<Child> {
    let author = project.git.command(["var", "GIT_AUTHOR_IDENT"]).run()?;
    let Some((name, (email, time))) =
        author.split_once(" <").and_then(|(a, b)| Some((a, b.split_once("> ")?)))
    else {
        return Ok(hook);
    };
    Ok(hook
        .env("GIT_AUTHOR_NAME", name)
        .env("GIT_AUTHOR_EMAIL", email)
        .env("GIT_AUTHOR_DATE", format!("@{time}")))
}

/// The `pre-commit` hook, set to run in a copy as if its last snapshot were about to be committed.
pub fn pre_commit_in_copy(checkout: &Checkout) -> Result<Child> {
    let index = visible_git_dir(&checkout.project).join("commit-index");
    files::copy(&checkout.index, &index)?;
    let hook =
        command_for(&checkout.project, &Hook { name: PRE_COMMIT, ..Hook::default() }, Allowance::Usual)?;
    Ok(hook.env("GIT_INDEX_FILE", index))
}

/// Runs a hook's file through a shell, because the file need not name an interpreter.
fn script(program: PathBuf, dir: &Path) -> Child {
    Child::shell(r#""$0" "$@""#).args([program]).dir(dir)
}
