//! How a project shows its pages while it is being developed.

use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::{node, python, scripts};

/// The names that a script which serves the site goes by, best first.
const SCRIPTS: [&str; 3] = ["dev", "serve", "start"];
/// These programs open a window or a simulator, or start containers that outlive the check.
const NO_SERVERS: &str =
    "electron electron-vite electron-forge tauri expo react-native docker docker-compose";
/// These words show that a script runs several programs at once.
const LAUNCHERS: &str =
    "concurrently run-p npm-run-all turbo nx lerna --parallel -r --recursive foreman overmind";
const PAGE_FOLDERS: [&str; 5] = ["public", "site", "www", "src", "docs"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Site {
    /// A command that starts one server, which may be given any port.
    Server(String),
    /// A command that starts several programs. They find each other by their usual ports, so those must stay.
    Servers(String),
    /// One server, whose database is among the project's files. A copy has its own, which may be migrated.
    WithDatabase { serve: String, migrate_and_serve: String },
    /// The first page of a site with no server, from the project's folder.
    File(String),
}

/// Finds how to show the project's site. The root's own server comes first, then that of a project in one of its
/// `folders`, then a plain page.
pub fn find(root: &Folder, folders: &[Folder]) -> Option<Site> {
    // Where there is a back end and a front end, the one with the pages comes first.
    let has_pages = |folder: &&Folder| {
        folder.has("index.html next.config.* astro.config.* svelte.config.* vite.config.*")
    };
    let nested = folders.iter().filter(has_pages).chain(folders);
    [root]
        .into_iter()
        .chain(nested)
        .find_map(|folder| django(folder).or_else(|| rails(folder)).or_else(|| script(folder)))
        .or_else(|| file(root))
}

fn script(folder: &Folder) -> Option<Site> {
    let manager = node::Package::open(folder)?.manager;
    let all = scripts::package(folder);
    let name = SCRIPTS.into_iter().find(|name| {
        !all.body(name).is_empty() && !all.runs(name, NO_SERVERS) && !scripts::acts_outside(&all, name)
    })?;
    let command = folder.entered(&format!("{manager} run {name}"));
    let starts_several =
        all.runs(name, LAUNCHERS) || all.body(name).replace("&&", "").replace(">&", "").contains('&');
    Some(if starts_several { Site::Servers(command) } else { Site::Server(command) })
}

fn django(folder: &Folder) -> Option<Site> {
    folder.find("manage.py")?;
    let manage = format!("{} manage.py", python::PythonProject::open(folder).python());
    let settings: String = folder.children().map(|name| folder.child(name).read("settings.py")).collect();
    let migrate = has_own_database(&settings).then(|| format!("{manage} migrate --noinput"));
    Some(server(folder, migrate.as_deref(), &format!("{manage} runserver --noreload 127.0.0.1:$PORT")))
}

fn rails(folder: &Folder) -> Option<Site> {
    folder.find("config.ru").and_then(|_| folder.child("bin").find("rails").map(drop))?;
    let migrate =
        has_own_database(&folder.child("config").read("database.yml")).then_some("bin/rails db:prepare");
    // A copy has the pid file of the user's own server, if that is running.
    let serve = "bin/rails server --binding 127.0.0.1 --port $PORT --pid tmp/pids/ralph-flow.pid";
    Some(server(folder, migrate, serve))
}

fn server(folder: &Folder, migrate: Option<&str>, serve: &str) -> Site {
    match migrate {
        Some(migrate) => Site::WithDatabase {
            serve: folder.entered(serve),
            migrate_and_serve: folder.entered(&format!("{migrate} && {serve}")),
        },
        None => Site::Server(folder.entered(serve)),
    }
}

/// Whether these settings name SQLite, and no way to another database.
fn has_own_database(settings: &str) -> bool {
    let others = ["postgres", "mysql", "oracle", "trilogy", "database_url", "env.db"];
    let settings = settings.to_lowercase();
    let mut lines = settings.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines.clone().any(|line| line.contains("sqlite"))
        && !lines.any(|line| others.iter().any(|other| line.contains(other)))
        && std::env::var_os("DATABASE_URL").is_none()
}

fn file(root: &Folder) -> Option<Site> {
    let pages =
        PAGE_FOLDERS.into_iter().filter(|name| root.has(name)).map(|name| format!("{name}/index.html"));
    ["index.html".to_owned()]
        .into_iter()
        .chain(pages)
        .find(|page| root.path.join(page).is_file())
        .map(Site::File)
}
