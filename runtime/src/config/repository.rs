//! `.iop.yaml`, at the root of a repository.

use super::fields::{Field, Problem, keys};
use crate::limits::ROUNDS_MAX;

/// How the repository's tasks are done, where no option says otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RepositoryConfig {
    pub targets: Vec<String>,
    pub setup: Option<String>,
    pub check: Option<String>,
    pub rounds: Option<u32>,
    pub allow: Vec<String>,
}

impl RepositoryConfig {
    pub const FILE: &str = ".iop.yaml";
}

pub fn read(root: &Field<'_>) -> Result<RepositoryConfig, Problem> {
    let keys = keys!(root: targets, setup, check, rounds, allow)?;
    let texts = |field: &Field<'_>| {
        field.items().iter().filter_map(|item| item.text().transpose()).collect::<Result<Vec<_>, _>>()
    };
    // `claude,codex`, as `-t` takes them, is a list too.
    let targets = texts(&keys.targets)?.join(",");
    Ok(RepositoryConfig {
        targets: targets.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned).collect(),
        setup: keys.setup.text()?,
        check: keys.check.text()?,
        rounds: keys.rounds.number(1..=ROUNDS_MAX)?,
        allow: texts(&keys.allow)?,
    })
}
