//! The console: prompts and commands on the edge's stdin.
#![allow(clippy::disallowed_methods, reason = "the command-line programs are not simulated")]

mod command;
mod handle;
mod input;

use std::collections::{BTreeMap, BTreeSet};
use std::io::IsTerminal;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::Instant;

use crate::config::ConsoleConfig;
use crate::display::text::{self, line};
use crate::display::{
    Answers, Form, Keyboard, Printer, Stream, View, Watch, Watched, quota, tables, targets,
};
use crate::domain::{NodeStatus, Request, Target, TargetName};
use crate::edge::{Edge, Probe, RunsQuery, UsageQuery};
use crate::host::Host;
use command::Command;
use input::{Input, Line};

/// How long after a run's time limit the console still waits for its ending.
const OVERTIME: Duration = Duration::from_secs(5);
/// `/status` has the last reading to show, so it does not wait long for a node.
const STATUS_NODE_WAIT: Duration = Duration::from_secs(10);
const NODE_POLL: Duration = Duration::from_millis(100);
const RUNS_LISTED: usize = 10;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// On a terminal the console takes Ctrl-C for itself.
pub fn is_on_terminal() -> bool {
    std::io::stdin().is_terminal() && Stream::Out.is_terminal()
}

/// Returns at `/exit`, or at the end of stdin.
pub async fn run(
    host: &Host,
    edge: &Edge,
    config: &ConsoleConfig,
    own_node: Option<&str>,
    printer: &Printer,
) {
    let mut console = Console {
        host,
        edge,
        printer,
        input: Input::start(),
        target: config.target.clone(),
        node: None,
        own_node,
        timeout_sec: config.timeout_sec,
        conversations: BTreeMap::new(),
    };
    loop {
        let names = console.names().await;
        let typed = match console.input.command(printer, names).await {
            None => return,
            Some(Line::Text(typed)) => Ok(typed),
            Some(Line::Bad(why)) => Err(why),
            Some(Line::Interrupted) => {
                printer.out(Stream::Out.paint().dim("Ctrl-D or /exit stops the edge.") + "\n");
                continue;
            }
        };
        let mut view = View::new(printer, Form::Console { on_terminal: is_on_terminal() });
        let done = match typed.as_deref().map_err(String::clone).and_then(command::parse) {
            Ok(Command::Exit) => return,
            Ok(command) => console.obey(command, &mut view).await,
            Err(why) => Err(why.into()),
        };
        if let Err(why) = done {
            view.say(&view.paint().bad(format!("[edge] error: {}", text::safe(&why.to_string()))));
        }
    }
}

struct Console<'a> {
    host: &'a Host,
    edge: &'a Edge,
    printer: &'a Printer,
    input: Input,
    /// Absent until the first prompt picks one.
    target: Option<String>,
    node: Option<String>,
    /// The node whose workspace is the folder in which the console was started.
    own_node: Option<&'a str>,
    timeout_sec: u32,
    /// By `agentic`, since a conversation cannot change that.
    conversations: BTreeMap<bool, String>,
}

