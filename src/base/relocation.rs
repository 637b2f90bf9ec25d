//! Rewriting a project's path to that of a copy of it, wherever the path is written.

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memchr::memmem::Finder;

/// A path into one of these folders is not rewritten. They hold ralph-flow's own files, which a copy does not have.
const NOT_RELOCATED: [&[u8]; 3] = [b"/.git", b"/.ralph/runs", b"/.ralph/ralph-flow"];

#[derive(Debug)]
pub struct Relocation {
    /// The project's real path.
    pub original: PathBuf,
    pub copy: PathBuf,
    /// The repository's first working tree, which is not `original` if that is a linked worktree.
    pub main_tree: PathBuf,
    /// There is one finder for each way in which the project's path is spelt.
    finders: Vec<Finder<'static>>,
}

impl Relocation {
    /// `alias` is a path that leads to the `original` through a symlink.
    pub fn new(original: &Path, alias: Option<&Path>, copy: &Path) -> Self {
        let spellings = alias.filter(|alias| *alias != original).into_iter().chain([original]);
        let finders = spellings.map(|path| Finder::new(path.as_os_str().as_bytes()).into_owned()).collect();
        Self { original: original.to_owned(), copy: copy.to_owned(), main_tree: original.to_owned(), finders }
    }

    pub fn bytes<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        self.finders
            .iter()
            .fold(text.into(), |text, finder| self.replace(finder, &text).map_or(text, Cow::Owned))
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        std::ffi::OsStr::from_bytes(&self.bytes(path.as_ref().as_os_str().as_bytes())).into()
    }

    /// The place in the original that this path in the copy stands for.
    pub fn back(&self, path: &Path) -> PathBuf {
        self.original.iter().chain(path.strip_prefix(&self.copy).into_iter().flatten()).collect()
    }

    /// Whether the text has the path of the original.
    pub fn is_named_in(&self, text: &str) -> bool {
        matches!(self.bytes(text.as_bytes()), Cow::Owned(_))
    }

    fn replace(&self, finder: &Finder, text: &[u8]) -> Option<Vec<u8>> {
        let (mut moved, mut done) = (Vec::new(), 0);
        for start in finder.find_iter(text) {
            let end = start + finder.needle().len();
            let rest = &text[end..];
            let stays = NOT_RELOCATED.iter().any(|folder| rest.strip_prefix(*folder).is_some_and(ends_name));
            if starts_path(&text[..start]) && ends_name(rest) && !stays {
                moved.extend([&text[done..start], self.copy.as_os_str().as_bytes()].concat());
                done = end;
            }
        }
        (done > 0).then(|| [&moved, &text[done..]].concat())
    }
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"-_.+@~".contains(byte)
}

fn ends_name(rest: &[u8]) -> bool {
    !rest.first().is_some_and(is_in_name)
}

/// Whether a path can begin after this text. A compiler's flag, such as `-I`, is joined to its path.
fn starts_path(before: &[u8]) -> bool {
    let word = before.rsplit(|byte| !is_in_name(byte)).next().unwrap_or_default();
    word.is_empty() || (word.starts_with(b"-") && !before[..before.len() - word.len()].ends_with(b"/"))
}

#[test]
fn only_the_projects_own_path_is_moved() {
    let relocation = Relocation::new("/code/app".as_ref(), Some("/link".as_ref()), "/copy/app".as_ref());
    for (text, moved) in [
        ("cd /code/app && make", "cd /copy/app && make"),
        ("/code/app/bin:/link/.venv/bin", "/copy/app/bin:/copy/app/.venv/bin"),
        (
            "cc -I/code/app/include file:///code/app/.gitignore",
            "cc -I/copy/app/include file:///copy/app/.gitignore",
        ),
    ] {
        assert_eq!(relocation.text(text), moved);
    }
    for text in ["/code/app-2", "/code/application", "/old/code/app", "../code/app", "/code/app/.git/hooks"] {
        assert!(!relocation.is_named_in(text), "{text}");
    }
}
