//! Servers of PostgreSQL, by way of `tests/postgres/server`.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::Port;

pub const DATABASE_PASSWORD: &str = "open-sesame";

/// A server of one test's own, with the database `iop`.
pub struct Postgres {
    folder: TempDir,
    pub port: Port,
}

impl Postgres {
    pub fn start() -> Self {
        let server = Self { folder: TempDir::new().unwrap(), port: Port::reserve() };
        server.start_again();
        server.sql("postgres", "CREATE DATABASE iop");
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://iop:{DATABASE_PASSWORD}@localhost:{}/iop", self.port.number)
    }

    /// The file that vouches for its certificate.
    pub fn authority(&self) -> String {
        self.folder.path().join("ca.crt").display().to_string()
    }

    pub fn sql(&self, database: &str, sql: &str) -> String {
        script("sql", self.folder.path(), &[database, sql]).unwrap()
    }

    /// `mode` is `fast`, or `immediate` as for a crash.
    pub fn stop(&self, mode: &str) {
        script("stop", self.folder.path(), &[mode]).unwrap();
    }

    pub fn start_again(&self) {
        script("start", self.folder.path(), &[&self.port.number.to_string()]).unwrap();
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        script("stop", self.folder.path(), &[]).ok();
    }
}

/// The URL of a new database, under `just postgres`.
pub fn database_for_a_fleet(name: &str) -> Option<String> {
    let server = std::env::var("IOP_TEST_POSTGRES").ok()?;
    let folder = std::env::var("IOP_TEST_POSTGRES_FOLDER").unwrap();
    script("sql", Path::new(&folder), &["postgres", &format!("CREATE DATABASE \"{name}\"")]).unwrap();
    Some(format!("{server}/{name}"))
}

fn script(action: &str, folder: &Path, args: &[&str]) -> Result<String, String> {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/postgres/server"));
    let output = command.arg(action).arg(folder).args(args).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
