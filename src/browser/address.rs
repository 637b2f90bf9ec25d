//! Resolving the URLs of the `[browser]` table and of steps, and telling whether one is on the site.

use anyhow::{Result, bail};
use url::Url;

/// The URL of a server, or `None` for a `file:` URL.
pub(super) fn endpoint(url: &str) -> Result<Option<Url>> {
    match Url::parse(url) {
        Ok(parsed) if matches!(parsed.scheme(), "http" | "https") => Ok(Some(parsed)),
        Ok(parsed) if parsed.scheme() == "file" => Ok(None),
        _ => bail!("`{url}` is not a URL; set `url` under [browser] to one like http://localhost:3000"),
    }
}

/// The URLs to visit: `url`, then each page that is not already listed.
pub(super) fn pages(url: &str, pages: &[String]) -> Vec<String> {
    let mut urls = vec![url.to_owned()];
    for page in pages.iter().map(|page| joined(url, page).unwrap_or_else(|| page.clone())) {
        if !urls.iter().any(|listed| listed.trim_end_matches('/') == page.trim_end_matches('/')) {
            urls.push(page);
        }
    }
    urls
}

/// The whole URL of a page that a step goes to.
pub(super) fn on_site(site: &str, page: &str) -> Result<String> {
    // For a `file:` site, the root is the folder of its first page.
    let is_files = endpoint(site)?.is_none();
    let url =
        joined(site, if is_files { page.trim_start_matches('/') } else { page }).unwrap_or(page.to_owned());
    let url = if is_files && page == "/" { site.to_owned() } else { url };
    if !is_on_site(site, &url) {
        bail!("it leads off the site, to {url}");
    }
    Ok(url)
}

/// The file that a `file:` site means by a path such as `/app.js`, which a browser looks for at the root of the disk.
pub(super) fn from_sites_root(site: &str, url: &str) -> Option<String> {
    let path = url.strip_prefix("file:///").filter(|_| !is_on_site(site, url))?;
    let file = Url::parse(site).ok()?.join(&format!("./{path}")).ok()?;
    file.to_file_path().ok()?.is_file().then(|| file.into())
}

pub(super) fn is_on_site(site: &str, url: &str) -> bool {
    let (Ok(site), Ok(url)) = (Url::parse(site), Url::parse(url)) else { return false };
    match site.scheme() {
        "file" => site.join(".").is_ok_and(|folder| url.as_str().starts_with(folder.as_str())),
        _ => site.origin() == url.origin(),
    }
}

/// The page's whole URL, or `None` if it is one already.
///
/// A browser would take `x` from `/app` to `/x`. Here `/app` is a folder, unless its name has a dot.
fn joined(url: &str, page: &str) -> Option<String> {
    if Url::parse(page).is_ok_and(|whole| whole.has_authority()) {
        return None;
    }
    let base = Url::parse(url).ok()?;
    let name = base.path_segments()?.next_back()?;
    let relative = match page.chars().next() {
        Some('/') => format!("/.{page}"),
        Some('?' | '#') => page.to_owned(),
        _ if name.is_empty() || name.contains('.') => format!("./{page}"),
        _ => format!("./{name}/{page}"),
    };
    base.join(&relative).ok().map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_are_read_or_refused() {
        for (url, expected) in [
            ("http://localhost:3000", Some(("localhost", 3000, "/"))),
            ("HTTPS://me:pw@app.test/a?b=c:d#e", Some(("app.test", 443, "/a?b=c:d"))),
            ("http://[::1]:81/", Some(("[::1]", 81, "/"))),
            ("http://[::1]", Some(("[::1]", 80, "/"))),
            ("localhost:3000", None),
            ("http://:3000", None),
            ("http://localhost:$PORT", None),
        ] {
            let found = endpoint(url).ok().flatten();
            let read = found.as_ref().map(|found| {
                let path = &found[url::Position::BeforePath..url::Position::AfterQuery];
                (found.host_str().unwrap(), found.port_or_known_default().unwrap(), path)
            });
            assert_eq!(read, expected, "{url}");
        }
        assert_eq!(endpoint("file:///index.html").unwrap(), None);
    }

    #[test]
    fn a_step_goes_nowhere_but_the_site() {
        for (site, page, expected) in [
            ("http://a:1/app", "/x", Some("http://a:1/x")),
            ("http://a:1", "http://a:1/x", Some("http://a:1/x")),
            ("http://a:1", "http://a:2/x", None),
            ("http://a:1", "http://a:1@b/", None),
            ("http://a:1", "file:///etc/passwd", None),
            ("http://a:1", "javascript:go()", Some("http://a:1/javascript:go()")),
            ("file:///site/index.html", "/x.html", Some("file:///site/x.html")),
            ("file:///site/index.html", "/", Some("file:///site/index.html")),
            ("file:///site/index.html", "%2e%2e/secret", None),
        ] {
            assert_eq!(on_site(site, page).ok().as_deref(), expected, "{page}");
        }
    }

    #[test]
    fn pages_are_relative_to_the_url() {
        for (url, page, expected) in [
            ("http://a:1/app", "/x", "http://a:1/x"),
            ("http://a:1/app", "x", "http://a:1/app/x"),
            ("http://a:1", "x?to=http://b", "http://a:1/x?to=http://b"),
            ("http://a:1/#/home", "#/x", "http://a:1/#/x"),
            ("file:///site/index.html", "x.html", "file:///site/x.html"),
            ("http://a:1/app/", "user:1", "http://a:1/app/user:1"),
            ("http://a:1", "//b", "http://a:1//b"),
            ("http://a:1", "http://b:2", "http://b:2"),
        ] {
            assert_eq!(pages(url, &[page.into(), page.into()]), [url, expected]);
        }
        assert_eq!(pages("http://a:1", &["/".into()]), ["http://a:1"]);
    }
}
