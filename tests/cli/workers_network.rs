//! Workers on a network: TLS and keys for Temporal, and git remotes that are servers.

use std::process::Command;

use crate::real_agents::{Server, fixture};
use crate::temporal::Temporal;
use crate::world::*;

/// Makes an authority, `ca.pem`, and `cert.pem` with `key.pem`, which both a server at 127.0.0.1 and a client can use.
fn make_certificates(p: &Project) {
    p.lend(&["openssl"]);
    p.sh(r#"cd "$SIDE"; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
        $new -subj /CN=authority -keyout ca.key -out ca.pem 2>/dev/null
        $new -subj /CN=localhost -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false 2>/dev/null"#);
}

#[test]
fn plain_text_beyond_this_machine_is_refused() {
    let p = Project::new(&stories(1), &[]);
    for args in [&[][..], &["worker", "--repo=."]] {
        let run = p.cli(&[args, &["--temporal", "temporal.invalid:7233"]].concat()).exits(2);
        assert_has(&run.err, &["plain text", "TEMPORAL_TLS=true"]);
    }
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM, Node and openssl"]
fn tls_a_key_and_a_namespace_come_from_temporals_settings() {
    let mut p = Project::new(&stories(1), &[]);
    make_certificates(&p);
    let mut temporal = Temporal::start(&p);
    let front = Server::start(
        Command::new("node")
            .arg(fixture("tls-front.cjs"))
            .arg(&p.side)
            .args([&temporal.address, "made-up-key-4711"]),
    );
    temporal.address = format!("127.0.0.1:{}", front.port);
    let file = |name: &str| p.side.join(name).display().to_string();
    let settings = [
        ("TEMPORAL_API_KEY", "made-up-key-4711".to_owned(), "another-key-4711".to_owned(), "wrong key"),
        ("TEMPORAL_NAMESPACE", "night".to_owned(), "day".to_owned(), "refuses the namespace day"),
        ("TEMPORAL_TLS_SERVER_CA_CERT_PATH", file("ca.pem"), file("cert.pem"), "the certificates"),
    ];
    let client = [("CERT", "cert.pem"), ("KEY", "key.pem")];
    let client = client.map(|(kind, name)| (format!("TEMPORAL_TLS_CLIENT_{kind}_PATH"), file(name)));
    p.env.extend(settings.iter().map(|(name, right, ..)| (name.to_string(), right.clone())).chain(client));
    for (name, right, wrong, said) in settings {
        p.env.insert(name.into(), wrong);
        assert_has(&temporal.run(&p, &[]).finish().exits(3).out, &[said]);
        p.env.insert(name.into(), right);
    }
    let _worker = temporal.worker(&p, &[], &format!(r#"test -z "$TEMPORAL_API_KEY" && {HONEST}"#));
    temporal.run(&p, &[]).finish().stops("complete", 1);
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM, ssh, openssl and asyncssh"]
fn work_travels_over_ssh_and_https() {
    let p = Project::new(&stories(2), &[]);
    make_certificates(&p);
    p.lend(&["ssh"]);
    let mut temporal = Temporal::start(&p);
    let serve =
        |protocol: &str| Server::start(Command::new(fixture("git-server")).arg(protocol).arg(&p.side));
    let (ssh, https) = (serve("ssh"), serve("https"));
    temporal.remote = format!("ssh://git@127.0.0.1:{}/remote", ssh.port);
    p.sh(&format!(
        r#"git config --global core.sshCommand "ssh -F none -o IdentityFile=none -o StrictHostKeyChecking=no -o UserKnownHostsFile=$SIDE/hosts"
        git config --global http.sslCAInfo "$SIDE/ca.pem"; git remote set-url origin https://127.0.0.1:{}/remote"#,
        https.port
    ));
    let _worker = temporal.worker(&p, &[], HONEST);
    temporal.run(&p, &[]).finish().stops("complete", 2);
    assert_eq!(p.sh("git ls-remote origin"), "");
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM"]
fn a_remote_that_fails_is_waited_for_and_then_named_with_the_work() {
    let p = Project::new(&stories(2), &[]);
    let temporal = Temporal::start(&p);
    let agent = format!(r#"{HONEST}; mv "$SIDE/remote" "$SIDE/away"; touch "$SIDE/$RALPH_STORY_ID""#);
    let _worker = temporal.worker(&p, &[], &agent);
    let run = temporal.run(&p, &[]);
    p.wait_for_trace("US-001");
    p.sh(r#"sleep 3; mv "$SIDE/away" "$SIDE/remote""#);
    assert_has(&run.finish().exits(3).out, &["cannot send the result, which is commit"]);
    assert_eq!(p.passed(), ["US-001"]);
}
