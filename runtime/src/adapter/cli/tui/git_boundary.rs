//! Keeps a TUI in a folder of the node's own from taking a repository around it for its project.

use std::path::Path;

use crate::adapter::NodeContext;
use crate::adapter::cli::profile::unwritable;
use crate::config::NodeSetup;
use crate::domain::Failure;

/// Inside a Git repository a TUI asks to trust all of that, which iop never agrees to. So where the
/// data folder lies in one, as in a checkout of iop, the probe folder and the default workspace
/// become empty repositories of their own. Any other workspace is the user's, and is left alone.
pub fn make_git_boundary(node: &NodeContext, folder: &Path) -> Result<(), Failure> {
    let files = &node.host.files;
    let default_workspace = node.state_dir.with_file_name(NodeSetup::default().workspace_root);
    let is_own = folder.starts_with(&node.state_dir) || folder == default_workspace;
    let root = folder.ancestors().find(|above| files.resolve(&above.join(".git")).is_ok());
    if !is_own || root.is_none_or(|root| root == folder) {
        return Ok(());
    }
    let git = folder.join(".git");
    let made = ["objects", "refs"].iter().try_for_each(|name| files.create_folder(&git.join(name)));
    made.and_then(|()| files.write(&git.join("HEAD"), "ref: refs/heads/main\n"))
        .map_err(|error| unwritable(&git, &error))
}
