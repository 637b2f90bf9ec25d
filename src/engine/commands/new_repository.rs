//! Giving a folder its repository, with a first commit of what is there.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::base::{files, text};
use crate::engine::RunLock;
use crate::git::{self, Commit, Committer, Delta, NotCommitted, Project};
use crate::journal::Journal;
use crate::toolchain::{file_name, matches};
use crate::tree::land::{self, Delivery, Landed};
use crate::tree::{InUse, Nobody, Tree};
use crate::verify::test_files;

/// Files and folders that people keep out of repositories, because they hold secrets, data or installed packages.
const PRIVATE: &str = ".env .env.* *.env .envrc .dev.vars .netrc .pgpass .pypirc .npmrc .ssh .aws .gnupg .kube .docker *.pem \
    *.key *.p12 *.pfx *.jks *.keystore id_rsa* id_ecdsa* id_ed25519* *.tfstate *.tfvars .terraform *.db *.db-wal *.db-shm \
    *.sqlite *.sqlite3 *-journal *.log .venv venv .ds_store";
/// A file that is neither source code nor one of `NEVER_PRIVATE` is also private if its path has one of these words.
const PRIVATE_WORDS: [&str; 6] =
    ["secret", "credential", "serviceaccount", "service-account", "service_account", "password"];
const NEVER_PRIVATE: &str = "*.example *.sample *.template *.md *.html *.css *.svg *.png";

/// Makes the repository and its first commit. Returns a sentence for each thing that the user should know.
pub fn make(folder: &Project, timeout: Duration) -> Result<Vec<String>> {
    let project = git::init::with_users_settings(folder)?;
    let RunLock { lock: _lock, mut remarks, .. } = RunLock::take(&project)?;
    clear_away_own_files(folder, &project)?;
    let mut tree = InUse::open(&project, Default::default(), &Default::default())?;
    let (ledger, parent) = (tree.ledger(), project.head()?);
    let mut deltas =
        ledger.checkout().objects.diff(&ledger.checkout().head_tree()?, &ledger.snapshot().tree)?;
    let private: BTreeSet<String> = deltas.iter().filter_map(|delta| private_part(&delta.path)).collect();
    deltas.retain(|delta| private_part(&delta.path).is_none());
    private
        .iter()
        .try_for_each(|path| git::excluded::ignore_in_this_clone(&project, &project.dir.join(path)))?;
    git::readiness::refuse_unknown_committer(&project)?;
    git::dotenv::learn_ignored_secrets(tree.ledger().checkout(), &project);

    remarks.push(format!(
        "Made a git repository, whose first commit has {}: {}.",
        text::counted(deltas.len(), "file"),
        text::listed(&Delta::paths(&deltas), 20)
    ));
    remarks.extend((!private.is_empty()).then(|| {
        format!(
            "These may be private, so .git/info/exclude keeps them out: {}.",
            text::listed(&Vec::from_iter(private.clone()), 20)
        )
    }));
    let message = "chore: start the project".to_owned();
    let commit = Commit { message, parent, deltas, from_disk: Vec::new(), by: Committer::Person, timeout };
    let delivery =
        Delivery { name: "first".to_owned(), files: Vec::new(), commit: Some(commit), can_wait: false };
    let (landed, more) = land::land(&mut tree, &mut Nobody, &delivery, None);
    remarks.extend(more);
    match landed? {
        Landed::Done(_) => git::index::refresh(&project),
        Landed::NotCommitted(NotCommitted::Leaks(leak)) => bail!("{leak}, which is a secret"),
        Landed::FixedByHook(said)
        | Landed::NotCommitted(NotCommitted::ContentRefused(said) | NotCommitted::Failed(said)) => {
            bail!("{}", text::one_line(&said, 600))
        }
        _ => bail!("it was interrupted"),
    }
    Ok(remarks)
}

/// Moves ralph-flow's logs from among the user's files, where they are kept outside git, to the new repository. If
/// there has been a run they stay, because the journal has their paths.
fn clear_away_own_files(folder: &Project, project: &Project) -> Result<()> {
    if Journal::latest_run(&project.journal())?.is_empty()
        && folder.logs().exists()
        && !project.logs().exists()
    {
        files::rename(&folder.logs(), &project.logs())?;
        files::remove(&git::last_place::file(folder))?;
        files::remove_with_empty_folders(&folder.journal().with_file_name(".gitignore"), 2)?;
    }
    Ok(())
}

/// The file, or the outermost folder around it, that should stay out of the repository.
fn private_part(path: &str) -> Option<String> {
    let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
    let is_listed = |path: &str| matches(PRIVATE, &file_name(path).to_lowercase());
    let name = file_name(path);
    let has_word = PRIVATE_WORDS.iter().any(|word| path.to_lowercase().contains(word));
    let is_private =
        (is_listed(path) || has_word) && !matches(NEVER_PRIVATE, name) && !test_files::is_code(name);
    folders.find(|folder| is_listed(folder)).or(is_private.then_some(path)).map(str::to_owned)
}
