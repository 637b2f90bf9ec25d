//! The git settings that agents and checks get.

use super::branch::AGENT_ACTION;

/// Variables that mark an agent's commits in the reflog and, unless allowed, make its pushes fail.
pub fn agent_environment(config: &[(String, String)], may_push: bool) -> Vec<(&'static str, String)> {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    // Not `GIT_CONFIG_KEY_0`: Codex may drop variables that have KEY in their name.
    let mut settings = Vec::from_iter(std::env::var("GIT_CONFIG_PARAMETERS").ok().filter(|s| !s.is_empty()));
    settings.push("'core.logAllRefUpdates'='true'".to_owned());
    for (key, url) in config.iter().filter(|(key, _)| !may_push && key.starts_with("remote.")) {
        let rewrite = match key.rsplit('.').next() {
            Some("url") => "pushInsteadOf",
            Some("pushurl") => "insteadOf",
            _ => continue,
        };
        settings
            .push(format!("'url./dev/null/ralph-flow-does-not-let-agents-push/.{rewrite}'={}", quoted(url)));
    }
    vec![("GIT_REFLOG_ACTION", AGENT_ACTION.to_owned()), ("GIT_CONFIG_PARAMETERS", settings.join(" "))]
}
