//! The address of an issue or a pull request.

use std::sync::LazyLock;

use regex::Regex;

/// The parts of a URL go into API paths, so the pattern accepts only what GitHub allows in a name.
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
    /// Reads the URL of an issue or a pull request. The URL of a comment or a tab within one gives `None`.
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
        // A reference to another host is dropped, because `gh` would send that host the user's token for it.
        Self::parse(reference).or_else(short).filter(|other| other.host == self.host)
    }

    /// An address in the repository `owner/name`, for calls that are about the repository alone.
    pub fn of_repo(host: &str, repo: &str) -> Option<Self> {
        Self::parse(&format!("https://{host}/{repo}/issues/1"))
    }

    pub fn owner(&self) -> &str {
        self.repo.split('/').next().unwrap_or_default()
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
