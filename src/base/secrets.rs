//! Hiding the values of environment variables that are named like secrets.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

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
/// A longer run of letters is no word, wherever else it stands.
const LONGEST_WORD: usize = 12;

static SECRETS: LazyLock<Secrets> = LazyLock::new(|| {
    let variables = std::env::vars_os();
    let readable =
        variables.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    Secrets::among(readable)
});

#[derive(Default)]
struct Secrets {
    /// Hidden wherever they stand. The longest come first.
    values: Vec<String>,
    /// Ordinary words, each with the places where it stands as a password. A pattern's group is what
    /// comes before the word.
    words: Vec<(String, Regex)>,
}

impl Secrets {
    fn among(variables: impl Iterator<Item = (String, String)>) -> Self {
        let mut secrets = Self::default();
        for (name, value) in variables {
            let named_like_one = name
                .to_uppercase()
                .split('_')
                .any(|word| NAME_WORDS.contains(&word) || NAME_ENDINGS.iter().any(|end| word.ends_with(end)));
            let is_path = value.starts_with('/') && std::path::Path::new(&value).exists();
            // `GIT_CONFIG_KEY_0` names a setting.
            if named_like_one && !is_path && name != "PWD" && !name.starts_with("GIT_CONFIG_") {
                value.lines().for_each(|line| secrets.add(line.trim(), &name, &name));
            }
            if let Some((password, rest)) = password_in_url(&value) {
                secrets.add(password, &name, &rest);
            }
        }
        secrets.values.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets
    }

    /// `public` is the text around the secret that is not hidden, such as the rest of its URL.
    fn add(&mut self, secret: &str, variable: &str, public: &str) {
        if secret.len() < SHORTEST {
            return;
        }
        let places = || {
            let assigned = format!(r#"\b{}["'\]]*[ \t]*[=:][ \t]*["']?"#, regex::escape(variable));
            Regex::new(&format!(r"({assigned}|://[^\s:/@]*:){}\b", regex::escape(secret))).ok()
        };
        match is_ordinary(secret, public).then(places).flatten() {
            Some(places) => self.words.push((secret.to_owned(), places)),
            None => self.values.push(secret.to_owned()),
        }
    }

    fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let text = self.values.iter().fold(Cow::Borrowed(text), |text, secret| {
            if text.contains(secret) { text.replace(secret, "[masked]").into() } else { text }
        });
        self.words.iter().fold(text, |text, (word, places)| match text.contains(word) {
            true => places.replace_all(&text, "${1}[masked]").into_owned().into(),
            false => text,
        })
    }
}

/// Letters alone don't make a word: it must be a well-known one, or be in plain sight beside the secret.
fn is_ordinary(secret: &str, public: &str) -> bool {
    let is_it = |word: &str| word.eq_ignore_ascii_case(secret);
    let could_be_a_word = secret.len() <= LONGEST_WORD && secret.bytes().all(|it| it.is_ascii_lowercase());
    ORDINARY_WORDS.split(' ').any(is_it)
        || could_be_a_word && public.split(|c: char| !c.is_alphanumeric()).any(is_it)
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

pub fn mask(text: &str) -> Cow<'_, str> {
    SECRETS.mask(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn among(variables: &[(&str, &str)]) -> Secrets {
        Secrets::among(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())))
    }

    #[test]
    fn secrets_are_told_by_name_or_by_their_place_in_a_url() {
        let found = among(&[
            ("STRIPE_APIKEY", "sk_live_12345"),
            ("DATABASE_URL", "postgres://app:hunter22@db/app"),
            ("GIT_AUTHOR_NAME", "Somebody"),
            ("USE_TOKEN", "true"),
            ("SSH_AUTH_SOCK", "/dev/null"),
        ]);
        assert_eq!(found.values, ["sk_live_12345", "hunter22"]);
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
