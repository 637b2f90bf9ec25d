//! Finding where a server listens, and making sure that what listens there is that server.

use std::collections::HashSet;
use std::net::TcpListener;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;
use url::Url;

use crate::base::text::pattern;

/// An address on this machine, or the words "port 3000".
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)(?:(?<scheme>https?)://)?(?<host>(?:[\w-]+\.)*localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\])",
        r#":(?<port>\d{2,5})(?<path>/[^\s"'<>),]*)?|\bport:? +(?<bare>\d{4,5})\b"#
    ))
});
/// These words show that the address in a line has no pages, or is not the server's.
static NOT_THE_SITE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)in use|ws://|(?:^|[^\w/-])",
        r"(?:debugger|inspector|proxy(?:ing)?|postgres(?:ql)?|mysql|redis|mongo(?:db)?|error)(?:$|[^\w-])"
    ))
});

pub(super) fn free() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// The ports that some program listens on now.
#[cfg(target_os = "linux")]
pub(super) fn taken() -> HashSet<u16> {
    const LISTENING: &str = "0A";
    let tables =
        ["tcp", "tcp6"].map(|name| std::fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, address, _, LISTENING, ..] => u16::from_str_radix(address.rsplit(':').next()?, 16).ok(),
        _ => None,
    };
    tables.iter().flat_map(|table| table.lines()).filter_map(port).collect()
}

#[cfg(not(target_os = "linux"))]
pub(super) fn taken() -> HashSet<u16> {
    let table = crate::process::Child::new("/usr/sbin/netstat").args(["-an", "-p", "tcp"]).probe();
    let table = table.map(|(_, table)| table).unwrap_or_default();
    let port = |line: &str| line.split_whitespace().nth(3)?.rsplit('.').next()?.parse().ok();
    table.lines().filter(|line| line.contains("LISTEN")).filter_map(port).collect()
}

/// The address that a line of a server's output announces.
pub(super) fn announced(line: &str) -> Option<Url> {
    let found = ADDRESS.captures(line).filter(|_| !NOT_THE_SITE.is_match(line))?;
    let part = |name: &str| found.name(name).map(|part| part.as_str());
    let host = part("host").filter(|host| !["0.0.0.0", "[::]"].contains(host)).unwrap_or("localhost");
    let (scheme, port) = (part("scheme").unwrap_or("http"), part("port").or(part("bare"))?);
    Url::parse(&format!("{scheme}://{host}:{port}{}", part("path").unwrap_or("/").trim_end_matches('.'))).ok()
}

#[test]
fn a_servers_address_is_read_from_its_words() {
    for (line, expected) in [
        ("  ➜  Local:   http://localhost:5173/shop/", Some("http://localhost:5173/shop/")),
        ("Starting development server at http://127.0.0.1:8000/", Some("http://127.0.0.1:8000/")),
        ("Serving HTTP on 0.0.0.0 port 8000 (http://0.0.0.0:8000/) ...", Some("http://localhost:8000/")),
        ("Listening on port 3000.", Some("http://localhost:3000/")),
        ("ready on https://app.localhost:8443.", Some("https://app.localhost:8443/")),
        ("error-tracker listening on http://127.0.0.1:4000/", Some("http://127.0.0.1:4000/")),
        ("Connected to mongodb://localhost:27017", None),
        ("Port 5173 is in use, trying another one...", None),
        ("Network: http://192.168.1.4:5173/", None),
        ("Debugger listening on ws://127.0.0.1:9229/a", None),
    ] {
        assert_eq!(announced(line).as_ref().map(Url::as_str), expected, "{line}");
    }
}
