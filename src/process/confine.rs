//! Running a child so that it can write only where it is meant to.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::toolchains::Needs;
use super::{Child, Ending, which};
use crate::base::{files, text};

/// bubblewrap on Linux, `sandbox-exec` on macOS.
pub struct Confinement {
    program: PathBuf,
    needs: Needs,
    is_offline: bool,
    temporary: tempfile::TempDir,
}

impl Confinement {
    /// Fails where a child can't really be confined.
    pub fn new(project: &Path) -> Result<Self> {
        Self::granting(Needs::of(project, true), false)
    }

    /// Only on Linux can the network be closed.
    pub fn granting(needs: Needs, is_offline: bool) -> Result<Self> {
        let name = if cfg!(target_os = "macos") { "sandbox-exec" } else { "bwrap" };
        let program = which(name).with_context(|| {
            format!("--confine-checks needs `{name}`; install bubblewrap, or drop the option")
        })?;
        let temporary = tempfile::Builder::new().prefix("ralph-flow-checks").tempdir()?;
        let confinement = Self { program, needs, is_offline, temporary };
        let trial = confinement.apply(Child::shell("true"), confinement.temporary.path(), &[]);
        match trial.probe()? {
            (Ending::Exited(0), _) => Ok(confinement),
            (_, output) => bail!(
                "--confine-checks can't confine here ({}); allow user namespaces, or drop the option",
                text::one_line(&output, 300)
            ),
        }
    }

    /// Lets `child` write to `root`, less `sealed`, and to the caches and a private temporary folder.
    pub fn apply(&self, child: Child, root: &Path, sealed: &[PathBuf]) -> Child {
        let temporary = files::resolved(self.temporary.path());
        let caches = self.needs.folders.iter().map(PathBuf::as_path);
        let writable: Vec<&Path> = caches.chain([&temporary, root]).collect();
        let sealed: Vec<&Path> = sealed.iter().map(PathBuf::as_path).filter(|path| path.exists()).collect();
        let arguments = match cfg!(target_os = "macos") {
            true => seatbelt(&writable, &sealed),
            false => bubblewrap(&writable, &sealed, self.is_offline),
        };
        child.wrapped(&self.program, arguments).envs(&self.needs.variables).env("TMPDIR", &temporary)
    }
}

fn bubblewrap(writable: &[&Path], sealed: &[&Path], is_offline: bool) -> Vec<OsString> {
    // Root keeps its capabilities unless told, and could mount everything writable again.
    let fixed = "--ro-bind / / --dev /dev --unshare-pid --proc /proc --die-with-parent --cap-drop ALL";
    let mut args: Vec<OsString> = fixed.split(' ').map(Into::into).collect();
    args.extend(is_offline.then(|| "--unshare-net".into()));
    for (flag, paths) in [("--bind", writable), ("--ro-bind", sealed)] {
        args.extend(paths.iter().flat_map(|path| [flag.into(), path.into(), path.into()]));
    }
    args
}

fn seatbelt(writable: &[&Path], sealed: &[&Path]) -> Vec<OsString> {
    let mut profile =
        r#"(version 1)(allow default)(deny file-write*)(allow file-write* (subpath "/dev"))"#.to_owned();
    let mut args: Vec<OsString> = Vec::new();
    for (verb, paths) in [("allow", writable), ("deny", sealed)] {
        for path in paths {
            // Paths go in as parameters, so that no name is read as part of the profile.
            let name = format!("PATH{}", args.len());
            profile += &format!(r#"({verb} file-write* (subpath (param "{name}")))"#);
            let mut definition = OsString::from(format!("{name}="));
            definition.push(path);
            args.extend(["-D".into(), definition]);
        }
    }
    args.extend(["-p".into(), profile.into()]);
    args
}
