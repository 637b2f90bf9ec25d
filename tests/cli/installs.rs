//! With no `setup`, the lock file gives the install command. The package managers here are scripts.

use serde_json::json;

use crate::world::*;

const ADD: &str = r#"echo '{"dependencies": {"money": "1"}}' > package.json"#;
const INSTALL: &str = r#"[ "$1" = install ] || exit 1
    echo "$(basename "$0") $*" >> "$SIDE/installs"
    ! grep -q broken package.json || { echo 'no such package'; exit 1; }
    ! grep -q money package.json || { mkdir -p node_modules/money; touch node_modules/money/index.js; }
    for lock in *lock*; do [ ! -e "$lock" ] || cp package.json "$lock"; done"#;

fn project(files: &[(&str, &str)]) -> Project {
    let story = story(
        1,
        json!({ "verify": "test -f US-001.txt && { ! grep -q money package.json || test -d node_modules/money; }" }),
    );
    let p =
        Project::new(&[story], &[&[("package.json", "{}"), (".gitignore", "node_modules")], files].concat());
    for name in ["npm", "pnpm", "yarn", "bun"] {
        p.program(&p.bin.join(name), INSTALL);
    }
    p
}

#[test]
fn a_new_package_is_installed_in_the_copy_and_in_the_users_tree() {
    for (lock, text, flags, command) in [
        ("package-lock.json", "", "--commit", "npm install --ignore-scripts"),
        ("pnpm-lock.yaml", "", "--network", "pnpm install"),
        ("bun.lock", "", "--commit", "bun install --ignore-scripts"),
        ("yarn.lock", "\n__metadata:\n", "--commit", "yarn install --mode=skip-build"),
    ] {
        let p = project(&[(lock, text)]);
        p.run(&["--commit", flags], &format!("{HONEST}; {ADD}")).stops("complete", 1);
        assert_eq!(p.trace("installs").lines().next(), Some(command));
        assert_eq!(p.trace("installs").lines().count(), 2);
        assert!(p.has("node_modules/money") && p.sh(&format!("git show HEAD:{lock}")).contains("money"));
    }
}

#[test]
fn nothing_is_installed_unless_it_is_needed_and_allowed() {
    let p = project(&[("package-lock.json", "")]);
    p.run(&[], HONEST).stops("complete", 1);
    assert_eq!(p.trace("installs"), "");

    let p = project(&[("package-lock.json", ""), ("ralph-flow.toml", "setup = false")]);
    p.run(&["--max-attempts=1"], &format!("{HONEST}; {ADD}")).exits(1);
    assert_eq!(p.trace("installs"), "");
}

#[test]
fn missing_packages_are_installed_first_and_a_failure_there_is_no_storys() {
    let p = project(&[("package-lock.json", ""), ("package.json", r#"{"dependencies": {"money": "1"}}"#)]);
    p.run(&[], &format!("test -d node_modules/money && {HONEST}")).stops("complete", 1);

    let p = project(&[("package-lock.json", ""), ("package.json", r#"{"dependencies": {"broken": "1"}}"#)]);
    let run = p.run(&[], HONEST).stops("complete", 1);
    assert_has(&run.out, &["packages may be missing"]);
    assert_eq!(run.err.matches("setup: ").count(), 1);
}

#[test]
fn a_story_is_shown_why_its_own_package_cannot_be_installed() {
    let agent = format!(
        "{HONEST}; {ADD}; [ $RALPH_ATTEMPT = 2 ] || sed -i.bak 's/1/broken/' package.json; rm -f *.bak"
    );
    for files in [&[("package-lock.json", "")][..], &[]] {
        let p = project(files);
        p.run(&[], &agent).stops("complete", 2);
        assert_has(&p.prompt("implement", 2), &["no such package"]);
    }
}

#[test]
fn a_project_deep_in_the_tree_is_installed_where_it_is() {
    let p = project(&[("apps/web/ui/package.json", "{}"), ("apps/web/ui/package-lock.json", "")]);
    p.run(&[], &format!("{HONEST}; cd apps/web/ui; {ADD}")).stops("complete", 1);
    assert!(p.has("apps/web/ui/node_modules/money"));
}

#[test]
fn no_agent_is_asked_to_mend_the_network() {
    let p = project(&[("package-lock.json", "")]);
    p.program(&p.bin.join("npm"), "echo 'getaddrinfo ENOTFOUND registry'; exit 1");
    assert_has(
        &p.run(&[], &format!("{HONEST}; {ADD}")).stops("blocked", 1).out,
        &["could not reach the network"],
    );
}
