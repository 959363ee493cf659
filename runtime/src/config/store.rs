//! Where an edge's store is. No message here quotes a URL, which may hold a password.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use tokio_postgres::config::{Host, SslMode};

use super::EdgeConfig;
use super::fields::{Field, Problem, suggest};

const FORM: &str = "write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any `@`, `/`, `?` or `%` of the \
                    password as %40, %2F, %3F or %25";
const PORT: u16 = 5432;
const SSL_MODES: [&str; 5] = ["disable", "prefer", "require", "verify-ca", "verify-full"];

#[derive(Clone, Debug, PartialEq)]
pub enum SharedStore {
    Url(Box<DatabaseUrl>),
    /// The variable, in the edge's environment, that holds the URL.
    Variable(String),
}

pub enum StorePlace {
    /// A data folder.
    Sqlite(PathBuf),
    Postgres(Box<DatabaseUrl>),
}

/// As text it is its hosts and its database.
#[derive(Clone, Debug, PartialEq)]
pub struct DatabaseUrl {
    /// Its `Debug` hides the password.
    pub(crate) settings: tokio_postgres::Config,
    /// Each as its name, and as `host:port`.
    pub(crate) hosts: Vec<(String, String)>,
    pub(crate) verify: Verify,
    /// Absent: the system's.
    pub(crate) root_certificates: Option<PathBuf>,
}

/// What is checked of the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verify {
    Nothing,
    Issuer,
    IssuerAndName,
}

pub(super) fn read(url: &Field<'_>, variable: &Field<'_>) -> Result<Option<SharedStore>, Problem> {
    match (url.text()?, variable.text()?) {
        (None, None) if url.written || variable.written => {
            let empty = if url.written { url } else { variable };
            Err(empty.problem("is empty; fill it in, or take it out to keep the store in `data_dir`"))
        }
        (None, None) => Ok(None),
        (Some(_), Some(_)) => Err(variable.problem("says what `store` says; keep one of the two")),
        (Some(text), None) => {
            Ok(Some(SharedStore::Url(Box::new(text.parse().map_err(|why| url.problem(why))?))))
        }
        (None, Some(name)) if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
            Ok(Some(SharedStore::Variable(name)))
        }
        (None, Some(_)) => Err(variable.problem("must be the name of a variable, such as IOP_STORE")),
    }
}

impl EdgeConfig {
    pub fn store_place(&self, environment: &BTreeMap<String, String>) -> Result<StorePlace, String> {
        Ok(match &self.store {
            None => StorePlace::Sqlite(self.data_dir.clone()),
            Some(SharedStore::Url(url)) => StorePlace::Postgres(url.clone()),
            Some(SharedStore::Variable(name)) => {
                let text =
                    environment.get(name).ok_or(format!("{name} is not set, and `store_env` names it"))?;
                StorePlace::Postgres(Box::new(text.parse().map_err(|why| format!("{name} {why}"))?))
            }
        })
    }
}

