//! A repository's `.iop.yaml`, which is used only once its owner has accepted that content.

use std::io::{self, Read};
use std::path::Path;

use crate::config::{self, RepositoryConfig};
use crate::display::{View, text};
use crate::domain::ArtifactHasher;
use crate::programs::Stop;
use crate::programs::commands::Commands;
use crate::repository::Repository;

const FILE_BYTES_MAX: usize = 64 << 10;

/// What becomes of a file that its owner has not accepted yet.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NewFile {
    Ask,
    Accept,
    /// For an agent, which cannot speak for the owner.
    Refuse,
}

impl Commands<'_> {
    /// Empty where there is no file, or its owner says no.
    pub(super) async fn repository_config(
        &self,
        repository: &Repository,
        new_file: NewFile,
        view: &mut View,
    ) -> Result<RepositoryConfig, Stop> {
        let path = repository.root.join(RepositoryConfig::FILE);
        let text = match read_small_file(&path) {
            Ok(text) => text,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(RepositoryConfig::default()),
            Err(error) => return Err(Stop::Usage(format!("{}: cannot be read: {error}", path.display()))),
        };
        let config = config::File::new(&path, &text).repository()?;
        let mut hasher = ArtifactHasher::default();
        hasher.update(text.as_bytes());
        let mark = config::data_home()?.join(format!("trusted/{}/{}", repository.id, hasher.finish().digest));
        if config == RepositoryConfig::default() || mark.exists() {
            return Ok(config);
        }
        if new_file == NewFile::Refuse {
            return Err(Stop::Usage(format!(
                "{} is new or has changed; ask its owner to accept it, which `iop task` offers on their terminal",
                path.display()
            )));
        }
        if new_file == NewFile::Ask {
            let said = format!("{} is new or has changed. It says:\n{}", path.display(), describe(&config));
            let warning = text::safe(&said) + "Its commands run on your nodes, with no sandbox.";
            match view.confirm(&warning, "Use it?").await {
                Some(true) => {}
                Some(false) => {
                    view.note(&format!("going on without {}", RepositoryConfig::FILE));
                    return Ok(RepositoryConfig::default());
                }
                None => return Err(Stop::Usage(format!("{warning} To accept it, add `--trust`."))),
            }
        }
        let marked = self.program.host.files.write(&mark, "");
        marked.map_err(|error| Stop::Failed(format!("cannot write {}: {error}", mark.display())))?;
        Ok(config)
    }
}

/// The values as iop has read them, since the file's own layout could hide one.
fn describe(config: &RepositoryConfig) -> String {
    let RepositoryConfig { targets, setup, check, rounds, allow } = config;
    let rounds = rounds.map(|rounds| rounds.to_string());
    let keys = [
        ("targets", &targets[..]),
        ("setup", setup.as_slice()),
        ("check", check.as_slice()),
        ("rounds", rounds.as_slice()),
        ("allow", allow),
    ];
    let lines = |(key, values): (&'static str, &[String])| -> String {
        values.iter().map(|value| format!("  {key}: {}\n", text::line(&text::name(value)))).collect()
    };
    keys.into_iter().map(lines).collect()
}

/// A stranger may have made it huge, or a link to a device.
pub(super) fn read_small_file(path: &Path) -> io::Result<String> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file; remove it"));
    }
    let mut bytes = Vec::new();
    if std::fs::File::open(path)?.take(FILE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes)? > FILE_BYTES_MAX {
        return Err(io::Error::other(format!(
            "it is over the limit of {} KiB; shorten it",
            FILE_BYTES_MAX >> 10
        )));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8; save it as that"))
}
