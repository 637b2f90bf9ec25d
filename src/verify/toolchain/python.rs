//! Python under uv, Poetry, PDM, Pipenv, a virtual environment or none.

use super::folder::{Folder, matches};
use crate::verify::gate::{Gate, Gates};

pub const MANIFESTS: &str = "pyproject.toml setup.py setup.cfg requirements*.txt Pipfile";

/// The manager, the files that show it, and the table of `pyproject.toml` that does.
const MANAGERS: &[(&str, &str, &str)] = &[
    ("uv", "uv.lock", "[tool.uv"),
    ("poetry", "poetry.lock", "[tool.poetry"),
    ("pdm", "pdm.lock", "[tool.pdm"),
    ("pipenv", "Pipfile", "[tool.pipenv"),
];

/// The tool, the files that configure it, and its arguments.
const TOOLS: &[(Gate, &str, &str, &str)] = &[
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

/// The programs that a criterion may name, and that an environment may hold.
const PROGRAMS: &str =
    "pytest mypy pyright basedpyright ty ruff flake8 pylint black isort bandit tox nox mkdocs";

pub struct Project<'a> {
    folder: &'a Folder,
    pyproject: String,
    /// All the files that declare or configure tools, without comments.
    declarations: String,
    pub manager: Option<&'static str>,
}

impl<'a> Project<'a> {
    pub fn open(folder: &'a Folder) -> Self {
        let pyproject = folder.read("pyproject.toml");
        let names = folder.names().filter(|name| matches(MANIFESTS, name) || *name == "tox.ini");
        let text = names.map(|name| folder.read(name)).collect::<Vec<_>>().join("\n").to_lowercase();
        let declarations =
            text.lines().filter_map(|line| line.split('#').next()).collect::<Vec<_>>().join("\n");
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

    pub fn missing_install(&self) -> Option<String> {
        // The other managers keep environments out of sight, and plain Python may use the system's.
        let manager = self.manager.filter(|name| matches("uv pdm", name))?;
        let is_needed = self.environment().is_none() && self.declarations.contains("dependenc");
        is_needed.then(|| format!("{manager} {}", if manager == "uv" { "sync" } else { "install" }))
    }

    fn python(&self) -> String {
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
        let programs = ["python", "python3"].into_iter().chain(PROGRAMS.split(' '));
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

    /// uv leaves out optional dependencies unless it is asked for them.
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
    let project = Project::open(folder);
    let mut gates = Gates::new();
    for &(gate, tool, files, arguments) in TOOLS {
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
