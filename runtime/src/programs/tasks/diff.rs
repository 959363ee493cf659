//! `iop diff`.
#![allow(clippy::disallowed_types, reason = "the pager shares this program's terminal")]

use std::io::ErrorKind;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::task_id;
use crate::display::{Lines, PatchPainter, Stream, task_tables, text};
use crate::domain::{Artifact, Checkpoint, DiffStat, Task, TaskId};
use crate::programs::commands::Commands;
use crate::programs::{Ending, Format, Stop, interrupts};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = task_id)]
    task: TaskId,
    /// Only the files, and their counts of lines
    #[arg(long)]
    stat: bool,
    /// A late checkpoint that `iop show` names, in place of the change
    #[arg(long, value_name = "COMMIT")]
    late: Option<String>,
    #[command(flatten)]
    pub format: Format,
}

/// What the patch's bytes are turned into.
enum Encoding {
    Exact,
    Painted(PatchPainter),
    /// The inside of a JSON string.
    Json,
}

impl Encoding {
    fn encode(&mut self, text: String) -> Vec<u8> {
        match self {
            Self::Exact => text.into_bytes(),
            Self::Painted(painter) => painter.paint(&text).into_bytes(),
            Self::Json => {
                let quoted = text::json(&Value::String(text));
                quoted.as_bytes()[1..quoted.len() - "\"\n".len()].to_vec()
            }
        }
    }
}

impl Commands<'_> {
    pub async fn diff(&self, arguments: Arguments) -> Ending {
        let task = self.client.task(arguments.task).await?.body;
        let checkpoint = match &arguments.late {
            Some(commit) => Some(late(&task, commit)?),
            None => task.change.as_ref(),
        };
        let printer = &self.program.printer;
        if self.json {
            let mut value = json!({"task": task.id, "commit": checkpoint.map(|it| &it.commit)});
            let stat = json!(checkpoint.map_or(&DiffStat::default(), |it| &it.stat));
            stat.as_object().into_iter().flatten().for_each(|(key, field)| value[key] = field.clone());
            let whole = text::json(&value);
            if arguments.stat {
                printer.out(whole);
                return Ok(());
            }
            // The patch is the last field, so that it can be streamed too.
            printer.out(format!("{},\"patch\":\"", &whole[..whole.len() - "}\n".len()]));
            self.program.deliver().await?;
            if let Some(checkpoint) = checkpoint {
                self.write_patch(&checkpoint.patch, Encoding::Json, tokio::io::stdout()).await?;
            }
            printer.out("\"}\n");
            return Ok(());
        }
        match checkpoint {
            None => printer.err(format!(
                "Task {} has no change{}.\n",
                task.id,
                if task.state.is_open() { " yet" } else { "" }
            )),
            Some(checkpoint) if arguments.stat => {
                printer.out(task_tables::files(&checkpoint.stat, Stream::Out.paint()))
            }
            Some(checkpoint) if Stream::Out.is_terminal() => self.page(&checkpoint.patch).await?,
            Some(checkpoint) => {
                self.write_patch(&checkpoint.patch, Encoding::Exact, tokio::io::stdout()).await?
            }
        }
        Ok(())
    }

    async fn page(&self, patch: &Artifact) -> Ending {
        let painted = Encoding::Painted(PatchPainter::new(Stream::Out.paint()));
        let Some((input, mut pager)) = start_pager().and_then(|mut pager| Some((pager.stdin.take()?, pager)))
        else {
            return self.write_patch(patch, painted, tokio::io::stdout()).await;
        };
        // Ctrl-C is the pager's, which has the terminal until it ends.
        let _interrupts = interrupts()?;
        let written = self.write_patch(patch, painted, input).await;
        match pager.wait().await.map_err(Stop::failed)?.code() {
            Some(126 | 127) => {
                Err(Stop::Failed("the pager did not start; set PAGER to another, or to `cat`".to_owned()))
            }
            _ => written,
        }
    }

    /// A reader that has left, as `head` or a pager does, is not a failure.
    async fn write_patch(
        &self,
        patch: &Artifact,
        mut encoding: Encoding,
        mut output: impl AsyncWrite + Unpin,
    ) -> Ending {
        let (mut download, mut lines) = (self.client.download(patch), Lines::default());
        loop {
            let next = download.next().await?;
            let is_last = next.is_none();
            let bytes = match (next, &mut encoding) {
                (Some(bytes), Encoding::Exact) => bytes,
                (Some(bytes), encoding) => encoding.encode(lines.feed(&bytes)),
                (None, encoding) => encoding.encode(std::mem::take(&mut lines).finish()),
            };
            match output.write_all(&bytes).await.and(output.flush().await) {
                Ok(()) if !is_last => {}
                Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                    return Err(Stop::Failed(format!("cannot write to stdout: {error}")));
                }
                _ => return Ok(()),
            }
        }
    }
}

fn late<'a>(task: &'a Task, commit: &str) -> Result<&'a Checkpoint, Stop> {
    let mut checkpoints = task.late.iter().map(|late| &late.checkpoint);
    checkpoints.rfind(|it| it.commit.as_str().starts_with(commit)).ok_or_else(|| {
        Stop::Failed(format!(
            "task {0} has no late checkpoint `{commit}`; `iop show {0}` names them",
            task.id
        ))
    })
}

/// The one that git would take from the environment, with git's options for `less`.
fn start_pager() -> Option<Child> {
    let named = ["GIT_PAGER", "PAGER"].into_iter().find_map(|name| std::env::var(name).ok());
    let is_able = std::env::var_os("TERM").is_some_and(|term| term != "dumb");
    let pager = named.or_else(|| (is_able && which::which("less").is_ok()).then(|| "less".to_owned()))?;
    if pager.trim().is_empty() {
        return None;
    }
    let mut command = Command::new("/bin/sh");
    // `R` lets the colours through, whatever other options its user has set.
    let options = std::env::var("LESS").map_or("-FRX".to_owned(), |options| format!("-R {options}"));
    command.args(["-c", &pager]).env("LESS", options).stdin(Stdio::piped()).spawn().ok()
}
