//! The address of an issue or a pull request.

use std::sync::LazyLock;

use regex::Regex;

/// Its parts go into API paths, so they hold only what GitHub allows in a name.
static URL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^https?://([A-Za-z0-9.:-]+)/([A-Za-z0-9_-]+/\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*)/(?:issues|pull)/([0-9]{1,10})/?$")
        .expect("the pattern is valid")
});

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Address {
    pub host: String,
    /// `owner/name` in lower case, since GitHub ignores case.
    pub repo: String,
    pub number: u64,
}

impl Address {
    /// `None` for the address of a comment or of a part too.
    pub fn parse(url: &str) -> Option<Self> {
        let [host, repo, number] = URL.captures(url)?.extract().1;
        Some(Self { host: host.to_lowercase(), repo: repo.to_lowercase(), number: number.parse().ok()? })
    }

    /// What `#12`, `owner/name#12` or a URL means in a text at this address.
    pub fn resolve(&self, reference: &str) -> Option<Self> {
        let short = || {
            let (repo, number) = reference.split_once('#')?;
            let repo = if repo.is_empty() { &self.repo } else { repo };
            Self::parse(&format!("https://{}/{repo}/issues/{number}", self.host))
        };
        // Another host would be sent the user's token for that host.
        Self::parse(reference).or_else(short).filter(|other| other.host == self.host)
    }

    pub fn is_in_repo_of(&self, other: &Self) -> bool {
        (&self.host, &self.repo) == (&other.host, &other.repo)
    }

    pub fn issue_url(&self) -> String {
        format!("https://{}/{}/issues/{}", self.host, self.repo, self.number)
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(url: String) -> Result<Self, String> {
        Self::parse(&url).ok_or(format!("{url} is not the address of an issue or a pull request"))
    }
}
