//! The agent's structured request for its quota.

use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;

use crate::adapter::cli::duplex::Duplex;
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
    let mut process = Duplex::new(profile.spawn(command).await?);
    process.send(format!("{first_line}\n").as_bytes());
    let reply = converse(&mut process, quota).await;
    // One that has stopped answering may be slow to end too, and dropping it does not wait.
    if reply.is_some() {
        process.end().await;
    }
    Ok(reply.unwrap_or(Reply::Unknown))
}

async fn converse(process: &mut Duplex, quota: &dyn Quota) -> Option<Reply> {
    let began = Instant::now();
    let (mut lines, mut deadline) = (Lines::new(4 * MIB), began + SILENCE_MAX);
    while Instant::now() < deadline {
        let mut replies = Vec::new();
        let bytes = process.next(deadline).await.ok()??;
        let read = lines.feed(bytes, |line| {
            deadline = began + ANSWER_TIME_MAX;
            replies.extend(quota.reply(line));
        });
        read.ok()?;
        for reply in replies {
            match reply {
                Reply::Write(lines) => process.send((lines.join("\n") + "\n").as_bytes()),
                answer => return Some(answer),
            }
        }
    }
    None
}
