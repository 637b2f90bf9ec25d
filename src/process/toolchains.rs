//! What compilers and package managers need in order to work inside a sandbox.

use std::env;
use std::path::{Path, PathBuf};

use super::{Child, Ending, which};
use crate::base::files;

/// A program, the variable that moves its cache, and that cache under the home folder.
type Cache = (&'static str, &'static str, &'static str);

/// These are written to even when nothing is downloaded. Neither table has a folder of programs or of settings,
/// such as `.cargo/bin` or `.gradle/init.d`, since what is put there later runs outside the sandbox.
const WORKING_CACHES: &[Cache] = &[
    ("deno", "DENO_DIR", ".cache/deno"),
    ("go", "GOCACHE", ".cache/go-build"),
    ("java", "GRADLE_USER_HOME/.tmp", ".gradle/.tmp"),
    ("java", "GRADLE_USER_HOME/caches", ".gradle/caches"),
    ("java", "GRADLE_USER_HOME/daemon", ".gradle/daemon"),
    ("java", "GRADLE_USER_HOME/native", ".gradle/native"),
    ("java", "GRADLE_USER_HOME/notifications", ".gradle/notifications"),
    ("java", "GRADLE_USER_HOME/workers", ".gradle/workers"),
    ("java", "GRADLE_USER_HOME/wrapper", ".gradle/wrapper"),
    ("pnpm", "", ".cache/pnpm"),
    ("uv", "UV_CACHE_DIR", ".cache/uv"),
];

const DOWNLOAD_CACHES: &[Cache] = &[
    ("bun", "BUN_INSTALL_CACHE_DIR", ".bun/install/cache"),
    ("cargo", "CARGO_HOME/git", ".cargo/git"),
    ("cargo", "CARGO_HOME/registry", ".cargo/registry"),
    ("composer", "COMPOSER_CACHE_DIR", ".cache/composer"),
    ("dart", "PUB_CACHE", ".pub-cache/hosted"),
    ("dotnet", "NUGET_PACKAGES", ".nuget/packages"),
    ("go", "GOMODCACHE", "go/pkg"),
    ("mix", "HEX_HOME/packages", ".hex/packages"),
    ("mvn", "", ".m2/repository"),
    ("npm", "npm_config_cache", ".npm"),
    ("pip3", "PIP_CACHE_DIR", ".cache/pip"),
    ("poetry", "POETRY_CACHE_DIR", ".cache/pypoetry"),
    ("yarn", "", ".yarn/berry"),
    ("yarn", "YARN_CACHE_FOLDER", ".cache/yarn"),
];

/// The folders to make writable, and the variables to set, for the toolchains that are installed.
#[derive(Default)]
pub struct Needs {
    pub folders: Vec<PathBuf>,
    pub variables: Vec<(&'static str, String)>,
}

impl Needs {
    /// The folders are created, as a sandbox can't do that.
    pub fn of(project: &Path, may_download: bool) -> Self {
        let downloads = DOWNLOAD_CACHES.iter().filter(|_| may_download);
        let caches = WORKING_CACHES.iter().chain(downloads).filter_map(locate);
        let store = pnpm_store(project);
        let folders = caches.chain(store.clone()).chain(system_temporary_folders());
        let folders = folders.filter(|folder| std::fs::create_dir_all(folder).is_ok());
        // pnpm can't link across a sandbox's mounts. Unless told, it would pick another store, and then refuse it.
        let naming = |store: PathBuf| {
            ["npm_config_store_dir", "pnpm_config_store_dir"].map(|name| (name, store.display().to_string()))
        };
        Self {
            folders: folders.map(|folder| files::resolved(&folder)).collect(),
            variables: store.into_iter().flat_map(naming).collect(),
        }
    }
}

/// `PATH`, then the project's own tools. They come last so that an agent can't shadow a program there.
pub fn search_path(project: &Path) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let own = ["node_modules/.bin", ".venv/bin", "venv/bin"].map(|folder| project.join(folder));
    folders.extend(own.into_iter().filter(|folder| folder.is_dir()));
    folders
}

fn locate(&(program, variable, default): &Cache) -> Option<PathBuf> {
    which(program)?;
    let (variable, inside) = variable.split_once('/').unwrap_or((variable, ""));
    let set = |name: &str| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    if let Some(moved) = set(variable) {
        return Some(moved.join(inside));
    }
    let home = env::home_dir()?;
    Some(match default.strip_prefix(".cache/") {
        Some(name) if cfg!(target_os = "macos") && program != "uv" => home.join("Library/Caches").join(name),
        Some(name) => set("XDG_CACHE_HOME").unwrap_or(home.join(".cache")).join(name),
        None => home.join(default),
    })
}

/// Its place depends on the system (`~/Library/pnpm/store` on macOS) and on the project's disk, so pnpm is asked.
fn pnpm_store(project: &Path) -> Option<PathBuf> {
    // A project's settings can move the store. It is always a folder such as `v10`, and never one of the user's.
    let is_store = |path: &PathBuf| {
        let version = path.file_name().and_then(|name| name.to_str()?.strip_prefix('v'));
        version.is_some_and(|number| number.parse::<u8>().is_ok())
    };
    path_from(Child::new(which("pnpm")?).args(["store", "path"]).dir(project)).filter(is_store)
}

/// On macOS, a bare `mktemp` and the here-documents of its bash 3.2 don't go by `TMPDIR`.
fn system_temporary_folders() -> Vec<PathBuf> {
    if !cfg!(target_os = "macos") {
        return Vec::new();
    }
    let users = path_from(Child::new("getconf").args(["DARWIN_USER_TEMP_DIR"]));
    users.into_iter().chain(["/tmp".into(), "/var/tmp".into()]).collect()
}

fn path_from(question: Child) -> Option<PathBuf> {
    let (ending, said) = question.probe().ok()?;
    said.lines().map(PathBuf::from).rfind(|path| path.is_absolute() && ending == Ending::Exited(0))
}
