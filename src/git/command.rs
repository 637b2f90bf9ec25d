//! Building and running git commands. Every call of the git program goes through here.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Output;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::base::text;
use crate::process::{self, Child, CutShort};

static PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| process::which("git"));

/// The variables that git sets for its hooks. If a hook starts us, they would point every git command astray.
const INHERITED: &[&str] =
    &["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_REFLOG_ACTION"];

/// The settings of every command. Among other things, they start no daemon and keep an index in one whole file.
const SETTINGS: &[&str] = &[
    // Before 2.36, git takes `false` for the name of a program.
    "core.fsmonitor=",
    "core.splitIndex=false",
    "core.safecrlf=false",
    "core.ignoreStat=false",
    "core.logAllRefUpdates=true",
    "index.sparse=false",
];
/// These keep git from writing packs, so that each object is a file which can be linked into another store.
const LOOSE_OBJECTS: &[&str] =
    &["core.bigFileThreshold=1024g", "fetch.unpackLimit=1000000000", "fastimport.unpackLimit=1000000000"];
const NO_HOUSEKEEPING: &[&str] = &["gc.auto=0", "maintenance.auto=false"];
const ATTACHED_HOUSEKEEPING: &[&str] = &["gc.autoDetach=false", "maintenance.autoDetach=false"];

/// This limit is far more than git needs, so that only a command which hangs, as in a filter, reaches it.
const LEAST_TIME_LIMIT: Duration = Duration::from_mins(10);
static TIME_LIMIT: OnceLock<Duration> = OnceLock::new();

/// Raises the time limit of each git command to `time`. It never goes below [`LEAST_TIME_LIMIT`].
pub fn allow_git(time: Duration) {
    TIME_LIMIT.get_or_init(|| time);
}

pub fn time_limit() -> Duration {
    TIME_LIMIT.get().copied().unwrap_or_default().max(LEAST_TIME_LIMIT)
}

/// Where git looks for the user's `config` and `ignore`. To git, an empty variable is unset.
pub fn users_git_folder() -> PathBuf {
    let moved = std::env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    moved.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".config")).join("git")
}

/// Whether git is of this version or a later one.
pub fn is_at_least(major: u32, minor: u32) -> bool {
    static VERSION: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let said = Git::at(Path::new("/")).command(["version"]).run().unwrap_or_default();
        said.split([' ', '.']).filter_map(|word| word.parse().ok()).take(2).collect()
    });
    VERSION[..] >= [major, minor][..]
}

/// # Safety
///
/// No other thread may be running.
pub unsafe fn forget_inherited_repository() {
    for name in INHERITED {
        // SAFETY: the caller has promised that no other thread is running.
        unsafe { std::env::remove_var(name) };
    }
}

#[derive(Clone, Debug)]
pub struct Git {
    /// The options that say which repository.
    place: Vec<OsString>,
    env: Vec<(&'static str, OsString)>,
}

impl Git {
    pub fn at(dir: &Path) -> Self {
        Self { place: vec!["-C".into(), dir.into()], env: Vec::new() }
    }

    /// A repository that is stored apart from the tree.
    pub fn apart(root: &Path, git_dir: &Path) -> Self {
        let mut git = Self::at(root);
        git.place.extend(["--work-tree=.".into(), "--git-dir".into(), git_dir.into()]);
        git
    }

    /// The same repository, but new objects go to the folder `own`. Those in `shared` can still be read.
    pub fn writing_to(&self, own: &Path, shared: &Path) -> Self {
        // The variable holds a list, so a path with a colon in it must be quoted.
        let escaped = from_bytes(shared.as_os_str().as_bytes()).replace('\\', r"\\").replace('"', "\\\"");
        let env = vec![
            ("GIT_OBJECT_DIRECTORY", own.into()),
            ("GIT_ALTERNATE_OBJECT_DIRECTORIES", to_os(&format!("\"{escaped}\""))),
        ];
        let mut place = self.place.clone();
        place.extend(LOOSE_OBJECTS.iter().flat_map(|setting| ["-c".into(), setting.into()]));
        Self { place, env }
    }

    pub fn command<S: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = S>) -> GitCommand {
        let command = GitCommand {
            options: self.place.clone(),
            args: args.into_iter().map(|arg| arg.as_ref().to_owned()).collect(),
            env: self.env.clone(),
            input: Vec::new(),
            hooks: false,
            housekeeping: false,
        };
        SETTINGS.iter().fold(command, |command, setting| command.setting(setting))
    }
}

