//! What the agent is told in a task's later runs.

use crate::domain::{Role, Task, TaskMessage};

/// For the messages in a brief, beside the owner's latest, which is always whole.
const HISTORY_BYTES_MAX: usize = 24 << 10;
const CHECK_OUTPUT_BYTES_MAX: usize = 8 << 10;
const NAMED_FILES_MAX: usize = 50;

/// The prompt for an agent that made the run before, and the brief for one that did not.
pub fn for_next_run(task: &Task) -> (String, Option<String>) {
    let said = |messages: &[TaskMessage]| messages.iter().any(|message| !message.text.trim().is_empty());
    if task.change.is_none() && !said(&task.messages) && !said(&task.replies) {
        return (task.prompt.clone(), None);
    }
    let replies = task.replies.iter().map(|reply| reply.text.clone()).filter(|text| !text.trim().is_empty());
    let mut now: Vec<_> = replies.collect();
    let mut background = Vec::from_iter(failed_check(task));
    if now.is_empty() {
        now.append(&mut background);
        now.extend(
            task.error.as_ref().map(|error| format!("The last run ended like this: {}", error.message)),
        );
        now.push("Go on with the task until it is done.".to_owned());
    }
    if !task.conflicts.is_empty() {
        now.push(format!(
            "The change has been moved onto newer files. Settle the conflicts that are marked in: {}",
            list(task.conflicts.iter().map(String::as_str), task.conflicts.len() as u64)
        ));
    }
    let prompt = now.join("\n\n");

    let mut brief = vec![
        "You are taking over a task on this repository. The work so far is in the files.".to_owned(),
        format!("The goal:\n{}", task.prompt),
    ];
    brief.extend(history(&task.messages));
    brief.extend(task.change.as_ref().map(|change| {
        let paths = change.stat.files.iter().map(|file| file.path.as_str());
        format!("Changed so far: {}", list(paths, change.stat.files_changed))
    }));
    brief.extend(background);
    brief.push(format!("What to do now:\n{prompt}"));
    (prompt, Some(brief.join("\n\n")))
}

fn failed_check(task: &Task) -> Option<String> {
    let check = task.check.as_ref().filter(|check| !check.passed)?;
    let output = end_of(&check.output, CHECK_OUTPUT_BYTES_MAX).trim_end();
    // A command's argument cannot hold a NUL.
    Some(format!(
        "The check `{}` failed. The end of its output:\n{}",
        check.command,
        output.replace('\0', "")
    ))
}

/// The latest messages that fit, oldest first.
fn history(messages: &[TaskMessage]) -> Vec<String> {
    let (mut told, mut bytes, mut has_owners) = (Vec::new(), 0, false);
    for TaskMessage { role, text, .. } in
        messages.iter().rev().filter(|message| !message.text.trim().is_empty())
    {
        let is_owners_latest = *role == Role::User && !std::mem::replace(&mut has_owners, true);
        bytes += if is_owners_latest { 0 } else { text.len() };
        if is_owners_latest || bytes <= HISTORY_BYTES_MAX {
            let who = if *role == Role::User { "The owner" } else { "The agent" };
            told.push(format!("{who} said:\n{}", text.trim_end().replace('\0', "")));
        }
    }
    told.reverse();
    told
}

fn list<'a>(paths: impl Iterator<Item = &'a str>, count: u64) -> String {
    let named = Vec::from_iter(paths.take(NAMED_FILES_MAX));
    match count.saturating_sub(named.len() as u64) {
        0 => named.join(", "),
        more => format!("{}, and {more} more", named.join(", ")),
    }
}

pub fn end_of(text: &str, bytes_max: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes_max))..]
}
