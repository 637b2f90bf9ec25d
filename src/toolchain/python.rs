//! Detecting the gates of a Python project, under uv, Poetry, PDM, Pipenv, a virtual environment or none.

use itertools::Itertools;

use super::folder::{Folder, matches};
use super::gate::{Gate, Gates};
use super::tools::{self, Home};

pub const MANIFESTS: &str = "pyproject.toml setup.py setup.cfg requirements*.txt Pipfile";

/// A row has a package manager, then the file and the table of `pyproject.toml` that show it is in use.
const MANAGERS: &[(&str, &str, &str)] = &[
    ("uv", "uv.lock", "[tool.uv"),
    ("poetry", "poetry.lock", "[tool.poetry"),
    ("pdm", "pdm.lock", "[tool.pdm"),
    ("pipenv", "Pipfile", "[tool.pipenv"),
];

/// A row has a gate, its tool, the files that configure the tool, and the tool's arguments.
const GATES: &[(Gate, &str, &str, &str)] = &[
    (Gate::Typecheck, "mypy", "mypy.ini .mypy.ini", " ."),
    (Gate::Typecheck, "basedpyright", "", ""),
    (Gate::Typecheck, "pyright", "pyrightconfig.json", ""),
    (Gate::Typecheck, "ty", "ty.toml", " check"),
    (Gate::Test, "pytest", "pytest.ini conftest.py", ""),
    (Gate::Lint, "ruff", "ruff.toml .ruff.toml", " check ."),
    (Gate::Lint, "flake8", ".flake8", ""),
    (Gate::Lint, "pylint", ".pylintrc pylintrc", " --recursive=y --ignore=.venv,venv ."),
    (Gate::Format, "black", "", " --check ."),
    (Gate::Format, "ruff", "ruff.toml .ruff.toml", " format --check ."),
];

pub struct PythonProject<'a> {
    folder: &'a Folder,
    pyproject: String,
    /// The lower-case text of all the files that declare or configure tools, without comments.
    declarations: String,
    pub manager: Option<&'static str>,
}

impl<'a> PythonProject<'a> {
    pub fn open(folder: &'a Folder) -> Self {
        let pyproject = folder.read("pyproject.toml");
        let names = folder.names().filter(|name| matches(MANIFESTS, name) || *name == "tox.ini");
        let text = names.map(|name| folder.read(name)).join("\n").to_lowercase();
        let declarations = text.lines().filter_map(|line| line.split('#').next()).join("\n");
        let locked = MANAGERS.iter().find(|(_, files, _)| folder.has(files));
        let manager = locked.or_else(|| MANAGERS.iter().find(|(_, _, table)| pyproject.contains(table)));
        Self { folder, declarations, manager: manager.map(|(name, ..)| *name), pyproject }
    }

    pub fn mentions(&self, name: &str) -> bool {
        mentions(&self.declarations, name)
    }

    fn environment(&self) -> Option<&str> {
        self.folder.find(".venv venv")
    }

    pub fn lacks_environment(&self) -> bool {
        self.environment().is_none() && self.declarations.contains("dependenc")
    }

    pub fn python(&self) -> String {
        match (self.manager, self.environment()) {
            (Some(manager), _) => format!("{manager} run python"),
            (None, Some(environment)) => format!("{environment}/bin/python"),
            (None, None) => "python3".to_owned(),
        }
    }

    fn tool(&self, name: &str) -> String {
        match self.manager {
            Some("uv") => format!("uv run {}{name}", self.extra_with(name).unwrap_or_default()),
            Some(manager) => format!("{manager} run {name}"),
            // As a module, pytest can import the project without installing it.
            None if name == "pytest" || self.environment().is_some() => {
                format!("{} -m {name}", self.python())
            }
            None => name.to_owned(),
        }
    }

    /// How to start the project's own Python, and the tools that it has installed.
    pub fn launchers(&self) -> Vec<(&'static str, String)> {
        let launcher = |program: &str| {
            let installed = self.environment().map(|environment| format!("{environment}/bin/{program}"));
            let is_declared = program.starts_with("python") || self.mentions(program);
            let managed = self.manager.filter(|_| is_declared).map(|_| self.tool(program));
            installed.filter(|path| self.folder.path.join(path).exists()).or(managed)
        };
        let programs = ["python", "python3"].into_iter().chain(tools::kept_in(Home::PythonEnvironment));
        programs.filter_map(|program| Some((program, launcher(program)?))).collect()
    }

    /// Whether mypy's own config says what to check, which a `.` would override.
    fn lists_mypys_files(&self) -> bool {
        ["mypy.ini", ".mypy.ini", "pyproject.toml", "setup.cfg"].iter().any(|name| {
            let text = self.folder.read(name);
            let lines = text.lines().map(str::trim).skip_while(|line| !matches("[mypy]* [tool.mypy]*", line));
            let mut keys = lines
                .skip(1)
                .take_while(|line| !line.starts_with('['))
                .filter_map(|line| line.split_once('='));
            keys.any(|(key, _)| matches("files packages modules", key.trim()))
        })
    }

    /// The `--extra` flag for the optional dependencies that hold this tool. uv leaves those out unless asked for them.
    fn extra_with(&self, tool: &str) -> Option<String> {
        let manifest: toml::Table = self.pyproject.parse().ok()?;
        let extras = manifest.get("project")?.get("optional-dependencies")?.as_table()?;
        let (extra, _) = extras.iter().find(|(_, packages)| mentions(&packages.to_string(), tool))?;
        Some(format!("--extra {} ", shell_words::quote(extra)))
    }

    /// The test command of a project that does not name pytest.
    fn undeclared_tests(&self) -> Option<String> {
        const TEST_FILES: &str = "test_*.py";
        if self.folder.has("manage.py") {
            return Some(format!("{} manage.py test", self.python()));
        }
        let nested = self.folder.find("tests test").map(|name| (name, self.folder.child(name)));
        let (start, tests) = match &nested {
            Some((name, tests)) if tests.has(TEST_FILES) => (*name, tests),
            _ => (".", self.folder),
        };
        if tests.read(TEST_FILES).contains("TestCase") && !tests.has("conftest.py") {
            let is_found = start == "." || tests.has("__init__.py");
            let start = if is_found { String::new() } else { format!(" -s {start}") };
            return Some(format!("{} -m unittest discover{start}", self.python()));
        }
        (tests.has(TEST_FILES) && self.folder.has(MANIFESTS)).then(|| self.tool("pytest"))
    }
}

fn mentions(text: &str, name: &str) -> bool {
    let is_part = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.match_indices(name)
        .any(|(at, _)| !text[..at].ends_with(is_part) && !text[at + name.len()..].starts_with(is_part))
}

pub fn gates(folder: &Folder) -> Gates {
    let project = PythonProject::open(folder);
    let mut gates = Gates::new();
    for &(gate, tool, files, arguments) in GATES {
        if !gates.contains_key(&gate) && (project.mentions(tool) || folder.has(files)) {
            let is_configured = tool == "mypy" && project.lists_mypys_files();
            gates.insert(gate, project.tool(tool) + if is_configured { "" } else { arguments });
        }
    }
    if !gates.contains_key(&Gate::Test) {
        gates.extend(project.undeclared_tests().map(|command| (Gate::Test, command)));
    }
    gates
}
