//! Hiding the values of environment variables that are named like secrets.

use std::borrow::Cow;
use std::sync::LazyLock;

const NAME_ENDINGS: &[&str] = &[
    "KEY",
    "KEYS",
    "TOKEN",
    "SECRET",
    "SECRETS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "CREDENTIALS",
];
const NAME_WORDS: &[&str] = &["AUTH", "PASS", "PAT", "DSN", "PWD", "COOKIE", "WEBHOOK"];
/// A shorter value, such as `true` or `test`, would mask ordinary words.
const SHORTEST: usize = 6;

static SECRETS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let variables = std::env::vars_os();
    let readable =
        variables.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    secrets_among(readable)
});

fn secrets_among(variables: impl Iterator<Item = (String, String)>) -> Vec<String> {
    let mut secrets = Vec::new();
    for (name, value) in variables {
        let named_like_one = name
            .to_uppercase()
            .split('_')
            .any(|word| NAME_WORDS.contains(&word) || NAME_ENDINGS.iter().any(|end| word.ends_with(end)));
        let is_path = value.starts_with('/') && std::path::Path::new(&value).exists();
        // `GIT_CONFIG_KEY_0` names a setting.
        if named_like_one && !is_path && name != "PWD" && !name.starts_with("GIT_CONFIG_") {
            secrets.extend(value.lines().map(|line| line.trim().to_owned()));
        }
        secrets.extend(password_in_url(&value).map(str::to_owned));
    }
    secrets.retain(|secret| secret.len() >= SHORTEST);
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets
}

fn password_in_url(value: &str) -> Option<&str> {
    let authority = value.split_once("://")?.1.split('/').next()?;
    Some(authority.rsplit_once('@')?.0.split_once(':')?.1)
}

pub fn mask(text: &str) -> Cow<'_, str> {
    SECRETS.iter().fold(Cow::Borrowed(text), |text, secret| {
        if text.contains(secret) { text.replace(secret, "[masked]").into() } else { text }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_by_name_or_by_their_place_in_a_url() {
        let variables = [
            ("STRIPE_APIKEY", "sk_live_12345"),
            ("DATABASE_URL", "postgres://app:hunter22@db/app"),
            ("GIT_AUTHOR_NAME", "Somebody"),
            ("USE_TOKEN", "true"),
            ("SSH_AUTH_SOCK", "/dev/null"),
        ];
        let found = secrets_among(variables.into_iter().map(|(n, v)| (n.into(), v.into())));
        assert_eq!(found, ["sk_live_12345", "hunter22"]);
    }
}
