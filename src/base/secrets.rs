//! The one set of secrets: the values of variables that are named like them, in the environment or in `.env` files.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock, Mutex};

use regex::Regex;
use serde_json::Value;

use super::locked;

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
/// A variable whose name ends in one of these words, as `AUTH_PROVIDER` does, holds a setting and not a secret.
const SETTING_WORDS: &str = "ALGORITHM AUDIENCE DIR DOMAIN ENABLED EXPIRATION EXPIRES EXPIRY FILE HEADER HOST ISSUER \
    METHOD MODE MODEL NAME PATH PORT PREFIX PROVIDER REGION SCOPE SCOPES STRATEGY TIMEOUT TTL TYPE USER USERNAME";
/// With one of these words in its name, a key or token need not be a secret, as with `SORT_KEY` and `MAX_TOKEN`.
const OTHER_KEYS: &str = "CACHE FOREIGN LIMIT MAX MIN PARTITION PRIMARY ROUTING SORT STORAGE";
const PLACEHOLDERS: &str = "change dummy here placeholder replace todo your";
/// A shorter value, such as `true` or `test`, would mask ordinary words.
const SHORTEST: usize = 6;

/// Words that development set-ups use as passwords, and that code is full of.
const ORDINARY_WORDS: &str = "\
    access account administrator anonymous application backend changeit changeme client clickhouse company \
    config connection console container couchdb credentials customer dashboard database default develop \
    developer development django docker dragon elastic elasticsearch example express frontend gateway grafana \
    influxdb insecure internal keycloak laravel letmein localhost localstack manager mariadb master minioadmin \
    mongodb monitor mypassword mysecret network nopassword oracle passphrase passwd password placeholder \
    postgis postgres postgresql private production project public rabbitmq readonly redacted replica \
    required sample sandbox secret secrets secure security server service session spring staging storage \
    supabase superuser symfony system temporary tester testing ubuntu undefined unknown unused username \
    vagrant welcome wordpress worker";
/// A longer run of letters is never taken for an ordinary word.
const LONGEST_WORD: usize = 12;

static SECRETS: LazyLock<Mutex<Arc<Secrets>>> = LazyLock::new(|| {
    let variables = std::env::vars_os();
    let readable =
        variables.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let mut secrets = Secrets::default();
    secrets.add_among(readable, None);
    Mutex::new(secrets.into())
});

/// Says whether the repository has a value already.
pub type IsPublic = Arc<dyn Fn(&str) -> bool + Send + Sync>;

pub struct Secret {
    pub variable: String,
    pub value: String,
    /// If the value is an ordinary word, this pattern finds where it stands as a password, and it is masked only there.
    /// The pattern's group is the text before the value.
    places: Option<Regex>,
    /// Whether the repository has the value already. Finding out takes a search, so it waits until the value turns up.
    is_public: LazyLock<bool, Box<dyn FnOnce() -> bool + Send>>,
}

impl Secret {
    pub fn hide(&self, text: &str) -> String {
        match &self.places {
            Some(places) => places.replace_all(text, "${1}[masked]").into_owned(),
            None => text.replace(&self.value, "[masked]"),
        }
    }
}

/// The secrets are sorted longest first, since one may contain another.
#[derive(Clone, Default)]
struct Secrets(Vec<Arc<Secret>>);

