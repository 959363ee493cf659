//! `iop check` and `iop init`.

use std::path::Path;

use super::{Ending, Program, Stop, service};
use crate::adapter::declared_targets;
use crate::config::{self, Config, EdgeConfig, Secret, SharedStore};
use crate::display::{Stream, text};

const STARTERS: [(&str, &str); 2] =
    [("edge.yaml", include_str!("starter/edge.yaml")), ("node.yaml", include_str!("starter/node.yaml"))];

pub(super) fn check(program: &Program, path: &Path) -> Ending {
    let summary = match program.accept(config::File::read(path)?.either()?) {
        Config::Edge(edge) => describe(&edge),
        Config::Node(node) => {
            let link = if node.edge.pin.is_some() { " over TLS" } else { "" };
            format!("a node\n  dials {}{link}\n  data in {}\n", node.edge.listed(), node.data_dir.display())
        }
    };
    let said = text::safe(&format!("{} describes {summary}", path.display()));
    program.printer.out(format!("{} {said}", Stream::Out.paint().good("ok:")));
    Ok(())
}

fn describe(edge: &EdgeConfig) -> String {
    let mut summary = format!("an edge with {}\n", text::count(edge.nodes.len(), "node"));
    summary += &format!("  nodes dial {}, and the API is on {}\n", edge.listen, edge.api.listen);
    summary += &match &edge.store {
        None => format!("  data in {}\n", edge.data_dir.display()),
        Some(SharedStore::Url(url)) => format!("  data in PostgreSQL, at {url}\n"),
        Some(SharedStore::Variable(name)) => format!("  data in PostgreSQL, where {name} says\n"),
    };
    for node in &edge.nodes {
        let offers = match node.setup.adapters.as_ref().map(declared_targets) {
            None => "the mock, and the agents on its PATH".to_owned(),
            Some(targets) if targets.is_empty() => "nothing".to_owned(),
            Some(targets) => targets.into_iter().map(|target| target.name).collect::<Vec<_>>().join(", "),
        };
        summary += &format!("  {} offers {offers}\n", node.alias);
    }
    summary
}

pub(super) fn init(program: &Program, folder: &Path) -> Ending {
    let paths =
        STARTERS.map(|(name, _)| if folder == Path::new(".") { name.into() } else { folder.join(name) });
    if let Some(path) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(Stop::Failed(format!(
            "{} is there already; move it, or name another folder",
            path.display()
        )));
    }
    let token = program.host.random.token();
    let history = service::data_dir().ok().filter(|folder| folder.join("edge.db").exists());
    for (path, (_, starter)) in paths.iter().zip(STARTERS) {
        let mut text = starter.replace(Secret::PLACEHOLDER, &token);
        if let Some(folder) = &history {
            text = take_over(&text, folder, service::saved_address(&program.host));
        }
        let written = program.host.files.write(path, &text);
        written.map_err(|error| Stop::Failed(format!("cannot write {}: {error}", path.display())))?;
    }
    let [edge, node] =
        paths.map(|path| shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned());
    program.printer.out(text::safe(&format!(
        "Wrote {edge} and {node}, with a new token. Set `workspace_root` to your project's full path:\n\
         agents work only there, and `iop run` is refused in any other folder.\n\
         Then start both in one:\n  iop up --config {edge}\n\
         or each by itself:\n  iop-edge --config {edge}\n  iop-node --config {node}\n"
    )));
    if let Some(folder) = history {
        let said = format!(
            "Their data is that of `iop up`, in {}, so your runs and tasks are still there.\n",
            folder.display()
        );
        program.printer.out(text::safe(&said));
    }
    Ok(())
}

/// Points a starter file at the data of a plain `iop up`, and at the port that its added nodes dial.
fn take_over(starter: &str, data_dir: &Path, listen: Option<String>) -> String {
    let quoted = |path: &Path| serde_json::Value::from(path.to_string_lossy()).to_string();
    let mut text = starter.to_owned();
    if let Some((address, (_, port))) = listen.as_ref().and_then(|it| Some((it, it.rsplit_once(':')?))) {
        text = text.replace("listen: 127.0.0.1:7700", &format!("listen: {address}"));
        text = text.replace("edge: 127.0.0.1:7700", &format!("edge: 127.0.0.1:{port}"));
    }
    text.replace("data_dir: data/edge", &format!("data_dir: {}", quoted(data_dir)))
        .replace("data_dir: data/node", &format!("data_dir: {}", quoted(&data_dir.join("node"))))
}
