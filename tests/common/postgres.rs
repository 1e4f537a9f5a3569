//! A throwaway PostgreSQL server, from Debian's package. scripts/test installs it.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

pub struct Postgres {
    folder: TempDir,
    address: String,
    port: u16,
    /// What runs a program on the server's host, if that is not this one.
    enter: Vec<String>,
}

impl Postgres {
    pub fn on_loopback() -> Self {
        Self::start("127.0.0.1", Vec::new())
    }

    pub fn start(address: &str, enter: Vec<String>) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = tempfile::Builder::new().prefix("muster-postgres-").tempdir().unwrap();
        fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o777)).unwrap();
        let server = Self { folder, address: address.into(), port, enter };
        server.call("initdb", &["--no-sync", "--auth=trust", "--username=postgres", "--locale=C"]);
        let settings = format!("listen_addresses = '{address}'\nport = {port}\nunix_socket_directories = ''");
        server.append("postgresql.conf", &settings);
        server.append("pg_hba.conf", "host all all samenet trust");
        server.control("start");
        server
    }

    pub fn url(&self) -> String {
        format!("postgresql://postgres@{}:{}/postgres", self.address, self.port)
    }

    /// `start`, `stop` or `restart`. It stops as if it had crashed.
    pub fn control(&self, verb: &str) {
        self.call("pg_ctl", &[verb, "--mode=immediate", "--log=log"]);
    }

    /// A file in the server's data folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("data").join(name)
    }

    fn append(&self, name: &str, lines: &str) {
        fs::write(self.path(name), format!("{}\n{lines}\n", fs::read_to_string(self.path(name)).unwrap()))
            .unwrap();
    }

    fn call(&self, program: &str, arguments: &[&str]) {
        let output = self.command(program).args(arguments).output().unwrap();
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        assert!(output.status.success(), "{program} failed: {output:?}\n{log}");
    }

    /// The server refuses to run as root.
    pub fn command(&self, program: &str) -> Command {
        let as_its_user = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"];
        let mut command = Command::new("env");
        command.args(&self.enter).args(as_its_user.iter().filter(|_| nix::unistd::geteuid().is_root()));
        command.arg("env").arg("--chdir").arg(self.folder.path()).arg(find(program));
        command.env("PGDATA", "data").stdin(Stdio::null());
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl").args(["stop", "--mode=immediate"]).output();
    }
}

/// Debian keeps the server's programs off PATH.
fn find(program: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let candidates = versions.map(|version| version.path().join("bin").join(program));
    candidates.filter(|path| path.exists()).max().unwrap_or_else(|| Path::new(program).into())
}