impl std::str::FromStr for DatabaseUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("is no URL of a PostgreSQL database; {FORM}");
        let text = text.trim();
        let (place, query) = text.split_once('?').unwrap_or((text, ""));
        let has_scheme = ["postgres://", "postgresql://"].iter().any(|scheme| text.starts_with(scheme));
        // Otherwise a part of the password could pass for the host, and be shown.
        if !has_scheme || place.matches('@').count() > 1 || query.contains('@') {
            return Err(malformed());
        }
        // The driver knows neither `sslrootcert` nor the modes that verify.
        let (mut mode, mut root_certificates, mut others) = ("prefer", None, Vec::new());
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=') {
                Some(("sslmode", value)) => mode = value,
                Some(("sslrootcert", file)) => {
                    root_certificates = Some(percent_encoding::percent_decode_str(file).decode_utf8_lossy());
                }
                _ => others.push(parameter),
            }
        }
        place.parse::<tokio_postgres::Config>().map_err(|_| malformed())?;
        let mut settings: tokio_postgres::Config =
            format!("{place}?{}", others.join("&")).parse().map_err(|_| {
                "has a parameter that iop does not take; the usual ones are `sslmode` and `sslrootcert`"
                    .to_owned()
            })?;
        let (ssl_mode, verify) = match (mode, root_certificates.as_deref()) {
            ("disable", _) => (SslMode::Disable, Verify::Nothing),
            ("verify-full", _) | ("prefer" | "require", Some("system")) => {
                (SslMode::Require, Verify::IssuerAndName)
            }
            ("verify-ca", None | Some("system")) => {
                return Err(
                    "has `sslmode=verify-ca`, which needs a file as `sslrootcert`; or use `verify-full`"
                        .to_owned(),
                );
            }
            ("verify-ca" | "prefer" | "require", Some(_)) => (SslMode::Require, Verify::Issuer),
            ("require", None) => (SslMode::Require, Verify::Nothing),
            ("prefer", None) => (SslMode::Prefer, Verify::Nothing),
            _ => return Err(format!("has an unknown `sslmode`; {}", suggest(mode, &SSL_MODES))),
        };
        settings.ssl_mode(ssl_mode);
        if settings.get_application_name().is_none() {
            settings.application_name("iop");
        }
        let root_certificates =
            root_certificates.filter(|file| file != "system").map(|file| file.as_ref().into());
        Ok(Self { hosts: hosts(&settings)?, settings, verify, root_certificates })
    }
}

fn hosts(settings: &tokio_postgres::Config) -> Result<Vec<(String, String)>, String> {
    let ports = settings.get_ports();
    let hosts = settings.get_hosts().iter().enumerate().map(|(index, host)| {
        let Host::Tcp(name) = host else { return None };
        let port = ports.get(index).or(ports.first()).unwrap_or(&PORT);
        let address = if name.contains(':') { format!("[{name}]:{port}") } else { format!("{name}:{port}") };
        (!name.is_empty()).then(|| (name.clone(), address))
    });
    let hosts = hosts.collect::<Option<Vec<_>>>().filter(|hosts| !hosts.is_empty());
    hosts.ok_or_else(|| {
        "names no host, and iop uses no Unix socket; for this machine, write `localhost`".to_owned()
    })
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = Vec::from_iter(self.hosts.iter().map(|(_, address)| address.as_str())).join(",");
        write!(f, "{hosts}/{}", self.settings.get_dbname().or(self.settings.get_user()).unwrap_or_default())
    }
}

impl fmt::Display for StorePlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(folder) => folder.display().fmt(f),
            Self::Postgres(url) => url.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> String {
        let read = url.parse::<DatabaseUrl>().map(|url| {
            format!("{url} {:?} {:?} {:?}", url.settings.get_ssl_mode(), url.verify, url.root_certificates)
        });
        read.unwrap_or_else(|why| why)
    }

    #[test]
    fn sslmode_says_what_is_checked() {
        for (url, expected) in [
            ("postgres://me:p%40ss@db", "db:5432/me Prefer Nothing None"),
            (" postgresql://a:1,[::1]/iop?sslmode=require\n", "a:1,[::1]:5432/iop Require Nothing None"),
            (
                "postgres://db/iop?sslmode=require&sslrootcert=a%20b",
                "db:5432/iop Require Issuer Some(\"a b\")",
            ),
            ("postgres://db/iop?sslrootcert=system", "db:5432/iop Require IssuerAndName None"),
            (
                "postgres://db/iop?sslmode=verify_full",
                "has an unknown `sslmode`; did you mean `verify-full`?",
            ),
        ] {
            assert_eq!(read(url), expected);
        }
    }

    #[test]
    fn no_part_of_a_password_is_shown_however_it_is_mistyped() {
        for url in [
            "postgres://me:hunter@db/iop",
            "postgres://me:a@hunter@db/iop",
            "postgres://me:a?hunter=2@db/iop",
            "postgres://me:hunter/iop",
            "postgres://db/iop?password=a@hunter",
            "postgres://db/iop?password=a&hunter=2",
            "host=db password=hunter",
        ] {
            assert!(!read(url).contains("hunter"), "{url}");
            assert!(!format!("{:?}", url.parse::<DatabaseUrl>()).contains("hunter"), "{url}");
        }
    }
}
