//! The shape of the source: which way imports run, and what things are called.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use petgraph::graph::DiGraph;
use regex::Regex;

use crate::docs::{files_under, in_repository, read};

#[test]
fn imports_run_down_the_architectures_list() {
    let page = read("docs/architecture.md");
    let table = page.split("## ").find(|section| section.starts_with("Modules")).unwrap();
    let modules: Vec<&str> =
        table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    assert_eq!(modules.len(), in_repository("src").read_dir().unwrap().count() - ["main.rs", "lib.rs"].len());
    let path_or_group = regex::Regex::new(r"crate::(\w+|\{[^;]*)").unwrap();
    for (index, module) in modules.iter().enumerate() {
        let folder = in_repository("src").join(module);
        for file in if folder.is_dir() { files_under(&folder) } else { vec![folder.with_extension("rs")] } {
            let source = std::fs::read_to_string(&file).unwrap();
            let paths = path_or_group.find_iter(&source).map(|found| found.as_str());
            let names: Vec<&str> =
                paths.flat_map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_')).collect();
            for above in &modules[..index] {
                assert!(!names.contains(above), "{} imports {above}", file.display());
            }
        }
    }
}

/// Each source file with its text, without its comments and its own tests.
fn sources() -> BTreeMap<PathBuf, String> {
    let comment = Regex::new(r"(?m)^\s*//.*").unwrap();
    let code = |file: PathBuf| {
        let text = std::fs::read_to_string(&file).unwrap();
        let code = comment.replace_all(text.split("mod tests {").next().unwrap(), "").into_owned();
        (file, code)
    };
    let is_source =
        |file: &PathBuf| file.extension().is_some_and(|it| it == "rs") && !file.ends_with("tests.rs");
    files_under(&in_repository("src")).into_iter().filter(is_source).map(code).collect()
}

#[test]
fn no_files_of_one_folder_import_each_other_in_a_circle() {
    let sources = sources();
    let mut graph = DiGraph::<&Path, ()>::new();
    let nodes: BTreeMap<_, _> = sources.keys().map(|file| (file.clone(), graph.add_node(file))).collect();
    let import = Regex::new(r"super::(\{[^;]*|\w+)").unwrap();
    let export = Regex::new(r"use (?:self::)?(\w+)::([^;]*);").unwrap();
    let words = |text: &str| -> Vec<String> {
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
        words.filter(|word| !["", "self"].contains(word)).map(str::to_owned).collect()
    };
    for (file, code) in sources.iter().filter(|(file, _)| !file.ends_with("mod.rs")) {
        let parent = sources.get(&file.with_file_name("mod.rs")).map_or("", String::as_str);
        for name in import.captures_iter(code).flat_map(|found| words(&found[1])) {
            let passed_on = export.captures_iter(parent).find(|found| words(&found[2]).contains(&name));
            let sibling = passed_on.map_or(name, |found| found[1].to_owned());
            if let Some(&target) = nodes.get(&file.with_file_name(format!("{sibling}.rs"))) {
                graph.add_edge(nodes[file], target, ());
            }
        }
    }
    assert!(graph.edge_count() > 100);
    for circle in petgraph::algo::tarjan_scc(&graph) {
        assert!(circle.len() == 1, "{:?}", Vec::from_iter(circle.iter().map(|node| graph[*node])));
    }
}

#[test]
fn no_two_types_have_one_name() {
    let definition = Regex::new(r"(?m)^(?:pub\S* )?(?:struct|enum|trait|type) (\w+)").unwrap();
    let mut seen = BTreeMap::new();
    // A build without the `temporal` feature has `absent.rs` in place of other files, so it repeats their types' names.
    for (file, code) in sources().iter().filter(|(file, _)| !file.ends_with("absent.rs")) {
        for found in definition.captures_iter(code) {
            let other = seen.insert(found[1].to_owned(), file.clone());
            assert_eq!(other, None, "{} is in {} too", &found[1], file.display());
        }
    }
}
