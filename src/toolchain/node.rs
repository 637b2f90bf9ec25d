//! Detecting the gates of a project that uses npm, pnpm, yarn or bun.

use serde_json::Value;

use super::folder::{Folder, in_turn, matches};
use super::gate::{Gate, Gates};
use super::{scripts, spelling};
use crate::base::yaml;

pub const EXTENSIONS: &str = "js jsx mjs cjs ts tsx mts cts vue svelte astro";

/// Words of a script that runs the scripts of a workspace's members.
const ACROSS_MEMBERS: &str = "turbo nx lerna --workspaces -ws workspaces -r --recursive --filter*";

const LOCK_FILES: &[(&str, &str)] = &[
    ("pnpm", "pnpm-lock.yaml pnpm-workspace.yaml"),
    ("bun", "bun.lock bun.lockb bunfig.toml"),
    ("yarn", "yarn.lock .yarnrc.yml"),
];

/// The tools for a gate that has no script. A row has the gate, the package that must be declared, the files of which
/// one must exist, and the command.
const TOOLS: &[(Gate, &str, &str, &str)] = &[
    (Gate::Test, "vitest", "package.json", "vitest run"),
    (Gate::Test, "jest", "package.json", "jest"),
    (Gate::Test, "mocha", "test .mocharc*", "mocha"),
    (Gate::Test, "@angular/cli", "karma.conf.js tsconfig.spec.json", "ng test --watch=false"),
    (Gate::Lint, "eslint", "eslint.config.* .eslintrc*", "eslint ."),
    (Gate::Lint, "@biomejs/biome", "biome.json*", "biome lint ."),
    (Gate::Lint, "oxlint", "package.json", "oxlint"),
    (Gate::Format, "prettier", "package.json", "prettier --check ."),
    (Gate::Format, "@biomejs/biome", "biome.json*", "biome format ."),
];

pub struct Package<'a> {
    folder: &'a Folder,
    manifest: Value,
    pub manager: &'static str,
}

impl<'a> Package<'a> {
    pub fn open(folder: &'a Folder) -> Option<Self> {
        let manifest = folder.has("package.json").then(|| folder.json("package.json"))?;
        // A member of a workspace has no lock file of its own.
        let inherited = || manager(&folder.root().filter(|_| !folder.has("package-lock.json"))?);
        Some(Self { folder, manager: manager(folder).or_else(inherited).unwrap_or("npm"), manifest })
    }

    pub fn depends_on(&self, name: &str) -> bool {
        self.dependencies().any(|declared| declared == name)
    }

    fn dependencies(&self) -> impl Iterator<Item = &String> {
        ["dependencies", "devDependencies"]
            .into_iter()
            .filter_map(|key| self.manifest[key].as_object())
            .flat_map(|table| table.keys())
    }

    /// Whether this package, or a member of its workspace, declares a dependency that is not installed.
    pub fn lacks_packages(&self) -> bool {
        let lacks_any = |package: &Package| {
            let is_installed = |name: &String| {
                package.folder.path.ancestors().any(|folder| folder.join("node_modules").join(name).exists())
            };
            !package.dependencies().all(is_installed)
        };
        let members = self.members();
        !self.folder.has(".pnp.cjs")
            && (lacks_any(self) || members.iter().filter_map(Package::open).any(|it| lacks_any(&it)))
    }

    /// The command that runs an installed tool. It never uses `npx`, which would download a missing one.
    fn tool(&self, command: &str) -> String {
        match self.manager {
            "pnpm" => format!("pnpm exec {command}"),
            "yarn" => format!("yarn run {command}"),
            _ if self.folder.relative.is_empty() && !self.has_installed(command) => command.to_owned(),
            _ => format!("node_modules/.bin/{command}"),
        }
    }

    fn has_installed(&self, command: &str) -> bool {
        command
            .split(' ')
            .next()
            .is_some_and(|program| self.folder.path.join("node_modules/.bin").join(program).exists())
    }

    /// Whether the tsconfig only lists other projects, in which case `tsc` checks nothing without `--build`.
    fn has_only_references(&self) -> bool {
        let config = self.folder.json("tsconfig.json");
        let is_empty = |key: &str| config[key].as_array().map(Vec::is_empty);
        let lists = [is_empty("files"), is_empty("include")];
        is_empty("references") == Some(false) && !lists.contains(&Some(false))
    }

