//! How a project starts its own copy of a program that a criterion names.

use super::folder::Folder;
use super::python;

/// Programs that are installed into a folder of the project.
const INSTALLED: &[(&str, &str)] = &[
    (
        "node_modules/.bin",
        "tsc vue-tsc tsgo svelte-check vitest jest mocha ava tsx playwright cypress eslint stylelint biome oxlint \
         prettier markdownlint vite next astro nuxt ng turbo nx",
    ),
    ("vendor/bin", "phpunit pest phpstan psalm phpcs pint"),
];
const GEMS: &str = "rspec rubocop standardrb rake rails srb";

/// Each program that the folder has its own copy of, with the words that start that copy.
pub fn of(folder: &Folder) -> Vec<(&'static str, String)> {
    let mut launchers = python::Project::open(folder).launchers();
    for (place, programs) in INSTALLED.iter().filter(|(place, _)| folder.path.join(place).is_dir()) {
        let installed = programs.split(' ').filter(|program| folder.path.join(place).join(program).exists());
        launchers.extend(installed.map(|program| (program, format!("{place}/{program}"))));
    }
    let gemfile = folder.read("Gemfile");
    let bundled = GEMS.split(' ').filter(|gem| gemfile.contains(gem));
    launchers.extend(bundled.map(|gem| (gem, format!("bundle exec {gem}"))));
    launchers
}
