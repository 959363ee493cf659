//! Runs, conversations and nodes, as the console and the commands list them.

use jiff::Timestamp;

use super::text::{self, line};
use super::{Paint, Table, denials, times};
use crate::domain::{
    ConversationSummary, Denial, ErrorKind, Failure, NodeStatus, Rest, Run, State, Target, TokenUsage,
};

pub(super) const PROMPT_COLUMNS_MIN: usize = 12;
pub(super) const PROMPT_COLUMNS_PIPED: usize = 60;
const NOTE_COLUMNS_PIPED: usize = 100;

pub fn runs(runs: &[Run], now: Timestamp, paint: Paint, columns: Option<usize>) -> String {
    if runs.is_empty() {
        return "No runs yet.\n".to_owned();
    }
    let mut table =
        Table::new(paint, ["RUN", "STATE", "TARGET", "NODE", "CREATED", "TOOK", "TOKENS", "NOTE", "PROMPT"]);
    for run in runs {
        let failure = run.error.as_ref().filter(|error| error.kind != ErrorKind::Cancelled);
        let waits = run.waiting_for.as_ref().map(|what| format!("waits for {what}"));
        table.push([
            line(run.shown_id()),
            state(run.state, paint),
            line(run.served_by.as_ref().unwrap_or(&run.target)),
            run.node.as_deref().map_or("-".to_owned(), line),
            text::ago(run.created_at, now),
            run.started_at.map_or("-".to_owned(), |start| text::took(start, run.ended_at.unwrap_or(now))),
            run.usage.map_or("-".to_owned(), token_count),
            note(waits.or(failure.map(why)), &run.denials, columns),
            text::clip(&run.prompt, columns.unwrap_or(PROMPT_COLUMNS_PIPED)),
        ]);
    }
    if let Some(columns) = columns {
        let (node, created, took, tokens) = (3, 4, 5, 6);
        table.fit(columns, PROMPT_COLUMNS_MIN, &[took, node, tokens, created]);
    }
    table.render()
}

/// A table's cell for what went wrong or is awaited, and what was denied.
pub(super) fn note(main: Option<String>, denials: &[Denial], columns: Option<usize>) -> String {
    let room = columns.map_or(NOTE_COLUMNS_PIPED, |columns| columns * 2 / 5);
    let count: u64 = denials.iter().map(|denial| u64::from(denial.count)).sum();
    match (main.as_deref().map(times::localised), denials.first()) {
        (None, None) => "-".to_owned(),
        (Some(main), None) => text::clip(&main, room),
        (None, Some(first)) => {
            text::clip(&format!("{count} denied: {}", first.command.as_ref().unwrap_or(&first.tool)), room)
        }
        (Some(main), Some(_)) => {
            let denied = format!("; {count} denied");
            text::clip(&main, room.saturating_sub(denied.len())) + &denied
        }
    }
}

/// It is not safe yet.
pub(super) fn why(failure: &Failure) -> String {
    times::localised(&format!("{}: {}", failure.kind, failure.message.trim_end()))
}

/// All that is known of one run. `tools` and `resume` are safe already.
pub fn run(run: &Run, tools: &str, resume: Option<String>, now: Timestamp, paint: Paint) -> String {
    let options = &run.options;
    let asked =
        Vec::from_iter([&run.target].into_iter().chain(&options.fallbacks).map(String::as_str)).join(", ");
    let attached = Vec::from_iter(options.attachments.iter().map(|it| it.name())).join(", ");
    let short_id = run.short_id.as_ref().map(|short| format!(" ({short})")).unwrap_or_default();
    let mut shown = facts(
        paint,
        [
            ("run", Some(line(&format!("{}{short_id}", run.id)))),
            ("task", run.task.map(|task| task.to_string())),
            ("state", Some(state(run.state, paint))),
            ("waiting for", run.waiting_for.as_deref().map(|what| line(&times::localised(what)))),
            ("target", Some(line(&asked) + if run.agentic { "" } else { " (chat)" })),
            ("served by", run.served_by.as_deref().filter(|name| *name != asked).map(line)),
            ("model", options.model.as_deref().map(line)),
            ("effort", options.effort.as_deref().map(line)),
            ("node", run.node.as_deref().map(line)),
            ("folder", options.cwd.as_deref().map(text::name)),
            ("attached", (!attached.is_empty()).then(|| line(&attached))),
            ("conversation", run.conversation.as_deref().map(line)),
            ("open it with", resume),
            ("created", Some(when(run.created_at, now))),
            ("took", run.started_at.zip(run.ended_at).map(|(start, end)| text::took(start, end))),
            ("tokens", run.usage.map(tokens)),
            ("finish", run.finish.map(|finish| finish.to_string())),
            ("metadata", run.metadata.as_ref().map(|value| line(&value.to_string()))),
            ("error", run.error.as_ref().map(|error| text::safe(&why(error)))),
        ],
    );
    let answer = if run.state == State::Complete { "Answer" } else { "Text so far" };
    shown += &section(paint, "Prompt", &text::safe(&run.prompt));
    shown += &section(paint, "Tools", tools);
    shown +=
        &section(paint, "Denied", &String::from_iter(run.denials.iter().map(|it| denials::line(it) + "\n")));
    shown + &section(paint, answer, &text::safe(&run.text))
}

pub fn conversations(conversations: &[ConversationSummary], now: Timestamp, paint: Paint) -> String {
    if conversations.is_empty() {
        return "No conversations yet. `iop run -c NAME` starts one.\n".to_owned();
    }
    let mut table = Table::new(paint, ["NAME", "TARGET", "NODE", "TURNS", "USED", "LAST RUN", "FOLDER"]);
    for conversation in conversations {
        let no_folder = if conversation.agentic { "-" } else { "(chat)" };
        table.push([
            line(&conversation.name),
            line(conversation.served_by.as_ref().unwrap_or(&conversation.target)),
            conversation.node.as_deref().map_or("-".to_owned(), line),
            conversation.turns.to_string(),
            text::ago(conversation.last_run_at, now),
            line(&conversation.last_run.short()),
            text::name(conversation.cwd.as_deref().unwrap_or(no_folder)),
        ]);
    }
    table.render()
}

