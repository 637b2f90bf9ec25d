//! Removing the placeholders that the CLIs' sandboxes mount over, and leave behind when killed.

use std::fs;
use std::path::{Path, PathBuf};

use crate::base::files;

/// An empty, read-only file with one of these names is a placeholder. So is any such file in `.claude`.
const FILES: &str = ".agents .aws .bash_profile .bashrc .codex .gitconfig .gitmodules .idea .mcp.json .profile \
                     .ripgreprc .vscode .zprofile .zshrc";
/// The folders that a sandbox may create. Children come before their parents, so that both can be removed.
const FOLDERS: [&str; 5] = [".claude/.cc-writes", ".claude", ".agents", ".aws", ".codex"];

/// A guard that removes the placeholders from a folder when it is dropped.
pub(super) struct SandboxPlaceholders {
    dir: PathBuf,
    absent_folders: Vec<PathBuf>,
}

impl SandboxPlaceholders {
    pub fn expect_in(dir: &Path) -> Self {
        let repository = dir.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(dir);
        let folders = [dir, repository].into_iter().flat_map(|root| FOLDERS.map(|name| root.join(name)));
        Self { dir: dir.to_owned(), absent_folders: folders.filter(|folder| !folder.exists()).collect() }
    }
}

impl Drop for SandboxPlaceholders {
    /// Placeholder files are removed even if they were there before, because a killed run may have left them.
    fn drop(&mut self) {
        let named = FILES.split_whitespace().map(|name| self.dir.join(name));
        for path in named.chain(files::entries(&self.dir.join(".claude"))) {
            let is_placeholder =
                |file: fs::Metadata| file.is_file() && file.len() == 0 && file.permissions().readonly();
            if fs::symlink_metadata(&path).is_ok_and(is_placeholder) {
                let _ = fs::remove_file(path);
            }
        }
        for folder in &self.absent_folders {
            // `remove_dir` fails for a folder that holds anything, so such a folder stays.
            let _ = fs::remove_dir(folder);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_placeholders_are_removed() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join(".agents")).unwrap();
        let placeholders = SandboxPlaceholders::expect_in(dir.path());
        fs::create_dir_all(dir.path().join(".claude/.cc-writes")).unwrap();
        for (name, content, mode) in [
            (".bashrc", "", 0o444),
            (".claude/settings.json", "", 0o444),
            (".gitmodules", "", 0o644),
            (".mcp.json", "{}", 0o444),
            (".nojekyll", "", 0o444),
        ] {
            fs::write(dir.path().join(name), content).unwrap();
            fs::set_permissions(dir.path().join(name), fs::Permissions::from_mode(mode)).unwrap();
        }
        drop(placeholders);
        let kept = [".agents", ".gitmodules", ".mcp.json", ".nojekyll"].map(|name| dir.path().join(name));
        assert_eq!(files::entries(dir.path()), kept);
    }
}
