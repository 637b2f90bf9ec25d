//! The places that every program expects to write to, whatever its toolchain.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::unistd::{Uid, User};

use crate::base::files;
use crate::process::{Child, Ending};

/// Root could write to disks and to the kernel's settings, so it gets only these of `/dev` and `/proc`.
const HARMLESS_DEVICES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm", "/dev/mqueue"];

/// A missing `writable` path with one of these extensions is meant as a file, so no folder is made for it.
const FILE_TYPES: &str = "conf csv db ini json lock log md sqlite sqlite3 toml txt xml yaml yml";

/// The folder that a variable names. A folder that holds the home folder counts as a mistake, since it would make all
/// of that writable.
pub(super) fn named_by(variable: &str) -> Option<PathBuf> {
    let folder =
        files::resolved(&env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())?);
    home().is_none_or(|home| !home.starts_with(&folder)).then_some(folder)
}

pub(super) fn home() -> Option<&'static Path> {
    static HOME: LazyLock<Option<PathBuf>> = LazyLock::new(|| env::home_dir()?.canonicalize().ok());
    HOME.as_deref()
}

/// Java takes the home folder from the user's account, whatever `HOME` says.
pub(super) fn accounts_home() -> Option<&'static Path> {
    static HOME: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| User::from_uid(Uid::effective()).ok()??.dir.canonicalize().ok());
    HOME.as_deref()
}

pub(super) fn usual_temporary() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| files::resolved(&env::temp_dir()));
    &FOLDER
}

/// Temporary folders and devices. Many programs use `/tmp` whatever `TMPDIR` says.
pub(super) fn temporary() -> &'static [PathBuf] {
    static PLACES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        let is_root = cfg!(target_os = "linux") && rustix::process::geteuid().is_root();
        let devices = if is_root { HARMLESS_DEVICES } else { &["/dev", "/proc"] };
        let fixed = ["/tmp", "/var/tmp"].iter().chain(devices).map(|path| files::resolved(path.as_ref()));
        fixed
            .chain(["TMPDIR", "XDG_RUNTIME_DIR"].into_iter().filter_map(named_by))
            .chain(of_macos())
            .collect()
    });
    &PLACES
}

/// On macOS, a bare `mktemp` and Apple's compilers use folders of the user's that no variable names.
pub(super) fn of_macos() -> Vec<PathBuf> {
    let names =
        ["DARWIN_USER_TEMP_DIR", "DARWIN_USER_CACHE_DIR"].into_iter().filter(|_| cfg!(target_os = "macos"));
    names.filter_map(|name| printed_by(Child::new("/usr/bin/getconf").args([name]))).collect()
}

pub(super) fn printed_by(question: Child) -> Option<PathBuf> {
    let (ending, said) = question.probe().ok()?;
    let path = said.lines().map(Path::new).rfind(|path| path.is_absolute() && ending == Ending::Exited(0))?;
    Some(files::resolved(path))
}

/// A folder that we have made because the user listed it as writable and it was missing. Only a path that exists can be
/// made writable.
#[derive(Debug)]
pub(super) struct Made(PathBuf);

impl Made {
    pub fn if_missing(path: &Path) -> Option<Self> {
        let is_file = path.extension().is_some_and(|it| FILE_TYPES.split(' ').any(|known| it == known));
        (!is_file && !path.exists() && std::fs::create_dir_all(path).is_ok()).then(|| Self(path.to_owned()))
    }
}

impl Drop for Made {
    /// Removes the folder if it has stayed empty, in case a file was meant.
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.0);
    }
}
