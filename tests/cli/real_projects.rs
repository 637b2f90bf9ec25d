//! Projects that real tools have installed and built. A check in their copy must test the copy, work confined, and harm
//! nothing.

use serde_json::json;

use crate::world::*;

const FALLBACK: &str = "So stories work in place";
/// What `BODY` is at first, in the wrong attempt and in the right one. Their lengths differ, so that Python's caches
/// can tell them apart within one second.
const BODIES: [&str; 3] = ["a + b", "(a * b)", "((b + a))"];

/// A project with a function that adds, and a test of it.
#[derive(Clone, Copy)]
struct Sums<'a> {
    /// The function's file and its text, which has `BODY` for the sum.
    source: (&'a str, &'a str),
    /// The command that the user has run after cloning.
    install: &'a str,
    test: &'a str,
    /// What the test prints when it gets 6 for 5.
    failure: &'a str,
}

impl Sums<'_> {
    fn text(&self, body: &str) -> String {
        self.source.1.replace("BODY", body)
    }

    /// Installs and tests the project as its user would, so that every cache is warm, and commits it.
    fn prepare(&self, p: &Project) {
        p.write(self.source.0, self.text(BODIES[0]));
        p.write_prd(&[story(1, json!({ "acceptanceCriteria": ["Tests pass"], "verify": null }))]);
        p.write("ralph-flow.toml", format!("[gates]\nalways = ['test']\ntest = '{}'\n", self.test));
        p.sh(&format!("({} && {}) >&2", self.install, self.test));
        p.sh("git add -A && git commit -qm project");
        // A copy backdates what was built in the last two seconds, which would force a rebuild and hide a stale one.
        std::thread::sleep(std::time::Duration::from_secs(2));
    }

    /// Plays a wrong attempt and a right one, each of which also runs `extra`. Gives the run and each attempt's folder.
    fn play(&self, p: &Project, extra: &str) -> (Finished, Vec<String>) {
        for attempt in [1, 2] {
            std::fs::write(p.side.join(format!("attempt-{attempt}")), self.text(BODIES[attempt])).unwrap();
        }
        let (path, start) = (self.source.0, p.sh("git rev-parse HEAD"));
        let agent =
            format!(r#"pwd -P >> "$SIDE/places"; cat "$SIDE/attempt-$RALPH_ATTEMPT" > {path}; {extra}"#);
        let run = p.run(&["--no-review", "--commit", "--max-iterations", "2"], &agent).stops("complete", 2);
        assert_lacks(&run.err, &["failed before any work"]);
        assert_has(&p.prompt("implement", 2), &[self.failure]);
        assert_eq!(p.sh(&format!("git rev-list --count {start}..")), "1");
        assert_eq!(p.sh("git show --format= --name-only --relative -- :/ :!prd.json :!progress.txt"), path);
        assert_eq!(p.read(path), self.text(BODIES[2]));
        assert_eq!(p.sh("git status --porcelain"), "");
        (run, p.trace("places").lines().map(str::to_owned).collect())
    }

    /// Checks that the user's test passes on the landed code and fails on wrong code, and so does not test a copy.
    fn still_tests_users_tree(&self, p: &Project) {
        p.sh(&format!("({}) >&2", self.test));
        p.write(self.source.0, self.text(BODIES[1]));
        assert_has(&p.sh(&format!("! ({}) 2>&1", self.test)), &[self.failure]);
    }

    fn plays_in_a_copy(&self, p: &Project, extra: &str) {
        let before = installed_files(p);
        let (run, places) = self.play(p, extra);
        assert_lacks(&(run.out + &run.err), &[FALLBACK, "unconfined"]);
        let copies = p.home.join(".local/state/ralph-flow").display().to_string();
        assert_eq!(places.iter().filter(|place| place.starts_with(&copies)).count(), 2, "{places:?}");
        let after = installed_files(p);
        let changed: Vec<_> = before.symmetric_difference(&after).collect();
        assert!(changed.is_empty(), "{changed:#?}");
    }

    fn works_in_a_copy(&self, p: &Project) {
        self.prepare(p);
        // An agent is not fenced, so its own install and build could write to the user's files.
        let builds = format!(r#"({} && {}) >&2 && touch "$SIDE/built""#, self.install, self.test);
        self.plays_in_a_copy(p, &format!("[ $RALPH_ATTEMPT = 1 ] || {{ {builds}; }}"));
        assert!(p.side.join("built").exists());
        self.still_tests_users_tree(p);
    }

    fn falls_back(&self, p: &Project, why: &str) {
        self.prepare(p);
        let (run, places) = self.play(p, "");
        assert_has(&(run.out + &run.err), &[why, FALLBACK]);
        assert_eq!(places, [p.dir.to_str().unwrap(); 2]);
        self.still_tests_users_tree(p);
    }
}

/// Lists each file that git ignores and each under `$SIDE/outside`, with its size and time, so that any write shows.
fn installed_files(p: &Project) -> std::collections::BTreeSet<String> {
    let script = r#"cd "$(git rev-parse --show-toplevel)" && mkdir -p "$SIDE/outside" &&
        { git ls-files -z --others --ignored --exclude-standard --directory; printf '%s\0' "$SIDE/outside"; } |
        xargs -0 -I@ find @ -name .ralph -prune -o ! -type d -printf '%p %s %T@ %l\n'"#;
    p.sh(script).lines().filter(|line| !line.contains(".ralph/")).map(str::to_owned).collect()
}

fn set_env(p: &mut Project, name: &str, value: impl AsRef<std::path::Path>) {
    p.env.insert(name.to_owned(), value.as_ref().display().to_string());
}

const NODE_TEST: &str =
    "require('node:test')('adds', () => require('node:assert').strictEqual(require('sums')(2, 3), 5));\n";
const NODE: Sums = Sums {
    source: ("packages/sums/index.js", "module.exports = (a, b) => BODY;\n"),
    install: "npm install --offline --no-audit",
    test: "npm test --workspace app",
    failure: "6 !== 5",
};

/// A project of two packages, of which one reaches the other only through `node_modules`.
fn workspaces(version: &str) -> Project {
    let app =
        json!({ "name": "app", "scripts": { "test": "node --test" }, "dependencies": { "sums": version } });
    let files = [
        (".gitignore", "node_modules\n"),
        ("package.json", r#"{"name": "shop", "private": true, "workspaces": ["packages/*"]}"#),
        ("packages/sums/package.json", r#"{"name": "sums", "version": "1.0.0"}"#),
        ("packages/app/package.json", &app.to_string()),
        ("packages/app/add.test.js", NODE_TEST),
    ];
    let p = Project::outside_tmp(&[], &files);
    p.lend(&["node", "npm"]);
    p
}

#[test]
#[ignore = "needs npm"]
fn npm_workspaces() {
    NODE.works_in_a_copy(&workspaces("*"));
}

#[test]
#[ignore = "needs pnpm"]
fn pnpm_workspaces() {
    let p = workspaces("workspace:*");
    p.lend(&["pnpm"]);
    p.write("pnpm-workspace.yaml", "packages: ['packages/*']\n");
    // A package from an archive goes through pnpm's store, and its program gets a script that holds the project's path.
    p.write("tool/package.json", r#"{"name": "tool", "version": "1.0.0", "bin": "run.js"}"#);
    p.write("tool/run.js", "#!/usr/bin/env node\nrequire(process.cwd() + '/add.test.js');\n");
    p.sh("npm pack ./tool && rm -r tool && sed -i 's/node --test/tool/' packages/app/package.json");
    let install = "pnpm add --offline --workspace-root ./tool-1.0.0.tgz && pnpm install --offline";
    Sums { install, test: "pnpm --recursive test", ..NODE }.works_in_a_copy(&p);
}

#[test]
#[ignore = "needs npm and husky"]
fn husky() {
    let p = workspaces("*");
    let package = which("husky").expect("husky is needed").canonicalize().unwrap().with_file_name("");
    p.sh(&format!("npm pack --ignore-scripts '{}' && mv husky-*.tgz husky.tgz", package.display()));
    p.write(
        ".husky/pre-commit",
        "git diff --cached --name-only >> \"$SIDE/hooked\"\nnpm test --workspace app\n",
    );
    let install = "npm pkg set scripts.prepare=husky && npm install --offline --no-audit -D ./husky.tgz && npm run prepare";
    let sums = Sums { install, ..NODE };
    sums.prepare(&p);
    p.sh(r#"rm "$SIDE/hooked""#);
    // An agent's install runs husky again, which writes to git's settings.
    sums.plays_in_a_copy(&p, "npm run prepare");
    assert_has(&p.trace("hooked"), &[NODE.source.0]);
    assert_eq!(p.sh("git config core.hooksPath"), ".husky/_");
    sums.still_tests_users_tree(&p);
}

const PYTHON: Sums = Sums {
    source: ("src/sums/__init__.py", "def add(a, b):\n    return BODY\n"),
    install: "python3 -m venv .venv && .venv/bin/pip install pytest -e .",
    test: ".venv/bin/pytest",
    failure: "assert 6 == 5",
};
const SETUPTOOLS: &str =
    "[build-system]\nrequires = ['setuptools']\nbuild-backend = 'setuptools.build_meta'\n";

/// A Python project with its package under `src`, which its tests can import only once it is installed.
fn python(rest_of_manifest: &str) -> Project {
    let manifest =
        format!("[project]\nname = 'sums'\nversion = '1.0'\nrequires-python = '>=3.11'\n{rest_of_manifest}");
    let files = [
        (".gitignore", ".venv\n__pycache__\n*.egg-info\n"),
        ("pyproject.toml", &*manifest),
        ("tests/test_add.py", "from sums import add\n\ndef test_adds():\n    assert add(2, 3) == 5\n"),
    ];
    let mut p = Project::outside_tmp(&[], &files);
    p.lend(&["python3"]);
    let wheels = std::env::var("WHEEL_DIR").expect("WHEEL_DIR must name a folder of wheels");
    for (name, value) in
        [("PIP_FIND_LINKS", &*wheels), ("PIP_NO_INDEX", "1"), ("UV_FIND_LINKS", &wheels), ("UV_OFFLINE", "1")]
    {
        set_env(&mut p, name, value);
    }
    p
}

#[test]
#[ignore = "needs uv, and wheels in $WHEEL_DIR"]
fn uv() {
    let p = python(&format!(
        "{SETUPTOOLS}[dependency-groups]\ndev = ['pytest']\n[tool.uv]\nno-index = true\nenvironments = [\"sys_platform == 'linux'\"]\n"
    ));
    p.lend(&["uv"]);
    Sums { install: "uv sync", test: "uv run pytest", ..PYTHON }.works_in_a_copy(&p);
}

#[test]
#[ignore = "needs Python, and wheels in $WHEEL_DIR"]
fn editable_pip_install_that_is_activated() {
    let mut p = python(SETUPTOOLS);
    let environment = p.dir.join(".venv");
    let path = format!("{}/bin:{}", environment.display(), p.env["PATH"]);
    set_env(&mut p, "PATH", path);
    set_env(&mut p, "VIRTUAL_ENV", environment);
    Sums { test: "pytest", ..PYTHON }.works_in_a_copy(&p);
}

#[test]
#[ignore = "needs Python, and wheels in $WHEEL_DIR"]
fn editable_pip_install_outside_the_project() {
    let mut p = python(SETUPTOOLS);
    let path = format!("{}/outside/bin:{}", p.side.display(), p.env["PATH"]);
    set_env(&mut p, "PATH", path);
    let install = r#"python3 -m venv "$SIDE/outside" && "$SIDE/outside/bin/pip" install pytest -e ."#;
    Sums { install, test: "pytest", ..PYTHON }.falls_back(&p, "reads the project's own folder");
}

const POETRY: Sums = Sums {
    install: "poetry install && poetry run pip install pytest && test ! -e .venv",
    test: "poetry run pytest",
    ..PYTHON
};
const POETRY_CORE: &str =
    "[build-system]\nrequires = ['poetry-core']\nbuild-backend = 'poetry.core.masonry.api'\n";

#[test]
#[ignore = "needs Poetry, and wheels in $WHEEL_DIR"]
fn poetry() {
    let p = python(POETRY_CORE);
    p.lend(&["poetry"]);
    POETRY.falls_back(&p, "passes only in the project's own folder");
}

/// Poetry names an environment after the project's path, so `setup` gives the copy one of its own.
#[test]
#[ignore = "needs Poetry, and wheels in $WHEEL_DIR"]
fn poetry_with_setup() {
    let p = python(POETRY_CORE);
    p.lend(&["poetry"]);
    POETRY.prepare(&p);
    p.write("ralph-flow.toml", format!("setup = '{}'\n{}", POETRY.install, p.read("ralph-flow.toml")));
    p.sh("git commit -qam setup");
    POETRY.plays_in_a_copy(&p, "");
    POETRY.still_tests_users_tree(&p);
}

const CARGO: Sums = Sums {
    source: ("src/lib.rs", "#[allow(unused_parens)]\npub fn add(a: i32, b: i32) -> i32 { BODY }\n"),
    install: "cargo build",
    test: "cargo test",
    failure: "left: 6",
};

/// A Cargo project whose test finds a file by a path that is compiled in, so a copy can't use the user's build of it.
fn cargo(dependencies: &str) -> Project {
    let test = r#"#[test]
        fn adds() {
            let sum = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sum.txt")).unwrap();
            assert_eq!(sums::add(2, 3), sum.parse::<i32>().unwrap());
        }"#;
    let manifest = format!("[package]\nname = 'sums'\nedition = '2021'\n[dependencies]\n{dependencies}");
    let files = [
        (".gitignore", "target\n"),
        ("Cargo.toml", &*manifest),
        ("tests/add.rs", test),
        ("tests/sum.txt", "5"),
    ];
    let p = Project::outside_tmp(&[], &files);
    p.lend(&["cargo", "rustc", "rustdoc"]);
    p
}

fn write_library(p: &Project, folder: &str) {
    p.write(&format!("{folder}/Cargo.toml"), "[package]\nname = 'same'\nedition = '2021'\n");
    p.write(&format!("{folder}/src/lib.rs"), "pub fn same(number: i32) -> i32 { number }\n");
}

const WITH_LIBRARY: Sums =
    Sums { source: ("src/lib.rs", "pub fn add(a: i32, b: i32) -> i32 { same::same(0 + BODY) }\n"), ..CARGO };

#[test]
#[ignore = "needs Cargo and a linker"]
fn cargo_with_a_warm_target_folder() {
    CARGO.works_in_a_copy(&cargo(""));
}

#[test]
#[ignore = "needs Cargo and a linker"]
fn cargo_with_a_shared_target_folder() {
    let mut p = cargo("");
    let shared = p.side.join("outside");
    set_env(&mut p, "CARGO_TARGET_DIR", shared);
    CARGO.works_in_a_copy(&p);
}

#[test]
#[ignore = "needs Cargo and a linker"]
fn sibling_dependency() {
    let p = cargo("same = { path = '../same' }");
    write_library(&p, "../same");
    WITH_LIBRARY.works_in_a_copy(&p);
}

#[test]
#[ignore = "needs Cargo and a linker"]
fn subfolder_of_a_repository() {
    let mut p = cargo("same = { path = '../../same' }");
    p.sh("mkdir -p apps/sums && git mv Cargo.toml tests apps/sums");
    write_library(&p, "same");
    p.dir.push("apps/sums");
    WITH_LIBRARY.works_in_a_copy(&p);
}

#[test]
#[ignore = "needs Cargo and a linker"]
fn submodules() {
    let p = cargo("same = { path = 'outer/same' }");
    write_library(&p, "../same");
    p.sh(r#"git config --global protocol.file.allow always
        (cd ../same && git init -q && git add -A && git commit -qm same) && git init -q ../outer &&
        (cd ../outer && git submodule -q add ../same && git commit -qm outer) &&
        git submodule -q add ../outer && git submodule -q update --init --recursive"#);
    let before = p.sh("git submodule status --recursive");
    // Builds often ask git about their submodules.
    let test = "git submodule foreach --recursive git diff --exit-code HEAD && cargo test";
    Sums { test, ..WITH_LIBRARY }.works_in_a_copy(&p);
    assert_eq!(p.sh("git submodule status --recursive"), before);
}

#[test]
#[ignore = "needs Go"]
fn go() {
    let test = "package sums\n\nimport \"testing\"\n\nfunc TestAdd(t *testing.T) {\n\
        \tif sum := Add(2, 3); sum != 5 {\n\t\tt.Fatal(\"got\", sum)\n\t}\n}\n";
    let p = Project::outside_tmp(&[], &[("go.mod", "module sums\n\ngo 1.21\n"), ("add_test.go", test)]);
    p.lend(&["go"]);
    // With telemetry on, Go leaves a process behind that reports on its use.
    p.sh("go telemetry off");
    let source = ("add.go", "package sums\n\nfunc Add(a, b int) int { return BODY }\n");
    Sums { source, install: "go build ./...", test: "go test ./...", failure: "got 6" }.works_in_a_copy(&p);
}

const C: Sums = Sums {
    source: ("src/add.c", "int add(int a, int b) { return BODY; }\n"),
    install: "cmake -B build",
    test: "cmake --build build && ctest --test-dir build --output-on-failure",
    failure: "got 6",
};

fn c_project() -> Project {
    let lists = "cmake_minimum_required(VERSION 3.20)\nproject(sums C)\nenable_testing()\n\
        add_executable(adds tests/adds.c src/add.c)\nadd_test(NAME adds COMMAND adds)\n";
    let test = "#include <stdio.h>\nint add(int, int);\n\
        int main(void) { printf(\"got %d\\n\", add(2, 3)); return add(2, 3) != 5; }\n";
    let p = Project::outside_tmp(
        &[],
        &[(".gitignore", "build\n"), ("CMakeLists.txt", lists), ("tests/adds.c", test)],
    );
    p.lend(&["cmake", "ctest"]);
    p
}

#[test]
#[ignore = "needs CMake, make and a C compiler"]
fn cmake_with_make() {
    C.works_in_a_copy(&c_project());
}

/// Ninja's files spell the space in the project's path in a way of their own.
#[test]
#[ignore = "needs CMake, Ninja and a C compiler"]
fn cmake_with_ninja() {
    Sums { install: "cmake -B build -G Ninja", ..C }.works_in_a_copy(&c_project());
}

/// The build beside the project is up to date, so it reads none of the user's files and passes whatever a copy holds.
#[test]
#[ignore = "needs CMake, Ninja and a C compiler"]
fn cmake_with_its_build_beside_the_project() {
    let test = "cmake --build ../build && ctest --test-dir ../build --output-on-failure";
    Sums { install: "cmake -B ../build -G Ninja", test, ..C }.falls_back(&c_project(), "code is garbled");
}

/// Once the test has been built from the user's tree, `make` passes without reading that tree again.
#[test]
#[ignore = "needs make and a C compiler"]
fn makefile_that_names_the_projects_folder() {
    let p = c_project();
    let recipe = format!("cc -o $@ tests/adds.c '{}/src/add.c'", p.dir.display());
    p.write("Makefile", format!("build/adds: tests/adds.c src/add.c\n\t{recipe}\n"));
    Sums { install: "mkdir build", test: "make && build/adds", ..C }
        .falls_back(&p, "reads the project's own folder");
}

/// Ends the Gradle daemons that have noted their ids, even if the test fails.
struct Daemons<'a>(&'a Project);

impl Drop for Daemons<'_> {
    fn drop(&mut self) {
        for pid in self.0.survivors() {
            self.0.sh(&format!("kill -9 {pid} || true"));
        }
    }
}

#[test]
#[ignore = "needs Gradle, a JDK and Debian's junit4"]
fn gradle_with_the_users_daemon_and_a_configuration_cache() {
    let build = r#"plugins { id 'java' }
        dependencies { testImplementation files('/usr/share/java/junit4.jar', '/usr/share/java/hamcrest.jar') }
        test { testLogging.exceptionFormat = 'full' }
        compileJava.doFirst { new File(System.getenv('SIDE'), 'pids') << "${ProcessHandle.current().pid()}\n" }"#;
    let test = "public class SumsTest {\n\
        @org.junit.Test public void adds() { org.junit.Assert.assertEquals(5, Sums.add(2, 3)); }\n}\n";
    let properties =
        "org.gradle.configuration-cache=true\norg.gradle.jvmargs=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC\n";
    let files = [
        (".gitignore", ".gradle\nbuild\n"),
        ("settings.gradle", "rootProject.name = 'sums'\n"),
        ("gradle.properties", properties),
        ("build.gradle", build),
        ("src/test/java/SumsTest.java", test),
    ];
    let mut p = Project::outside_tmp(&[], &files);
    p.lend(&["gradle"]);
    // Java takes the home folder from the system's list of users, and not from `HOME`.
    let (home, java) = (p.home.join(".gradle"), which("gradle").unwrap().with_file_name("java"));
    set_env(&mut p, "GRADLE_USER_HOME", home);
    set_env(&mut p, "JAVA_HOME", java.canonicalize().unwrap().ancestors().nth(2).unwrap());
    let _daemons = Daemons(&p);
    let source =
        ("src/main/java/Sums.java", "class Sums { static int add(int a, int b) { return BODY; } }\n");
    let sums = Sums { source, install: "true", test: "gradle --offline test", failure: "but was:<6>" };
    sums.prepare(&p);
    let users_daemon = p.survivors();
    sums.plays_in_a_copy(&p, "");
    assert_eq!(p.survivors(), users_daemon);
    sums.still_tests_users_tree(&p);
}

/// A project whose files git stores through a filter. Its test also reads one such file that the story leaves alone.
const FILTERED: Sums = Sums {
    source: ("data/add.sh", "add() { a=$1 b=$2; echo $((BODY)); }\n"),
    install: "true",
    test: "sh test.sh",
    failure: "got 6",
};

fn filtered(program: &str, attributes: &str, start: &str) -> Project {
    let test = r#". data/add.sh; echo "got $(add 2 3)"; test "$(add 2 3)" = "$(cat data/sum)""#;
    let p = Project::outside_tmp(&[], &[("test.sh", test)]);
    p.lend(&[program]);
    p.sh(start);
    p.write(".gitattributes", format!("data/* {attributes}\n"));
    p.write("data/sum", "5\n");
    FILTERED.prepare(&p);
    // The agent's own git must be able to use the filter in both directions.
    let uses_git =
        r#"rm data/sum; git checkout data/sum; git add -A; git status --porcelain >> "$SIDE/status""#;
    FILTERED.plays_in_a_copy(&p, uses_git);
    assert_eq!(p.trace("status"), "M  data/add.sh\n".repeat(2));
    // What the commit stores must be enough to get the file back.
    p.sh("rm data/add.sh && git checkout data/add.sh");
    assert_eq!(p.read("data/add.sh"), FILTERED.text(BODIES[2]));
    FILTERED.still_tests_users_tree(&p);
    p
}

#[test]
#[ignore = "needs git-lfs"]
fn lfs() {
    let p = filtered("git-lfs", "filter=lfs diff=lfs merge=lfs -text", "git lfs install --local");
    let digest = p.sh(r#"sha256sum < "$SIDE/attempt-2" | cut -d' ' -f1"#);
    assert_has(&p.sh("git cat-file blob HEAD:data/add.sh"), &[&format!("oid sha256:{digest}")]);
}

#[test]
#[ignore = "needs git-crypt"]
fn git_crypt() {
    let p = filtered("git-crypt", "filter=git-crypt diff=git-crypt", "git-crypt init");
    let stored = p.sh("git cat-file blob HEAD:data/add.sh");
    assert!(stored.starts_with("\0GITCRYPT\0"), "{stored}");
    assert_lacks(&stored, &["echo"]);
}
