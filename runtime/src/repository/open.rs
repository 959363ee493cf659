//! Finds the repository around a folder.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::own_folder::OwnFolder;
use super::{Repository, RepositoryError};
use crate::domain::CommitId;
use crate::host::Host;
use crate::host::plumbing::{GitCommand, borrow_objects, lay_out_git_folder};

/// The filter of Git LFS would write to the repository before iop could refuse it.
const WITHOUT_LFS: [&str; 3] = ["filter.lfs.process=", "filter.lfs.clean=", "filter.lfs.required=false"];

const QUESTIONS: [&str; 11] = [
    "rev-parse",
    "--path-format=absolute",
    "--show-toplevel",
    "--git-dir",
    "--git-common-dir",
    "--git-path",
    "index",
    "--git-path",
    "objects",
    "--show-object-format",
    "--show-prefix",
];

impl Repository {
    /// The repository around `folder`. Its id and iop's own objects are kept under `data_home`.
    pub async fn open(host: &Host, folder: &Path, data_home: &Path) -> Result<Self, RepositoryError> {
        Self::open_with(host, &host.spawner.environment(), folder, data_home).await
    }

    pub(super) async fn open_with(
        host: &Host,
        environment: &BTreeMap<String, String>,
        folder: &Path,
        data_home: &Path,
    ) -> Result<Self, RepositoryError> {
        let here = GitCommand::as_user(environment, folder).quiet();
        let ((), found) = tokio::try_join!(here.check_version(), here.attempt(&QUESTIONS))?;
        if ["not a git repository", "must be run in a work tree"].iter().any(|why| found.stderr.contains(why))
        {
            return Err(RepositoryError::Usage(format!(
                "{} is not among a git repository's files; make one with `git init`, or use `iop run`, \
                 which works in any folder",
                folder.display()
            )));
        }
        let found = found.checked(&QUESTIONS)?;
        let lines: Vec<_> = found.split(|&byte| byte == b'\n').map(OsStr::from_bytes).collect();
        let unfit_name = || {
            RepositoryError::Failed(format!(
                "{folder:?} has a line break in its name, or is not UTF-8; rename it"
            ))
        };
        let [root, git_folder, shared, index, objects, format, prefix, _] = lines[..] else {
            return Err(unfit_name());
        };
        if format != "sha1" {
            return Err(RepositoryError::Failed(format!(
                "tasks do not work in a repository whose objects are named by {}; use `iop run` here",
                format.display()
            )));
        }
        let [root, git_folder, shared, index, objects] =
            [root, git_folder, shared, index, objects].map(PathBuf::from);
        let folder = prefix.to_str().ok_or_else(unfit_name)?.trim_end_matches('/').to_owned();
        let shallow = std::fs::read_to_string(shared.join("shallow")).unwrap_or_default();
        let mut shallow: Vec<CommitId> =
            shallow.lines().filter_map(|line| line.to_owned().try_into().ok()).collect();
        shallow.sort();

        let (own, id) = OwnFolder::open(host, data_home, &shared, &objects)?;
        let as_owner = GitCommand::as_user(environment, &root);
        let reader = as_owner.quiet().with_settings(&WITHOUT_LFS).with_files(&root);
        let reader = reader.with("GIT_DIR", &git_folder).with("GIT_OBJECT_DIRECTORY", own.objects());
        let isolated = GitCommand::isolated(environment).with("GIT_OBJECT_DIRECTORY", own.objects());
        let name = root.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut repository = Self {
            root,
            name,
            folder,
            id,
            git_folder,
            index,
            objects,
            shallow,
            own,
            as_owner,
            reader,
            isolated,
        };
        repository.isolated = repository.isolated_with_history_to(&repository.shallow)?.0;
        Ok(repository)
    }

    /// Git in a new, empty git folder, whose history ends at the `shallow` commits; and that folder.
    pub(super) fn isolated_with_history_to<'a>(
        &self,
        shallow: impl IntoIterator<Item = &'a CommitId>,
    ) -> Result<(GitCommand, PathBuf), RepositoryError> {
        let folder = self.temporary_file();
        lay_out_git_folder(&folder)?;
        borrow_objects(&folder, &self.own.objects(), shallow)?;
        Ok((self.isolated.with("GIT_DIR", &folder), folder))
    }
}
