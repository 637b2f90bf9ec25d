//! The git settings that agents and checks get.

use super::command;
use super::config::{GitConfig, Setting};
use super::reflog::AGENT_ACTION;

/// Stands in for a push address or for a program, and can't exist. Git prints it when a push fails, which says why.
const NOWHERE: &str = "/dev/null/ralph-flow-does-not-let-agents-push/";

/// Variables that mark an agent's commits in the reflog and, unless allowed, make its pushes fail.
pub fn agent_environment(config: &GitConfig, may_push: bool) -> Vec<(&'static str, String)> {
    let mut settings = vec![("core.logAllRefUpdates".to_owned(), "true".to_owned())];
    if !may_push {
        settings.extend(against_pushing(config.all(), || command::is_at_least(2, 46)));
    }
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    // The settings don't go in `GIT_CONFIG_KEY_0`, because Codex may drop variables that have KEY in their name.
    let mut parameters =
        Vec::from_iter(std::env::var("GIT_CONFIG_PARAMETERS").ok().filter(|s| !s.is_empty()));
    parameters.extend(settings.iter().map(|(key, value)| format!("{}={}", quoted(key), quoted(value))));
    vec![("GIT_REFLOG_ACTION", AGENT_ACTION.to_owned()), ("GIT_CONFIG_PARAMETERS", parameters.join(" "))]
}

/// The settings that make a push to each remote fail. `can_clear_lists` says whether this git takes an empty `pushurl`
/// to clear those before it.
fn against_pushing(config: &[Setting], can_clear_lists: impl Fn() -> bool) -> Vec<Setting> {
    let of_remotes = |field: &'static str| {
        let values = config.iter().filter(|(_, value)| !value.is_empty());
        values
            .filter_map(move |(key, value)| Some((key.strip_prefix("remote.")?.strip_suffix(field)?, value)))
    };
    let rewrite = |how: &str, url: &String| (format!("url.{NOWHERE}.{how}"), url.clone());
    let mut settings: Vec<Setting> =
        of_remotes(".url").map(|(_, url)| rewrite("pushInsteadOf", url)).collect();
    for (remote, url) in of_remotes(".pushurl") {
        // Only `insteadOf` applies to a push address, and it would rewrite a fetch that starts alike.
        if !of_remotes(".url").any(|(_, fetched)| fetched.starts_with(url)) {
            settings.push(rewrite("insteadOf", url));
            continue;
        }
        settings.push(rewrite("pushInsteadOf", url));
        let runs_receive_pack =
            url.split_once("://").is_none_or(|(scheme, _)| matches!(scheme, "ssh" | "file"))
                && of_remotes(".receivepack").all(|(other, _)| other != remote);
        settings.push(if can_clear_lists() {
            (format!("remote.{remote}.pushurl"), String::new())
        } else if runs_receive_pack {
            (format!("remote.{remote}.receivepack"), NOWHERE.to_owned())
        } else {
            // Only `git push` reads this, and it fails on the value. It is the last resort, because it
            // also stops a test suite from pushing to a repository of its own.
            ("push.recurseSubmodules".to_owned(), NOWHERE.to_owned())
        });
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_git_is_kept_from_pushing_to_an_address_that_it_fetches_from() {
        for (url, key) in [
            ("git@example.invalid:app", "remote.origin.receivepack"),
            ("https://example.invalid/app", "push.recurseSubmodules"),
        ] {
            let config = ["remote.origin.url", "remote.origin.pushurl"].map(|key| (key.into(), url.into()));
            let settings = against_pushing(&config, || false);
            assert!(settings.contains(&(key.into(), NOWHERE.into())));
            assert!(settings.iter().all(|(key, _)| !key.ends_with(".insteadOf")));
        }
    }
}
