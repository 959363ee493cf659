//! The agent's structured request for its quota.

use std::path::Path;
use std::time::Duration;

use crate::adapter::cli::child::Child;
use crate::adapter::cli::profile::Profile;
use crate::agent::Lines;
use crate::agent::quota::{Quota, Reply};
use crate::domain::Failure;
use crate::limits::MIB;

/// A version that has printed no JSON by now is taken not to know the request.
const SILENCE_MAX: Duration = Duration::from_secs(5);
const ANSWER_TIME_MAX: Duration = Duration::from_secs(10);

/// Any end but an answer is [`Reply::Unknown`]. The error is that the command cannot be started.
pub async fn ask(profile: &Profile, quota: &dyn Quota, folder: &Path) -> Result<Reply, Failure> {
    let (invocation, first_line) = quota.request();
    let mut command = profile.command(invocation.args, folder);
    profile.suggest(&mut command, invocation.env);
    let mut child = profile.spawn(command, None).await?;
    child.send(format!("{first_line}\n").as_bytes());
    let reply = converse(&mut child, quota).await;
    // One that has stopped answering may be slow to end too, and dropping it does not wait.
    if reply.is_some() {
        child.end().await;
    }
    Ok(reply.unwrap_or(Reply::Unknown))
}

async fn converse(child: &mut Child, quota: &dyn Quota) -> Option<Reply> {
    let (mut lines, mut deadline) = (Lines::new(4 * MIB), SILENCE_MAX);
    while child.age() < deadline {
        let mut replies = Vec::new();
        let bytes = child.read_within(deadline - child.age()).await.ok()??;
        let read = lines.feed(bytes, |line| {
            deadline = ANSWER_TIME_MAX;
            replies.extend(quota.reply(line));
        });
        read.ok()?;
        for reply in replies {
            match reply {
                Reply::Write(lines) => child.send((lines.join("\n") + "\n").as_bytes()),
                answer => return Some(answer),
            }
        }
    }
    None
}
