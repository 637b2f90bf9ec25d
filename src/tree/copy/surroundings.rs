//! What a project finds around itself: the folders above it, and the variables of its tools.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::base::{files, text};
use crate::git::Project;

/// How many of the folders above the project are imitated.
const LEVELS: usize = 3;
/// A folder with more entries, as `/tmp` may be, is no home of related projects.
const MOST_NEIGHBOURS: usize = 1000;

/// Where a copy of the folder `original` goes in `place`. It keeps its own name and those of the nearest folders above
/// it.
pub(super) fn root_in(place: &Path, original: &Path) -> PathBuf {
    let names: Vec<_> = original.iter().skip(1).collect();
    // At least one name is dropped where possible, because the copy's path would otherwise end in the original's.
    let kept = names.len().saturating_sub(1).clamp(1, LEVELS).min(names.len());
    names[names.len() - kept..].iter().fold(place.join("tree"), |path, name| path.join(name))
}

/// Links all that lies beside the project and the folders above it, so that `../lib`, a parent's `CLAUDE.md` or a
/// workspace's manifest is found from the copy as from the project.
pub(super) fn link_neighbours(place: &Path, original: &Path, copy: &Path) -> Result<()> {
    std::fs::create_dir_all(copy).with_context(|| format!("cannot create {}", copy.display()))?;
    let above = copy.ancestors().skip(1).take_while(|folder| *folder != place);
    for (ours, theirs) in above.zip(original.ancestors().skip(1)) {
        let neighbours = files::entries(theirs);
        // If the folder is above the copy too, tools that search upward come to it anyway, and would read its settings
        // twice.
        let is_above_copy = place.starts_with(theirs);
        let is_wanted = |path: &&PathBuf| {
            let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            !path.ends_with(".git") && (!is_above_copy || (!is_hidden && !path.ends_with("CLAUDE.md")))
        };
        for neighbour in neighbours.iter().filter(|_| neighbours.len() <= MOST_NEIGHBOURS).filter(is_wanted) {
            // The call fails where the link, or a folder on the way to the copy, is there already.
            let _ =
                std::os::unix::fs::symlink(neighbour, ours.join(neighbour.file_name().unwrap_or_default()));
        }
    }
    Ok(())
}

/// The variables that keep a copy's tools apart from the user's, and from those of other copies.
pub(super) fn variables(users: &Project, copy: &Project) -> Vec<(&'static str, String)> {
    // The tools' folder is inside the tree, because an agent's sandbox can write nowhere else.
    let own = copy.root.join(".ralph/copy");
    let name = text::digest(copy.root.as_os_str().as_encoded_bytes());
    let mut variables = vec![("COMPOSE_PROJECT_NAME", format!("ralph-flow-{name}"))];
    // In a build folder that trees share, Cargo would mistake one tree's build for another's.
    for (variable, other, key) in [
        ("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "target-dir"),
        ("CARGO_BUILD_BUILD_DIR", "CARGO_BUILD_BUILD_DIR", "build-dir"),
    ] {
        let set = [variable, other]
            .iter()
            .find_map(std::env::var_os)
            .map(|path| files::resolved(&users.dir.join(path)));
        if set
            .or_else(|| cargo_setting(&users.dir, key))
            .is_some_and(|folder| !folder.starts_with(&users.root))
        {
            variables.push((variable, own.join(key).display().to_string()));
        }
    }
    // The copy gets its own Gradle daemon, because the user's would build what it has cached of their tree.
    if ["gradlew", "build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"]
        .iter()
        .any(|it| users.dir.join(it).exists())
    {
        let (earlier, registry) = (std::env::var("GRADLE_OPTS").unwrap_or_default(), own.join("gradle"));
        variables.push((
            "GRADLE_OPTS",
            format!("{earlier} \"-Dorg.gradle.daemon.registry.base={}\"", registry.display()),
        ));
    }
    variables
}

/// The folder that a key under `[build]` names in the nearest of Cargo's config files that has it.
fn cargo_setting(project: &Path, key: &str) -> Option<PathBuf> {
    let home = std::env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cargo")));
    let folders = project.ancestors().map(|folder| folder.join(".cargo")).chain(home);
    folders.flat_map(|folder| ["config.toml", "config"].map(|name| folder.join(name))).find_map(|file| {
        let config: toml::Table = std::fs::read_to_string(&file).ok()?.parse().ok()?;
        Some(files::resolved(&file.parent()?.parent()?.join(config.get("build")?.get(key)?.as_str()?)))
    })
}

#[test]
fn a_copy_keeps_the_projects_name_and_never_its_whole_path() {
    for (original, copy) in
        [("/app", "app"), ("/code/app", "app"), ("/home/me/app", "me/app"), ("/a/b/c/d/app", "c/d/app")]
    {
        assert_eq!(root_in("/1".as_ref(), original.as_ref()), Path::new("/1/tree").join(copy));
    }
}
