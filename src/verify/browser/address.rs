//! The little that the check needs to know about URLs.

use anyhow::{Context, Result};

/// Where a server listens.
#[derive(Debug, PartialEq)]
pub(super) struct Endpoint<'a> {
    pub host: &'a str,
    pub port: u16,
    pub is_tls: bool,
    /// The host and port as the URL spells them.
    pub authority: &'a str,
    /// Without its leading slash.
    pub path: &'a str,
}

/// The scheme, the authority and the rest.
fn split(url: &str) -> Option<(&str, &str, &str)> {
    let (scheme, rest) =
        url.split_once("://").filter(|(scheme, _)| scheme.chars().all(char::is_alphabetic))?;
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    Some((scheme, authority, rest))
}

/// `None` for a `file:` URL.
pub(super) fn endpoint(url: &str) -> Result<Option<Endpoint<'_>>> {
    let read = || {
        let (scheme, authority, rest) = split(url)?;
        let is_tls = match scheme.to_lowercase().as_str() {
            "file" => return Some(None),
            "http" => false,
            "https" => true,
            _ => return None,
        };
        let authority = authority.rsplit('@').next()?;
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (authority, if is_tls { 443 } else { 80 }),
        };
        let (host, path) = (host.trim_matches(['[', ']']), rest.split('#').next()?.trim_start_matches('/'));
        (!host.is_empty()).then_some(Some(Endpoint { host, port, is_tls, authority, path }))
    };
    read().with_context(|| {
        format!("`{url}` is not a URL; set `url` under [browser] to one like http://localhost:3000")
    })
}

/// `url`, then each page that is not already listed.
pub(super) fn pages(url: &str, pages: &[String]) -> Vec<String> {
    let mut urls = vec![url.to_owned()];
    for page in pages.iter().map(|page| joined(url, page)) {
        if !urls.iter().any(|listed| listed.trim_end_matches('/') == page.trim_end_matches('/')) {
            urls.push(page);
        }
    }
    urls
}

fn joined(url: &str, page: &str) -> String {
    let Some((scheme, authority, rest)) = split(url).filter(|_| split(page).is_none()) else {
        return page.to_owned();
    };
    let path = rest.split(['?', '#']).next().unwrap_or_default();
    let base = match (page.chars().next(), path.rsplit_once('/')) {
        (Some('/'), _) => String::new(),
        (Some('?' | '#'), _) => path.to_owned(),
        (_, Some((folder, file))) if file.contains('.') => format!("{folder}/"),
        _ => format!("{}/", path.trim_end_matches('/')),
    };
    format!("{scheme}://{authority}{base}{page}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_are_read_or_refused() {
        for (url, expected) in [
            ("http://localhost:3000", Some(("localhost", 3000, ""))),
            ("HTTPS://me:pw@app.test/a?b=c:d#e", Some(("app.test", 443, "a?b=c:d"))),
            ("http://[::1]:81/", Some(("::1", 81, ""))),
            ("http://[::1]", Some(("::1", 80, ""))),
            ("localhost:3000", None),
            ("http://:3000", None),
            ("http://localhost:$PORT", None),
        ] {
            let read = endpoint(url).ok().flatten().map(|found| (found.host, found.port, found.path));
            assert_eq!(read, expected, "{url}");
        }
        assert_eq!(endpoint("file:///index.html").unwrap(), None);
    }

    #[test]
    fn pages_are_relative_to_the_url() {
        for (url, page, expected) in [
            ("http://a:1/app", "/x", "http://a:1/x"),
            ("http://a:1/app", "x", "http://a:1/app/x"),
            ("http://a:1", "x?to=http://b", "http://a:1/x?to=http://b"),
            ("http://a:1/#/home", "#/x", "http://a:1/#/x"),
            ("file:///site/index.html", "x.html", "file:///site/x.html"),
            ("http://a:1", "http://b:2", "http://b:2"),
        ] {
            assert_eq!(pages(url, &[page.into(), page.into()]), [url, expected]);
        }
        assert_eq!(pages("http://a:1", &["/".into()]), ["http://a:1"]);
    }
}
