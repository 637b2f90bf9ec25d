//! A real Temporal server on loopback, with a git remote and workers for one project.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

use crate::world::{Project, Running, wait_until};

pub struct Temporal {
    server: Child,
    pub address: String,
    pub remote: String,
}

impl Temporal {
    /// Starts the server, and gives the project an empty git remote.
    pub fn start(p: &Project) -> Self {
        p.sh(r#"git init -q --bare "$SIDE/remote"; git remote add origin "$SIDE/remote""#);
        let program = std::env::var("TEMPORAL_PROGRAM").expect("set TEMPORAL_PROGRAM, as .ci/run does");
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let mut server = p.command(&program);
        server.args([
            "server",
            "start-dev",
            "--headless",
            "--ip",
            "127.0.0.1",
            "--port",
            &port,
            "--namespace",
            "night",
        ]);
        let server = server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let temporal = Self {
            server,
            address: format!("127.0.0.1:{port}"),
            remote: format!("{}/remote", p.side.display()),
        };
        wait_until(|| TcpStream::connect(&temporal.address).is_ok());
        let ask = ["operator", "namespace", "describe", "-n", "default", "--address", &temporal.address];
        wait_until(|| p.command(&program).args(ask).output().unwrap().status.success());
        temporal
    }

    /// Runs the project's stories on its workers.
    pub fn run(&self, p: &Project, args: &[&str]) -> Running {
        p.spawn(&[&["--temporal", &self.address, "--json"], args].concat(), "")
    }

    /// Starts a worker, and waits until it is ready for jobs.
    pub fn worker(&self, p: &Project, args: &[&str], implement: &str) -> Running {
        let worker = p.start(
            &[&["worker", "--temporal", &self.address, "--repo", &self.remote], args].concat(),
            implement,
        );
        worker.wait_for("is ready");
        worker
    }
}

impl Drop for Temporal {
    fn drop(&mut self) {
        let _ = (self.server.kill(), self.server.wait());
    }
}
