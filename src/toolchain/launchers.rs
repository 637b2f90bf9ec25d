//! How a project starts its own copy of a program that a criterion names.

use super::folder::Folder;
use super::python;
use super::tools::{self, Home};

/// The homes that are a folder of the project.
const FOLDERS: &[(Home, &str)] = &[(Home::NodeModules, "node_modules/.bin"), (Home::Composer, "vendor/bin")];

/// Each program that the folder has its own copy of, with the words that start that copy.
pub fn of(folder: &Folder) -> Vec<(&'static str, String)> {
    let mut launchers = python::PythonProject::open(folder).launchers();
    for (home, place) in FOLDERS.iter().filter(|(_, place)| folder.path.join(place).is_dir()) {
        let installed =
            tools::kept_in(*home).filter(|program| folder.path.join(place).join(program).exists());
        launchers.extend(installed.map(|program| (program, format!("{place}/{program}"))));
    }
    let gemfile = folder.read("Gemfile");
    let bundled = tools::kept_in(Home::Bundler).filter(|gem| gemfile.contains(gem));
    launchers.extend(bundled.map(|gem| (gem, format!("bundle exec {gem}"))));
    launchers
}