pub struct GitCommand {
    options: Vec<OsString>,
    args: Vec<OsString>,
    env: Vec<(&'static str, OsString)>,
    input: Vec<u8>,
    hooks: bool,
    housekeeping: bool,
}

impl GitCommand {
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().to_owned());
        self
    }

    /// Limits the command to exactly these paths, whatever characters they hold.
    pub fn paths(self, paths: &[&str]) -> Self {
        paths.iter().fold(self.arg("--"), |command, path| command.arg(to_os(&format!(":(literal){path}"))))
    }

    pub fn setting(mut self, setting: impl AsRef<OsStr>) -> Self {
        self.options.extend(["-c".into(), setting.as_ref().to_owned()]);
        self
    }

    pub fn env(mut self, name: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name, value.as_ref().to_owned()));
        self
    }

    pub fn index(self, path: &Path) -> Self {
        self.env("GIT_INDEX_FILE", path)
    }

    /// Feeds NUL-ended records, for commands run with `-z`.
    pub fn records<S: AsRef<str>>(self, records: impl IntoIterator<Item = S>) -> Self {
        let ended = |record: S| to_os(record.as_ref()).into_vec().into_iter().chain([0]);
        self.input(records.into_iter().flat_map(ended).collect())
    }

    pub fn input(self, bytes: Vec<u8>) -> Self {
        Self { input: bytes, ..self }
    }

    /// Names ralph-flow as author and committer, for a commit that only stores files for us and needs nobody's
    /// identity.
    pub fn by_ourselves(self) -> Self {
        let variables = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];
        variables.into_iter().fold(self, |command, variable| command.env(variable, "ralph-flow"))
    }

    /// Lets the user's hooks run. Without this, none does.
    pub fn with_hooks(self) -> Self {
        Self { hooks: true, ..self }
    }

    /// Lets git pack and prune as the user has set it to, but not in the background.
    pub fn with_housekeeping(self) -> Self {
        Self { housekeeping: true, ..self }
    }

    fn argv(&self) -> Result<(&'static Path, Vec<OsString>)> {
        let program =
            PROGRAM.as_deref().context("git is not installed; ralph-flow needs git 2.34 or later")?;
        let housekeeping = if self.housekeeping { ATTACHED_HOUSEKEEPING } else { NO_HOUSEKEEPING };
        let settings =
            housekeeping.iter().copied().chain((!self.hooks).then_some("core.hooksPath=/dev/null"));
        let settings: Vec<OsString> = settings.flat_map(|setting| ["-c".into(), setting.into()]).collect();
        Ok((program, [&self.options[..], &settings, &self.args].concat()))
    }

    /// The command as a child that is not started yet, for a caller that supervises it and shows its output to people.
    pub fn child(&self) -> Result<Child> {
        let (program, args) = self.argv()?;
        Ok(self
            .env
            .iter()
            .fold(Child::new(program).args(args), |child, (name, value)| child.env(name, value)))
    }

    pub fn output(&self) -> Result<Output> {
        let git = self.child()?.env("LANGUAGE", "en").env("GIT_TERMINAL_PROMPT", "0").timeout(time_limit());
        let why = match git.capture(&self.input).context("cannot run git")? {
            Ok(output) => return Ok(output),
            Err(CutShort::Halted) => "did not finish when the run was stopped".to_owned(),
            Err(CutShort::TimedOut(limit)) => {
                format!("did not finish in {} (a longer --check-timeout allows more)", text::duration(limit))
            }
            Err(CutShort::NeedsTerminal) => "asked for the terminal, which this run doesn't have".to_owned(),
        };
        bail!("`git {}` {why}; look at the programs that git runs here, such as filters", self.name())
    }

    fn name(&self) -> String {
        self.args.first().map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        let output = self.output()?;
        if output.status.success() { Ok(output.stdout) } else { self.fail(&output) }
    }

    pub fn fail<T>(&self, output: &Output) -> Result<T> {
        let name = self.name();
        match text::abridged(String::from_utf8_lossy(&output.stderr).trim(), 1000) {
            said if said.is_empty() => bail!("`git {name}` failed ({})", output.status),
            said => bail!("`git {name}` failed: {said}"),
        }
    }

    /// Runs the command, and gives its output without the final newline.
    pub fn run(&self) -> Result<String> {
        Ok(from_bytes(&self.bytes()?).trim_end_matches('\n').to_owned())
    }

    /// Like [`Self::run`], but tries twice. It suits a command that changes refs, whose locks `git gc` holds for a
    /// moment.
    pub fn run_patiently(&self) -> Result<String> {
        self.run().or_else(|_| {
            std::thread::sleep(Duration::from_millis(200));
            self.run()
        })
    }

    /// Runs the command, and gives the one id that it prints.
    pub fn id<T: From<String>>(&self) -> Result<T> {
        self.run().map(T::from)
    }

    /// Runs the command, and gives the NUL-ended records that it prints.
    pub fn list(&self) -> Result<Vec<String>> {
        Ok(from_bytes(&self.bytes()?).split_terminator('\0').map(str::to_owned).collect())
    }
}

/// A byte that is not UTF-8 becomes the private-use character at this number plus the byte, so that any file name fits
/// in a `String`.
///
/// Journals store this form. bstr's escapes can't replace it, since they change what a backslash means.
const ESCAPES: u32 = 0x10_fe00;

pub fn from_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().filter_map(|byte| char::from_u32(ESCAPES + u32::from(*byte))));
    }
    text
}

pub fn to_os(text: &str) -> OsString {
    let mut bytes = Vec::with_capacity(text.len());
    for c in text.chars() {
        match u32::from(c).checked_sub(ESCAPES) {
            Some(byte @ 0x80..=0xff) => bytes.push(byte as u8),
            _ => bytes.extend(c.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    OsString::from_vec(bytes)
}
