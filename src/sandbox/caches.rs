//! Where compilers and package managers keep their caches, with a row for each.
//!
//! No row opens a folder of programs or of settings, such as `.cargo/bin` or `.gradle/init.d`, since what is put there
//! later runs unconfined.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::layer::CacheLayer;
use super::places::{self, home};
use crate::base::files;
use crate::process::{Child, which};

pub(super) struct Cache {
    /// The programs that use the cache, and the files that show that a project does, with spaces between them.
    signs: &'static str,
    /// Where the cache may be, the likeliest place first. `$CACHE` is the system's folder for caches, and `$ACCOUNT`
    /// the home folder as Java sees it.
    places: &'static [&'static str],
    /// The paths in the cache that may be written to, with spaces between them. If there are none, the whole cache may.
    parts: &'static str,
    pub for_agent: ForAgent,
}

/// What an agent in a sandbox may write to in place of a cache.
pub(super) enum ForAgent {
    /// A cache of its own. The tool needs one even where it downloads nothing.
    Own(CacheLayer),
    /// A cache of its own if the agent has the network. Without the network, the tool only reads the user's cache.
    OwnIfOnline(CacheLayer),
    /// The user's cache, if the agent has the network. The tool writes the cache's path into the project, or keeps the
    /// project's environment there, so the agent and the checks must use the same one.
    UsersIfOnline,
    Nothing,
}