impl Console<'_> {
    async fn obey(&mut self, command: Command<'_>, view: &mut View) -> Outcome {
        let (now, paint) = (self.host.clock.wall(), view.paint());
        let mut interrupts = is_on_terminal().then(|| signal(SignalKind::interrupt())).transpose()?;
        match command {
            Command::Nothing | Command::Exit => {}
            Command::Prompt { text, agentic } => self.prompt(text, agentic, view, &mut interrupts).await?,
            Command::Status(target) => unless_interrupted(&mut interrupts, self.status(target, view)).await?,
            Command::Use { target, node } => self.switch(target, node, view).await?,
            Command::New => self.renew(view).await?,
            Command::Nodes => view.say(&tables::nodes(&self.edge.nodes().await?, crate::VERSION, now, paint)),
            Command::Runs => {
                let runs = self
                    .edge
                    .runs(RunsQuery { limit: RUNS_LISTED, brief: true, ..RunsQuery::default() })
                    .await?;
                let runs: Vec<_> = runs.into_iter().map(|run| run.value).collect();
                view.say(&tables::runs(&runs, now, paint, Stream::Out.columns()));
            }
            Command::Help => self.printer.out(command::help()),
        }
        Ok(())
    }

    async fn prompt(
        &mut self,
        text: &str,
        agentic: bool,
        view: &mut View,
        interrupts: &mut Option<Signal>,
    ) -> Outcome {
        let limit = Duration::from_secs(self.timeout_sec.into());
        let found = unless_interrupted(interrupts, self.await_node(None, limit, view)).await?;
        if found.timed_out {
            return Err(format!("no node came online in {}; /nodes lists them", text::duration(limit)).into());
        }
        self.target = Some(found.target.clone());
        // A shared process has its own history, but a chat turn never goes to it.
        let remembers = |(_, it): &(String, Target)| {
            it.abilities.conversations && !(agentic && it.abilities.shared_process)
        };
        let conversation = (!found.offers.is_empty() && found.offers.iter().all(remembers)).then(|| {
            let fresh = || format!("console-{:.12}", self.host.random.token());
            self.conversations.entry(agentic).or_insert_with(fresh).clone()
        });
        let request = Request {
            node: self.node.clone().or(self.own_node.filter(|_| agentic).map(str::to_owned)),
            agentic,
            conversation,
            timeout_sec: Some(self.timeout_sec),
            ..Request::new(found.target, text)
        };
        let run = self.edge.submit(request, None).await?.run;

        let name = TargetName::parse(&run.target);
        let TargetName { adapter, model } = name.unwrap_or(TargetName { adapter: "", model: &run.target });
        let only_node =
            found.offers.first().filter(|_| found.offers.len() == 1).map(|(node, _)| node.as_str());
        let node = run.node.as_deref().or(only_node).unwrap_or("any");
        sent(view, &format!("run_id={} node={node} adapter={adapter} model={model}", run.id));

        let updates = handle::updates(self.edge, &run.id, self.edge.events(&run.id, 0).await?);
        let mut keyboard = is_on_terminal().then(Keyboard::open);
        let answers: Option<&mut dyn Answers> = match &mut keyboard {
            Some(keyboard) => keyboard.as_mut().map(|keyboard| keyboard as _),
            None => Some(&mut self.input),
        };
        let (interrupts, patience) = (interrupts.as_mut(), Some(limit + OVERTIME));
        let watch = Watch { control: self.edge, view, answers, interrupts, cancels: true, patience };
        match watch.follow(&run, updates).await {
            Watched::Complete | Watched::Failed(_) | Watched::Unread => Ok(()),
            Watched::Lost(why) => Err(why.into()),
            Watched::Left { .. } | Watched::Overdue => {
                Err(format!("stopped waiting for run {}, which has not ended; /runs shows it", run.id).into())
            }
        }
    }

    async fn status(&self, target: Option<&str>, view: &mut View) -> Outcome {
        let found = self.await_node(target, STATUS_NODE_WAIT, view).await?;
        for (node, target) in &found.offers {
            sent(view, &format!("command=status node={node} target={}", TargetName::model_of(&target.name)));
        }
        let node = self.node.clone().filter(|_| target.is_none());
        let query = UsageQuery { target: Some(found.target), node, probe: Probe::All };
        for account in view.during("the quota", self.edge.usage(query)).await? {
            view.node = Some(account.node.clone());
            view.say(&format!(
                "{} target={}",
                view.label("status"),
                line(TargetName::model_of(&account.target))
            ));
            view.say(&quota::lines(&account, self.host.clock.wall(), &jiff::tz::TimeZone::system()));
        }
        Ok(())
    }

    /// Waits while a node that may offer the target is offline, and none that does is online.
    /// With no `target`, it is the console's own, on the console's node.
    async fn await_node(&self, target: Option<&str>, patience: Duration, view: &mut View) -> Outcome<Found> {
        let node = self.node.as_deref().filter(|_| target.is_none());
        let deadline = Instant::now() + patience;
        loop {
            let mut nodes = self.edge.nodes().await?;
            nodes.retain(|it| node.is_none_or(|alias| it.alias == alias));
            let default = || targets::default(&nodes, None, true).map(|target| target.name.as_str());
            let name = target.or(self.target.as_deref()).or_else(default);
            let offers =
                name.map(|name| offers(nodes.iter().filter(|it| it.online), name)).unwrap_or_default();
            // Which agents are on a node's PATH is not known before it has been online.
            let none_online = !nodes.iter().any(|it| it.online);
            let may_offer = |it: &&NodeStatus| {
                none_online
                    || it.targets.iter().any(|it| name.is_some_and(|name| targets::is_named(it, name)))
            };
            let away: Vec<_> =
                nodes.iter().filter(|it| !it.online && offers.is_empty()).filter(may_offer).collect();
            let timed_out = !away.is_empty() && Instant::now() >= deadline;
            if away.is_empty() || timed_out {
                let target = name.ok_or("no node offers a target; /nodes lists them")?.to_owned();
                return Ok(Found { target, offers, timed_out });
            }
            if let [NodeStatus { alias, error: Some(error), .. }] = away.as_slice() {
                return Err(format!("node {alias} did not start: {error}").into());
            }
            let what =
                if let [one] = away.as_slice() { format!("node {}", one.alias) } else { "a node".to_owned() };
            view.wait_for(&format!("{what} to come online"));
            view.tick();
            tokio::time::sleep(NODE_POLL).await;
        }
    }

    async fn switch(&mut self, target: &str, node: Option<&str>, view: &mut View) -> Outcome {
        let mut nodes = self.edge.nodes().await?;
        nodes.retain(|it| node.is_none_or(|alias| it.alias == alias));
        if let (Some(alias), []) = (node, nodes.as_slice()) {
            return Err(format!("no node is named {alias}; /nodes lists them").into());
        }
        if nodes.iter().any(|it| it.online) && offers(nodes.iter(), target).is_empty() {
            let known: BTreeSet<_> =
                nodes.iter().flat_map(|it| &it.targets).map(|it| it.name.as_str()).collect();
            return Err(
                format!("{target} is not on offer; there is {}", Vec::from_iter(known).join(", ")).into()
            );
        }
        (self.target, self.node) = (Some(target.to_owned()), node.map(str::to_owned));
        self.conversations.clear();
        view.say(&line(&format!("[edge] using target={target} node={}", node.unwrap_or("any"))));
        Ok(())
    }

    async fn renew(&mut self, view: &mut View) -> Outcome {
        self.conversations.clear();
        let nodes = self.edge.nodes().await?;
        let offers = self.target.as_deref().map(|name| offers(nodes.iter(), name)).unwrap_or_default();
        view.say(&match offers.iter().find(|(_, target)| target.abilities.shared_process) {
            Some((_, it)) => {
                line(&format!("[edge] {} keeps its history: its runs share one process", it.name))
            }
            None => "[edge] new conversation".to_owned(),
        });
        Ok(())
    }

    /// What Tab completes.
    async fn names(&self) -> Vec<String> {
        let nodes = self.edge.nodes().await.unwrap_or_default();
        let targets =
            nodes.iter().flat_map(|node| &node.targets).flat_map(|it| it.serves.iter().chain([&it.name]));
        let names: BTreeSet<_> =
            targets.chain(nodes.iter().map(|node| &node.alias)).map(|it| line(it)).collect();
        names.into_iter().collect()
    }
}

struct Found {
    target: String,
    /// The online nodes that offer it.
    offers: Vec<(String, Target)>,
    timed_out: bool,
}

fn offers<'a>(nodes: impl Iterator<Item = &'a NodeStatus>, name: &str) -> Vec<(String, Target)> {
    let all = nodes.flat_map(|node| node.targets.iter().map(|target| (&node.alias, target)));
    all.filter(|(_, it)| targets::is_named(it, name)).map(|(node, it)| (node.clone(), it.clone())).collect()
}

fn sent(view: &mut View, fields: &str) {
    view.say(&view.paint().dim(format!("[edge] sent {}", line(fields))));
}

async fn unless_interrupted<T>(
    interrupts: &mut Option<Signal>,
    work: impl Future<Output = Outcome<T>>,
) -> Outcome<T> {
    let Some(interrupts) = interrupts else { return work.await };
    tokio::select! {
        done = work => done,
        _ = interrupts.recv() => Err("stopped waiting".into()),
    }
}