    fn script(&self, gate: Gate) -> Option<&'static str> {
        let scripts = scripts::package(self.folder);
        let name = scripts.pick(gate)?;
        let mut words = scripts.body(name).split_whitespace();
        let is_bare_tsc = words.next().is_some_and(|program| matches("tsc vue-tsc", program))
            && words.all(|word| word.starts_with('-') && !matches("-b --build -p --project*", word));
        (gate != Gate::Typecheck || !is_bare_tsc || !self.has_only_references()).then_some(name)
    }

    /// The folders of the workspace's packages.
    fn members(&self) -> Vec<Folder> {
        let listed = &self.manifest["workspaces"];
        let listed = listed
            .get("packages")
            .unwrap_or(listed)
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let pnpm = yaml::parse(&self.folder.read("pnpm-workspace.yaml"));
        let entries = pnpm["packages"].as_vec().into_iter().flatten().filter_map(|entry| entry.as_str());
        let mut members = Vec::new();
        for pattern in listed.chain(entries).map(|entry| entry.trim_start_matches("./")) {
            match pattern.split_once("/*") {
                Some((parent, _)) => {
                    let parent = self.folder.child(parent);
                    members.extend(parent.children().map(|name| parent.child(name)));
                }
                None if pattern != "." => members.push(self.folder.child(pattern)),
                None => {}
            }
        }
        members.retain(|member| member.has("package.json"));
        members
    }

    /// The command that runs the gate's script in each member that has one.
    fn across(&self, members: &[Package], gate: Gate) -> Option<String> {
        let picked: Vec<_> = members.iter().map(|member| member.script(gate)).collect();
        let name = picked.iter().flatten().next()?;
        let agrees = |(member, picked): (&Package, &Option<&str>)| match picked {
            Some(own) => own == name,
            None => member.manifest["scripts"].get(name).is_none(),
        };
        match self.manager {
            "npm" if members.iter().zip(&picked).all(agrees) => {
                Some(format!("npm run {name} --workspaces --if-present"))
            }
            "pnpm" if members.iter().zip(&picked).all(agrees) => Some(format!("pnpm --recursive run {name}")),
            manager => {
                let each = members.iter().zip(&picked).filter_map(|(member, name)| {
                    let path = member.folder.path.strip_prefix(&self.folder.path).ok()?.to_str()?;
                    Some(format!("cd {} && {manager} run {}", shell_words::quote(path), (*name)?))
                });
                in_turn(&each.collect::<Vec<_>>())
            }
        }
    }
}

fn manager(folder: &Folder) -> Option<&'static str> {
    let manifest = folder.json("package.json");
    let declared = manifest["packageManager"].as_str().and_then(|value| value.split('@').next());
    let named = ["npm", "pnpm", "yarn", "bun"].into_iter().find(|name| Some(*name) == declared);
    named.or_else(|| LOCK_FILES.iter().find(|(_, files)| folder.has(files)).map(|(name, _)| *name))
}

/// The packages of the workspace that this folder is the root of.
pub fn members(folder: &Folder) -> Vec<Folder> {
    Package::open(folder).map(|package| package.members()).unwrap_or_default()
}

/// Whether a command of the root's runs the same script in this member of its workspace.
pub fn reaches(root: &Folder, command: &str, member: &Folder) -> bool {
    let plain = spelling::plain(command);
    let is_across = plain.split(' ').any(|word| matches(ACROSS_MEMBERS, word))
        || plain.strip_prefix("run ").is_some_and(|name| scripts::package(root).runs(name, ACROSS_MEMBERS));
    is_across && members(root).iter().any(|one| one.path == member.path)
}

/// The gates that the package, or else the members of its workspace, have scripts for.
pub fn scripts(folder: &Folder) -> Gates {
    let Some(package) = Package::open(folder) else { return Gates::new() };
    let folders = package.members();
    let members: Vec<Package> = folders.iter().filter_map(Package::open).collect();
    let command = |gate| match package.script(gate) {
        Some(name) => Some(format!("{} run {name}", package.manager)),
        None => package.across(&members, gate),
    };
    Gate::ALL.into_iter().filter_map(|gate| Some((gate, command(gate)?))).collect()
}

/// The gates that the package's declared tools provide.
pub fn tools(folder: &Folder) -> Gates {
    let mut gates = Gates::new();
    let Some(package) = Package::open(folder) else { return gates };
    for (gate, dependency, files, command) in TOOLS {
        if package.depends_on(dependency) && folder.has(files) {
            gates.entry(*gate).or_insert_with(|| package.tool(command));
        }
    }
    let checker = ["svelte-check", "vue-tsc", "typescript"].into_iter().find(|name| package.depends_on(name));
    if folder.has("tsconfig.json") && (checker.is_some() || package.has_installed("tsc")) {
        let mode = if package.has_only_references() { "--build" } else { "--noEmit" };
        let command = match checker {
            Some("svelte-check") => "svelte-check".to_owned(),
            Some("vue-tsc") => format!("vue-tsc {mode}"),
            _ => format!("tsc {mode}"),
        };
        gates.insert(Gate::Typecheck, package.tool(&command));
    }
    if package.manager == "bun" {
        gates.entry(Gate::Test).or_insert_with(|| "bun test".to_owned());
    }
    gates
}