const fn row(signs: &'static str, places: &'static [&'static str], for_agent: ForAgent) -> Cache {
    Cache { signs, places, parts: "", for_agent }
}

const GO: &str = "go go.mod go.work";
const GRADLE: &str = "gradle gradlew build.gradle build.gradle.kts settings.gradle settings.gradle.kts";
const MAVEN: &str = "mvn mvnw pom.xml";
const PNPM: &str = "pnpm pnpx pnpm-lock.yaml pnpm-workspace.yaml";
const PYTHON: &str = "pip pip3 requirements.txt setup.py pyproject.toml";

pub(super) const CACHES: &[Cache] = {
    use ForAgent::*;
    const EMPTY: CacheLayer = CacheLayer::EMPTY;
    const FILES: CacheLayer = CacheLayer { linked: "", skipped: "" };
    &[
        row(
            "bun bunx bun.lock bun.lockb",
            &["$BUN_INSTALL_CACHE_DIR", "~/.bun/install/cache"],
            OwnIfOnline(EMPTY),
        ),
        Cache {
            signs: "cargo Cargo.toml",
            places: &["$CARGO_HOME", "~/.cargo"],
            parts: "registry git .package-cache .package-cache-mutate",
            for_agent: OwnIfOnline(CacheLayer {
                linked: "bin config config.toml credentials* registry/src/*/* registry/cache/*/* git/checkouts/*/*",
                skipped: ".global-cache",
            }),
        },
        row("ccache", &["$CCACHE_DIR", "$CACHE/ccache"], Nothing),
        row("composer composer.json", &["$COMPOSER_CACHE_DIR", "$CACHE/composer"], OwnIfOnline(FILES)),
        row("dart flutter pubspec.yaml", &["$PUB_CACHE/hosted", "~/.pub-cache/hosted"], UsersIfOnline),
        row(
            "deno deno.json deno.jsonc",
            &["$DENO_DIR", "$CACHE/deno"],
            Own(CacheLayer { linked: "", skipped: "gen *_cache_v*" }),
        ),
        row("dotnet", &["$NUGET_PACKAGES", "~/.nuget/packages"], UsersIfOnline),
        row("dotnet", &["$XDG_DATA_HOME/NuGet", "~/.local/share/NuGet"], Nothing),
        // Go compiles all that it lacks from sources that are on the machine.
        row(GO, &["$GOCACHE", "$CACHE/go-build"], Own(EMPTY)),
        row(
            GO,
            &["$GOMODCACHE", "$GOPATH/pkg/mod", "~/go/pkg/mod"],
            OwnIfOnline(CacheLayer { linked: "**/?*@v*", skipped: "cache/vcs" }),
        ),
        Cache { parts: "pkg", ..row(GO, &["$GOPATH", "~/go"], OwnIfOnline(EMPTY)) },
        Cache {
            signs: GRADLE,
            places: &["$GRADLE_USER_HOME", "$ACCOUNT/.gradle", "~/.gradle"],
            parts: ".tmp build-scan-data caches daemon jdks kotlin-profile native notifications workers wrapper",
            for_agent: Own(CacheLayer {
                linked: "init.* gradle.properties jdks/* wrapper/dists/*/*/gradle-*[0-9]",
                skipped: ".tmp build-scan-data caches daemon kotlin-profile native notifications workers",
            }),
        },
        row(MAVEN, &["$ACCOUNT/.m2/repository", "~/.m2/repository"], OwnIfOnline(FILES)),
        row(MAVEN, &["$MAVEN_USER_HOME/wrapper", "~/.m2/wrapper"], Nothing),
        row("mix mix.exs", &["$HEX_HOME/packages", "~/.hex/packages"], UsersIfOnline),
        row(
            "npm npx package.json",
            &["$npm_config_cache", "$NPM_CONFIG_CACHE", "~/.npm"],
            OwnIfOnline(CacheLayer { linked: "_cacache/content-v2/*/*/*/*", skipped: "_logs _npx" }),
        ),
        row(PYTHON, &["$PIP_CACHE_DIR", "$CACHE/pip"], OwnIfOnline(FILES)),
        row(PNPM, &["$CACHE/pnpm"], UsersIfOnline),
        row(PNPM, &["$XDG_STATE_HOME/pnpm", "~/.local/state/pnpm"], Nothing),
        row("poetry poetry.lock", &["$POETRY_CACHE_DIR", "$CACHE/pypoetry"], UsersIfOnline),
        row("pre-commit .pre-commit-config.yaml", &["$PRE_COMMIT_HOME", "$CACHE/pre-commit"], Nothing),
        Cache { parts: ".ivy2 .sbt/boot", ..row("sbt build.sbt", &["$ACCOUNT"], Nothing) },
        row(
            "uv uvx uv.lock pyproject.toml",
            &["$UV_CACHE_DIR", "$XDG_CACHE_HOME/uv", "~/.cache/uv"],
            Own(CacheLayer {
                linked: "archive-v*/* sdists-v*/**/src",
                skipped: ".tmp* builds-v* environments-v*",
            }),
        ),
        row("yarn yarn.lock", &["$YARN_CACHE_FOLDER", "$CACHE/yarn"], UsersIfOnline),
        row("yarn yarn.lock", &["~/.yarn/berry"], UsersIfOnline),
    ]
};

/// The names by which the tools that are in use can be told.
pub(super) struct ToolSigns(BTreeSet<String>);

impl ToolSigns {
    /// The words of the commands, and the names of the files in the folders.
    pub fn of(commands: &[&str], folders: &[PathBuf]) -> Self {
        let words = commands.iter().flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && c != '-'));
        let entries = folders.iter().flat_map(std::fs::read_dir).flatten().flatten();
        Self(words.map(str::to_owned).chain(entries.flat_map(|it| it.file_name().into_string())).collect())
    }

    fn has_any(&self, signs: &str) -> bool {
        signs.split(' ').any(|sign| self.0.contains(sign))
    }
}

impl Cache {
    pub fn is_used(&self, signs: &ToolSigns) -> bool {
        signs.has_any(self.signs)
    }