impl Secrets {
    fn add_among(&mut self, variables: impl Iterator<Item = (String, String)>, is_public: Option<&IsPublic>) {
        for (name, value) in variables {
            if is_named_like_a_secret(&name) && !is_path_or_local_url(&value) && !is_a_setting(&name, &value)
            {
                // The first and last lines of a key are the same for all keys.
                for line in value.lines().filter(|line| !line.starts_with("-----")).map(str::trim) {
                    let token = line.strip_prefix("Bearer ").or(line.strip_prefix("Basic ")).unwrap_or(line);
                    self.add(token, &name, &name, is_public);
                }
            }
            if let Some((password, rest)) = password_in_url(&value) {
                self.add(password, &name, &rest, is_public);
            }
        }
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.value.len()));
    }

    /// `beside` is the text around the secret that is not hidden, such as the rest of its URL.
    fn add(&mut self, secret: &str, variable: &str, beside: &str, is_public: Option<&IsPublic>) {
        let places = || {
            let assigned = format!(r#"\b{}["'\]]*[ \t]*[=:][ \t]*["']?"#, regex::escape(variable));
            Regex::new(&format!(r"({assigned}|://[^\s:/@]*:){}\b", regex::escape(secret))).ok()
        };
        // Agents' logs are JSON, in which quotes and backslashes are escaped.
        let in_json = serde_json::to_string(secret).unwrap_or_default();
        for value in [secret, in_json.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(secret)]
        {
            if secret.len() < SHORTEST
                || self.0.iter().any(|known| known.value == value && known.variable == variable)
            {
                continue;
            }
            let (is_public, own) = (is_public.cloned(), secret.to_owned());
            self.0.push(Arc::new(Secret {
                variable: variable.to_owned(),
                value: value.to_owned(),
                places: is_ordinary(secret, beside).then(places).flatten(),
                is_public: LazyLock::new(Box::new(move || {
                    is_public.is_some_and(|is_public| is_public(&own))
                })),
            }));
        }
    }

    fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.0.iter().fold(Cow::Borrowed(text), |text, secret| {
            if text.contains(&secret.value) && !*secret.is_public { secret.hide(&text).into() } else { text }
        })
    }
}

fn is_word_for_secret(word: &str) -> bool {
    NAME_WORDS.contains(&word) || NAME_ENDINGS.iter().any(|end| word.ends_with(end))
}

/// Whether the value is a placeholder, or plain words or a number under a name that need not be a secret's, as in
/// `PASSWORD_HASHER=bcrypt` and `SORT_KEY=created_at`.
fn is_a_setting(variable: &str, value: &str) -> bool {
    let name = variable.to_uppercase();
    let is_clearly_secret =
        name.rsplit('_').next().is_some_and(is_word_for_secret) && !has_word(&name, OTHER_KEYS);
    let are_words = value
        .split([':', '/', '.', '_', '-'])
        .all(|word| word.len() <= LONGEST_WORD && word.bytes().all(|it| it.is_ascii_lowercase()));
    let is_number = value.len() < 10 && value.bytes().all(|it| it.is_ascii_digit());
    !is_clearly_secret && (are_words || is_number) || are_words && has_word(value, PLACEHOLDERS)
}

fn has_word(text: &str, list: &str) -> bool {
    text.split(['_', '-']).any(|word| list.split(' ').any(|listed| listed == word))
}

fn is_named_like_a_secret(variable: &str) -> bool {
    let name = variable.to_uppercase();

    let is_setting =
        name.rsplit('_').next().is_some_and(|last| SETTING_WORDS.split(' ').any(|word| word == last));
    // `GIT_CONFIG_KEY_0` names a setting too.
    name.split('_').any(is_word_for_secret)
        && !is_setting
        && name != "PWD"
        && !name.starts_with("GIT_CONFIG_")
}

/// Whether the value is a file's path, or an address on this machine that has no key in it.
fn is_path_or_local_url(value: &str) -> bool {
    let is_local = |url: url::Url| {
        matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) && url.query().is_none()
    };
    value.starts_with('/') && std::path::Path::new(value).exists()
        || url::Url::parse(value).is_ok_and(is_local)
}

/// Whether the secret is an ordinary word: a well-known one, or one that also stands unmasked beside the secret.
fn is_ordinary(secret: &str, beside: &str) -> bool {
    let is_it = |word: &str| word.eq_ignore_ascii_case(secret);
    let could_be_a_word = secret.len() <= LONGEST_WORD && secret.bytes().all(|it| it.is_ascii_lowercase());
    ORDINARY_WORDS.split(' ').any(is_it)
        || could_be_a_word && beside.split(|c: char| !c.is_alphanumeric()).any(is_it)
}

/// The password, and the URL without it.
fn password_in_url(value: &str) -> Option<(&str, String)> {
    let (scheme, rest) = value.split_once("://")?;
    let (login, _) = rest.split('/').next()?.rsplit_once('@')?;
    let (user, password) = login.split_once(':')?;
    // The query may repeat the password.
    let place = rest[login.len()..].split('?').next()?;
    Some((password, format!("{scheme}://{user}{place}")))
}

/// The secrets that are known so far. The lock is released at once, because masking may run git, whose errors are
/// masked too.
fn known() -> Arc<Secrets> {
    locked(&SECRETS).clone()
}

