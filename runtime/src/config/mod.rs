//! The configuration of an edge, a node and a repository, checked once so that nothing inside has to.

mod adapters;
mod address;
mod edge;
mod fields;
mod node;
mod notify;
mod repository;
mod store;
#[cfg(test)]
mod tests;
mod types;
mod yaml;

pub(crate) use address::{is_loopback, parse_public_url};
pub(crate) use fields::suggest;
pub use repository::RepositoryConfig;
pub use store::{DatabaseUrl, SharedStore, StorePlace, Verify};
pub use types::*;

use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use fields::{Field, Problem};

/// What is wrong with a file. It reads `FILE:LINE: KEY: what, and the fix`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A file that can be used, and what its owner should hear about it all the same.
#[derive(Clone, Debug, PartialEq)]
pub struct Checked<T> {
    pub config: T,
    pub warnings: Vec<Error>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Config {
    Edge(EdgeConfig),
    Node(NodeConfig),
}

/// A configuration file, read but not yet checked.
pub struct File {
    path: PathBuf,
    text: String,
}

impl File {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = std::fs::read_to_string(path).map_err(|error| {
            let fix = match error.kind() {
                std::io::ErrorKind::NotFound => "; `iop init` writes starter files",
                std::io::ErrorKind::InvalidData => "; save it as UTF-8",
                _ => "",
            };
            Error(format!("{}: cannot be read: {error}{fix}", path.display()))
        })?;
        Ok(Self::new(path, &text))
    }

    /// `path` names the file in messages, and is where its relative paths start.
    pub fn new(path: &Path, text: &str) -> Self {
        Self { path: path.to_owned(), text: text.trim_start_matches('\u{feff}').to_owned() }
    }

    pub fn edge(&self) -> Result<Checked<EdgeConfig>, Error> {
        self.check(|root, context| match node::is_described_by(root) {
            true => Err(root.problem("this is a node's file; give it to `iop-node`")),
            false => edge::read(root, context),
        })
    }

    pub fn node(&self) -> Result<Checked<NodeConfig>, Error> {
        self.check(|root, context| match root.has("nodes") {
            true => Err(root.problem("this is an edge's file; give it to `iop-edge` or `iop up`")),
            false => node::read(root, context),
        })
    }

    /// Tells the two kinds apart by their keys.
    pub fn either(&self) -> Result<Checked<Config>, Error> {
        self.check(|root, context| match node::is_described_by(root) {
            true => node::read(root, context).map(Config::Node),
            false => edge::read(root, context).map(Config::Edge),
        })
    }

    /// A repository's `.iop.yaml`, which may be empty.
    pub fn repository(&self) -> Result<RepositoryConfig, Error> {
        repository::read(&Field::root(&self.parse()?)).map_err(|problem| self.locate(problem))
    }

    fn parse(&self) -> Result<yaml::Tree, Error> {
        yaml::parse(&self.text).map_err(|why| Error(format!("{}: {why}", self.path.display())))
    }

    fn check<T>(
        &self,
        read: impl FnOnce(&Field<'_>, &mut Context) -> Result<T, Problem>,
    ) -> Result<Checked<T>, Error> {
        let file = self.path.display();
        let tree = self.parse()?;
        if matches!(tree, yaml::Tree::Null) {
            return Err(Error(format!("{file}: is empty; `iop init` writes starter files")));
        }
        let mut folder = std::path::absolute(&self.path).map_err(|why| Error(format!("{file}: {why}")))?;
        folder.pop();
        let mut context = Context { folder, warnings: Vec::new() };
        let config = read(&Field::root(&tree), &mut context).map_err(|problem| self.locate(problem))?;
        Ok(Checked { config, warnings: context.warnings.into_iter().map(|it| self.locate(it)).collect() })
    }

    fn locate(&self, Problem { key, offset, message }: Problem) -> Error {
        let line = offset.and_then(|offset| self.text.get(..offset)).map(|text| text.split('\n').count());
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        let key = if key.is_empty() { key } else { format!(" {key}:") };
        Error(format!("{}{line}:{key} {message}", self.path.display()))
    }
}

/// iop's folder in the user's data folder.
pub fn data_home() -> Result<PathBuf, Error> {
    match etcetera::choose_base_strategy() {
        Ok(folders) => Ok(folders.data_dir().join("iop")),
        Err(_) => Err(Error("this user has no home folder to keep data in; set HOME".to_owned())),
    }
}

struct Context {
    /// The file's folder, absolute.
    folder: PathBuf,
    warnings: Vec<Problem>,
}

impl Context {
    /// `default` is a folder in [`data_home`].
    fn data_dir(&self, field: &Field<'_>, default: &str) -> Result<PathBuf, Problem> {
        let Some(text) = field.text()? else {
            return data_home().map(|home| home.join(default)).map_err(|error| field.problem(error.0));
        };
        match Path::new(&text).strip_prefix("~") {
            Ok(rest) => match etcetera::home_dir() {
                Ok(home) => Ok(home.join(rest)),
                Err(_) => Err(field.problem("this user has no home folder; write the full path")),
            },
            Err(_) => Ok(self.folder.join(text)),
        }
    }
}