    pub fn program(&self) -> &'static str {
        self.signs.split(' ').next().unwrap_or_default()
    }

    /// The variable that moves the cache. Maven has none.
    pub fn variable(&self) -> Option<&'static str> {
        self.places.first()?.strip_prefix('$').filter(|name| !name.contains('/'))
    }

    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.places.iter().filter_map(|place| {
            let (start, rest) = place.split_once('/').unwrap_or((place, ""));
            let start = match start {
                "~" => home()?.to_owned(),
                "$ACCOUNT" => places::accounts_home()?.to_owned(),
                "$CACHE" => system_folder()?,
                variable => places::named_by(variable.strip_prefix('$')?)?,
            };
            Some(files::resolved(&start.join(rest)))
        })
    }

    fn parts_of(&self, folder: PathBuf) -> Vec<PathBuf> {
        self.parts.split(' ').map(|part| files::resolved(&folder.join(part))).collect()
    }
}

pub(super) fn system_folder() -> Option<PathBuf> {
    match cfg!(target_os = "macos") {
        true => Some(home()?.join("Library/Caches")),
        false => xdg_folder(),
    }
}

fn xdg_folder() -> Option<PathBuf> {
    places::named_by("XDG_CACHE_HOME").or_else(|| Some(files::resolved(&home()?.join(".cache"))))
}

/// The caches that a confined command may write to, and the variables that it needs for that. A confined command can't
/// create a cache's folder, so this creates those of the tools that are in use.
pub(super) fn for_command(command: &str, dir: &Path) -> (Vec<PathBuf>, Vec<(&'static str, String)>) {
    static OF_TOOLS: LazyLock<BTreeSet<PathBuf>> = LazyLock::new(|| {
        CACHES.iter().flat_map(|cache| cache.folders().flat_map(|it| cache.parts_of(it))).collect()
    });
    static GENERAL: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        let usual = home().map(|home| files::resolved(&home.join(".cache")));
        [system_folder(), xdg_folder(), usual].into_iter().flatten().collect()
    });
    let signs = ToolSigns::of(&[command], &[dir.to_owned()]);
    let used = CACHES.iter().filter(|cache| cache.is_used(&signs));
    let used: Vec<PathBuf> =
        used.filter_map(|cache| Some(cache.parts_of(cache.folders().next()?))).flatten().collect();
    let store = pnpm_store(dir, &signs);
    for folder in used.iter().chain(GENERAL.first()).chain(&store) {
        // Cargo's two locks are files and not folders, and Cargo works without them.
        if !folder.exists() && !folder.to_string_lossy().contains("/.package-cache") {
            let _ = std::fs::create_dir_all(folder);
        }
    }
    let variables = store.iter().flat_map(|store| pnpm_variables(store)).collect();
    (GENERAL.iter().chain(&*OF_TOOLS).cloned().chain(store).collect(), variables)
}

/// The store that the project's packages came from, or else the one that pnpm would choose.
pub(super) fn pnpm_store(dir: &Path, signs: &ToolSigns) -> Option<PathBuf> {
    // pnpm is asked from the home folder, because in the project it would load the agent's code.
    static USUAL: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| places::printed_by(Child::new(which("pnpm")?).args(["store", "path"]).dir(home()?)));
    if !signs.has_any(PNPM) {
        return None;
    }
    let record = files::read_text(&dir.join("node_modules/.modules.yaml")).unwrap_or_default();
    let recorded =
        record.lines().filter_map(|line| line.split_once(": ")).find(|(key, _)| key.contains("storeDir"));
    // A store always has a name such as `v10`. Insisting on that keeps a forged record from making any folder of the
    // user's writable.
    let is_store = |path: &PathBuf| {
        let version = path.file_name().and_then(|name| name.to_str()?.strip_prefix('v'));
        version.is_some_and(|number| number.parse::<u8>().is_ok())
    };
    let recorded =
        recorded.and_then(|(_, path)| dir.join(path.trim_matches(['"', '\'', ','])).canonicalize().ok());
    recorded.filter(is_store).or_else(|| USUAL.clone().filter(is_store))
}

/// The variables that name pnpm's store. pnpm looks for a store by writing beside it. Where it may not write, it would
/// pick another store, and then refuse to use that one.
pub(super) fn pnpm_variables(store: &Path) -> [(&'static str, String); 2] {
    ["npm_config_store_dir", "pnpm_config_store_dir"].map(|name| (name, store.display().to_string()))
}
