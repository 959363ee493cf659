//! Runs and nodes, as the console and the commands list them.

use jiff::Timestamp;

use super::text::{self, line};
use super::{Paint, Table};
use crate::domain::{NodeStatus, Rest, Run, State, Target, TokenUsage};

pub(super) const PROMPT_COLUMNS_MIN: usize = 12;
pub(super) const PROMPT_COLUMNS_PIPED: usize = 60;

pub fn runs(runs: &[Run], now: Timestamp, paint: Paint, columns: Option<usize>) -> String {
    if runs.is_empty() {
        return "No runs yet.\n".to_owned();
    }
    let mut table = Table::new(paint, ["RUN", "STATE", "TARGET", "NODE", "CREATED", "TOOK", "PROMPT"]);
    for run in runs {
        table.push([
            line(&run.id.0),
            state(run.state, paint),
            line(&run.target),
            run.node.as_deref().map_or("-".to_owned(), line),
            text::ago(run.created_at, now),
            run.started_at.map_or("-".to_owned(), |start| text::took(start, run.ended_at.unwrap_or(now))),
            text::clip(&run.prompt, columns.unwrap_or(PROMPT_COLUMNS_PIPED)),
        ]);
    }
    if let Some(columns) = columns {
        let (node, created, took) = (3, 4, 5);
        table.fit(columns, PROMPT_COLUMNS_MIN, &[took, node, created]);
    }
    table.render()
}

/// All that is known of one run.
pub fn run(run: &Run, now: Timestamp, paint: Paint) -> String {
    let mut shown = facts(
        paint,
        [
            ("run", Some(line(&run.id.0))),
            ("state", Some(state(run.state, paint))),
            ("waiting for", run.waiting_for.as_deref().map(line)),
            ("target", Some(line(&run.target) + if run.agentic { "" } else { " (chat)" })),
            ("node", run.node.as_deref().map(line)),
            ("conversation", run.conversation.as_deref().map(line)),
            ("created", Some(when(run.created_at, now))),
            ("took", run.started_at.zip(run.ended_at).map(|(start, end)| text::took(start, end))),
            ("tokens", run.usage.map(tokens)),
            ("finish", run.finish.map(|finish| finish.to_string())),
            ("metadata", run.metadata.as_ref().map(|value| line(&value.to_string()))),
            ("error", run.error.as_ref().map(|error| text::safe(&format!("{}: {error}", error.kind)))),
        ],
    );
    let answer = if run.state == State::Complete { "Answer" } else { "Text so far" };
    shown += &section(paint, "Prompt", &text::safe(&run.prompt));
    shown + &section(paint, answer, &text::safe(&run.text))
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
fn troubles(node: &NodeStatus, now: Timestamp) -> impl Iterator<Item = (String, String)> {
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