/// A line for each that has a value, which is safe already.
pub(super) fn facts<const N: usize>(paint: Paint, facts: [(&str, Option<String>); N]) -> String {
    let fact = |(name, value): (&str, Option<String>)| {
        Some(format!("{}{}\n", paint.dim(format!("{name:14}")), value?))
    };
    facts.into_iter().filter_map(fact).collect()
}

/// Nothing where `body`, which is safe already, is empty.
pub(super) fn section(paint: Paint, title: &str, body: &str) -> String {
    if body.is_empty() {
        return String::new();
    }
    text::ended(format!("\n{}\n{body}", paint.bold(title)))
}

pub(super) fn when(at: Timestamp, now: Timestamp) -> String {
    format!("{} ({})", at.strftime("%F %T UTC"), text::ago(at, now))
}

pub fn tokens(usage: TokenUsage) -> String {
    let about = if usage.estimated { "~" } else { "" };
    format!("{about}{} in, {about}{} out", usage.input_tokens, usage.output_tokens)
}

/// In and out together, in few columns.
pub fn token_count(usage: TokenUsage) -> String {
    let about = if usage.estimated { "~" } else { "" };
    match usage.input_tokens.saturating_add(usage.output_tokens) {
        count @ ..10_000 => format!("{about}{count}"),
        count @ ..10_000_000 => format!("{about}{}k", count / 1000),
        count => format!("{about}{}M", count / 1_000_000),
    }
}

pub(super) fn state(state: State, paint: Paint) -> String {
    match state {
        State::Complete => paint.good(state),
        State::Failed => paint.bad(state),
        State::Cancelled => paint.dim(state),
        State::Queued | State::Running => paint.warn(state),
    }
}

/// `edge_version` is the build that each node's is compared with.
pub fn nodes(nodes: &[NodeStatus], edge_version: &str, now: Timestamp, paint: Paint) -> String {
    if nodes.is_empty() {
        return "No nodes yet. `iop add-node ALIAS` adds one.\n".to_owned();
    }
    let mut table = Table::new(paint, ["NODE", "STATE", "RUNNING", "BUILD", "TARGETS"]);
    let (mut errors, mut any_differs) = (String::new(), false);
    for node in nodes {
        let differs = node.version.as_ref().is_some_and(|version| version != edge_version);
        let build = node.version.as_deref().map_or("-".to_owned(), line);
        let mut targets = node.targets.iter().map(|it| target(it, node, paint));
        table.push([
            line(&node.alias),
            if node.online { paint.good("online") } else { paint.bad("offline") },
            node.running.to_string(),
            if differs { paint.warn(build + " *") } else { build },
            targets.next().unwrap_or("-".to_owned()),
        ]);
        targets.for_each(|target| {
            table.push([String::new(), String::new(), String::new(), String::new(), target])
        });
        any_differs |= differs;
        for (subject, trouble) in troubles(node, now) {
            errors += &format!("{}: {}\n", paint.bad(line(&subject)), text::safe(trouble.trim_end()));
        }
    }
    let footnote = paint.warn(format!("* differs from the edge's build, {}", line(edge_version))) + "\n";
    table.render() + if any_differs { &footnote } else { "" } + &errors
}

/// What is wrong with the node and with its accounts, each with its subject.
pub fn troubles(node: &NodeStatus, now: Timestamp) -> impl Iterator<Item = (String, String)> {
    let account = |target: &str| format!("{target} on {}", node.alias);
    let broken = node.targets.iter().filter_map(move |it| Some((account(&it.name), it.error.clone()?)));
    let resting = node.resting.iter().map(move |Rest { target, until, reason }| {
        let trial = match until.duration_since(now).try_into() {
            Ok(wait) if *until > now => format!("in {}", text::duration(wait)),
            _ => "with the next run".to_owned(),
        };
        (account(target), format!("keeps failing, and is tried again {trial}: {reason}"))
    });
    node.error.iter().map(|error| (node.alias.clone(), error.clone())).chain(broken).chain(resting)
}

fn target(target: &Target, node: &NodeStatus, paint: Paint) -> String {
    let mut shown = line(&target.name);
    if let Some(version) = &target.cli_version {
        shown += &paint.dim(format!(" {}", line(version)));
    }
    if let Some(serves) = &target.serves {
        shown += &paint.dim(format!(" (serves {})", line(serves)));
    }
    if target.error.is_some() {
        shown += &paint.bad(" broken");
    } else if node.resting.iter().any(|rest| rest.target == target.name) {
        shown += &paint.warn(" resting");
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_on_another_build_is_marked_and_its_words_are_made_safe() {
        let node = |alias: &str, version: &str| NodeStatus {
            alias: alias.into(),
            online: true,
            version: Some(version.into()),
            running: 0,
            targets: vec![Target {
                name: "cli/claude".into(),
                cli_version: Some("2.1".into()),
                ..Target::default()
            }],
            workspace: None,
            error: None,
            resting: Vec::new(),
        };
        let broken =
            NodeStatus { online: false, error: Some("no\x1b[2J".into()), ..node("책상\x07", "0.1 (old)") };
        insta::assert_snapshot!(nodes(
            &[node("desk", "0.1 (new)"), broken],
            "0.1 (new)",
            Timestamp::UNIX_EPOCH,
            Paint::default()
        ));
    }
}