/// Adds the secrets among a file's variables.
pub fn learn(variables: Vec<(String, String)>, is_public: &IsPublic) {
    Arc::make_mut(&mut locked(&SECRETS)).add_among(variables.into_iter(), Some(is_public));
}

pub fn mask(text: &str) -> Cow<'_, str> {
    known().mask(text)
}

pub fn edit_strings(value: &mut Value, edit: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = edit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| edit_strings(item, edit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| edit_strings(field, edit)),
        _ => {}
    }
}

pub fn exist() -> bool {
    !known().0.is_empty()
}

/// The secrets that `new` has and `old` has not. An ordinary word gives nothing away, so it is never among them.
pub fn added(old: &[u8], new: &[u8]) -> Vec<Arc<Secret>> {
    let is_in = |text: &[u8], Secret { value, .. }: &Secret| {
        // A short value can be part of a longer word or number by chance.
        let stands_alone = |start: usize| {
            let mut around = text[..start].last().into_iter().chain(text.get(start + value.len()));
            !around.any(u8::is_ascii_alphanumeric)
        };
        memchr::memmem::find_iter(text, value).any(|start| value.len() > LONGEST_WORD || stands_alone(start))
    };
    known().0.iter().filter(|it| it.places.is_none() && is_in(new, it) && !is_in(old, it)).cloned().collect()
}

/// Masks an agent's `new` version of a user's file, hiding only the secrets that `old` did not have.
pub fn mask_added(old: &[u8], new: String) -> String {
    added(old, new.as_bytes())
        .iter()
        .filter(|secret| !*secret.is_public)
        .fold(new, |text, secret| secret.hide(&text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn among(variables: &[(&str, &str)]) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add_among(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())), None);
        secrets
    }

    #[test]
    fn secrets_are_told_by_name_or_by_their_place_in_a_url() {
        let found = among(&[
            ("STRIPE_APIKEY", "sk_live_12345"),
            ("DATABASE_URL", "postgres://app:hunter22@db/app"),
            ("GIT_AUTHOR_NAME", "Somebody"),
            ("USE_TOKEN", "true"),
            ("SSH_AUTH_SOCK", "/dev/null"),
            ("AUTH_PROVIDER", "GitHub"),
            ("COOKIE_SAMESITE", "strict"),
            ("AUTH_REDIRECT", "/dashboard"),
            ("SORT_KEY", "created_at"),
            ("MAX_TOKEN", "100000"),
            ("API_KEY", "your-api-key-here"),
            ("SITE_AUTH_URL", "https://example.com/auth"),
            ("AUTH_URL", "http://localhost:3000"),
        ]);
        assert_eq!(Vec::from_iter(found.0.iter().map(|it| &*it.value)), ["sk_live_12345", "hunter22"]);
    }

    #[test]
    fn an_ordinary_word_is_hidden_only_where_it_stands_as_a_password() {
        let secrets = among(&[
            ("DATABASE_URL", "postgres://postgres:postgres@localhost/app"),
            ("QUEUE_URL", "amqp://bookshop:bookshop@localhost"),
            ("POSTGRES_PASSWORD", "password"),
        ]);
        let code = "import postgres from 'bookshop'; login(password = password); http://host:80/postgres";
        assert_eq!(secrets.mask(code), code);
        for (text, masked) in [
            ("postgres://postgres:postgres@db/app", "postgres://postgres:[masked]@db/app"),
            ("amqp://bookshop:bookshop@localhost", "amqp://bookshop:[masked]@localhost"),
            ("POSTGRES_PASSWORD=password", "POSTGRES_PASSWORD=[masked]"),
            (r#""POSTGRES_PASSWORD": "password""#, r#""POSTGRES_PASSWORD": "[masked]""#),
        ] {
            assert_eq!(secrets.mask(text), masked);
        }
    }

    #[test]
    fn a_secret_of_letters_alone_is_hidden_everywhere() {
        let secrets =
            among(&[("DB_PASSWORD", "swordfish"), ("DB_URL", "mysql://app:qwzxkvbn@db?p=qwzxkvbn")]);
        assert_eq!(secrets.mask("swordfish, qwzxkvbn"), "[masked], [masked]");
    }
}
