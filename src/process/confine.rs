//! Running a child so that it can write only where it is meant to.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Child, Ending, which};
use crate::base::{files, text};

/// Each package manager, the variable that moves its cache, and its cache under the home folder.
/// Only download caches are listed, never a folder of programs such as `.cargo/bin`.
const CACHES: &[(&str, &str, &str)] = &[
    ("npm", "npm_config_cache", ".npm"),
    ("pnpm", "npm_config_store_dir", ".local/share/pnpm/store"),
    ("pnpm", "", ".cache/pnpm"),
    ("yarn", "YARN_CACHE_FOLDER", ".cache/yarn"),
    ("yarn", "", ".yarn/berry"),
    ("bun", "BUN_INSTALL_CACHE_DIR", ".bun/install/cache"),
    ("deno", "DENO_DIR", ".cache/deno"),
    ("cargo", "CARGO_HOME/registry", ".cargo/registry"),
    ("cargo", "CARGO_HOME/git", ".cargo/git"),
    ("go", "GOMODCACHE", "go/pkg"),
    ("go", "GOCACHE", ".cache/go-build"),
    ("pip3", "PIP_CACHE_DIR", ".cache/pip"),
    ("uv", "UV_CACHE_DIR", ".cache/uv"),
    ("poetry", "POETRY_CACHE_DIR", ".cache/pypoetry"),
    ("mvn", "", ".m2/repository"),
    ("java", "GRADLE_USER_HOME/caches", ".gradle/caches"),
    ("java", "GRADLE_USER_HOME/wrapper", ".gradle/wrapper"),
    ("dotnet", "NUGET_PACKAGES", ".nuget/packages"),
    ("dart", "PUB_CACHE", ".pub-cache/hosted"),
    ("composer", "COMPOSER_CACHE_DIR", ".cache/composer"),
    ("mix", "HEX_HOME/packages", ".hex/packages"),
];

/// The caches of the installed package managers. They are created, as a sandbox can't do that.
pub fn package_caches() -> Vec<PathBuf> {
    let locate = |&(program, variable, default): &(&str, &str, &str)| {
        which(program)?;
        let (variable, inside) = variable.split_once('/').unwrap_or((variable, ""));
        let default = match default.strip_prefix(".cache/") {
            Some(name) if cfg!(target_os = "macos") && program != "uv" => format!("Library/Caches/{name}"),
            _ => default.to_owned(),
        };
        let folder = match std::env::var_os(variable) {
            Some(moved) => Path::new(&moved).join(inside),
            None => std::env::home_dir()?.join(default),
        };
        std::fs::create_dir_all(&folder).ok().map(|()| files::resolved(&folder))
    };
    CACHES.iter().filter_map(locate).collect()
}

/// bubblewrap on Linux, `sandbox-exec` on macOS.
pub struct Confinement {
    program: PathBuf,
    caches: Vec<PathBuf>,
    temporary: tempfile::TempDir,
}

impl Confinement {
    /// Fails where a child can't really be confined.
    pub fn new() -> Result<Self> {
        let name = if cfg!(target_os = "macos") { "sandbox-exec" } else { "bwrap" };
        let program = which(name).with_context(|| {
            format!("--confine-checks needs `{name}`; install bubblewrap, or drop the option")
        })?;
        let temporary = tempfile::Builder::new().prefix("ralph-flow-checks").tempdir()?;
        let confinement = Self { program, caches: package_caches(), temporary };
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
        let caches = self.caches.iter().map(PathBuf::as_path);
        let writable: Vec<&Path> = caches.chain([&temporary, root]).collect();
        let sealed: Vec<&Path> = sealed.iter().map(PathBuf::as_path).filter(|path| path.exists()).collect();
        let arguments = if cfg!(target_os = "macos") { seatbelt } else { bubblewrap };
        child.wrapped(&self.program, arguments(&writable, &sealed)).env("TMPDIR", &temporary)
    }
}

fn bubblewrap(writable: &[&Path], sealed: &[&Path]) -> Vec<OsString> {
    // Root keeps its capabilities unless told, and could mount everything writable again.
    let fixed = "--ro-bind / / --dev /dev --unshare-pid --proc /proc --die-with-parent --cap-drop ALL";
    let mut args: Vec<OsString> = fixed.split(' ').map(Into::into).collect();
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
