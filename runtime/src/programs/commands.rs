//! The commands that ask the edge one thing, and print its reply.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::json;
use tokio::signal::unix::Signal;
use tokio::time::timeout;

use super::{Ending, Program, Stop};
use crate::client::{self, Client, Reply};
use crate::config::EdgeAccess;
use crate::display::text::{self, line};
use crate::display::{Form, Paint, Stream, Update, View, quota, tables};
use crate::domain::{Body, RunId, State};
use crate::limits::STOP_GRACE;

/// A stream of events does not say when it has caught up, so this much quiet has to.
const CAUGHT_UP_AFTER: Duration = Duration::from_secs(1);
/// For an agent that goes on talking while it waits.
const CATCH_UP_MAX: Duration = Duration::from_secs(10);

impl From<client::Error> for Stop {
    fn from(error: client::Error) -> Self {
        match error {
            client::Error::Setup(message) => Self::Usage(message),
            error => Self::Failed(error.to_string()),
        }
    }
}

pub(super) struct Commands<'a> {
    pub program: &'a Program,
    pub client: Client,
    pub json: bool,
}

impl Commands<'_> {
    pub async fn runs(&self, limit: usize, mut before: Option<RunId>) -> Ending {
        // Only the one that is printed is filled.
        let (mut rows, mut values) = (Vec::new(), Vec::new());
        let mut wanted = limit;
        while wanted > 0 {
            let page = self.client.runs(wanted, before.as_ref(), !self.json).await?;
            let Some(last) = page.body.runs.last() else { break };
            (before, wanted) = (Some(last.id.clone()), wanted.saturating_sub(page.body.runs.len()));
            if self.json {
                values.extend(page.json()["runs"].as_array_mut().map(std::mem::take).unwrap_or_default());
            } else {
                rows.extend(page.body.runs);
            }
        }
        self.program.printer.out(if self.json {
            text::json(&json!({"runs": values}))
        } else {
            tables::runs(&rows, self.now(), Stream::Out.paint(), Stream::Out.columns())
        });
        Ok(())
    }

    pub async fn show(&self, id: &RunId) -> Ending {
        self.print(&self.client.run(id).await?, |run, paint| tables::run(run, self.now(), paint))
    }

    pub async fn cancel(&self, id: &RunId) -> Ending {
        let mut reply = self.client.cancel(id).await?;
        if !reply.body.state.has_ended() {
            let ended = self.client.ended(id, STOP_GRACE + Duration::from_secs(2));
            reply = self.waiting("the run to stop", ended).await.unwrap_or(reply);
        }
        self.print(&reply, |run, _| {
            line(&match run.state {
                State::Cancelled => format!("Run {id} is cancelled."),
                State::Queued | State::Running => format!("Run {id} stops as soon as its node can be told."),
                ended => format!("Run {id} had already ended: {ended}."),
            })
        })
    }

    pub async fn approve(&self, id: &RunId, approval: Option<String>, allow: bool) -> Ending {
        let (approval, what) = match approval {
            Some(approval) => (approval, String::new()),
            None => {
                self.only_open_approval(id).await.map(|(approval, what)| (approval, format!(": {what}")))?
            }
        };
        self.print(&self.client.approve(id, &approval, allow).await?, |_, _| {
            line(&format!("{} {approval}{what}", if allow { "Allowed" } else { "Denied" }))
        })
    }

    /// Its id, and what it asks for.
    async fn only_open_approval(&self, id: &RunId) -> Result<(String, String), Stop> {
        let run = self.client.run(id).await?.body;
        let (mut updates, mut open) = (self.client.updates(id), BTreeMap::new());
        let mut read = async |open: &mut BTreeMap<_, _>| {
            while let Ok(Some(batch)) = timeout(CAUGHT_UP_AFTER, updates.next()).await {
                for update in batch.map_err(Stop::Failed)? {
                    let Update::Event(event) = update else { continue };
                    match event.body {
                        Body::Approval { id, tool, input } => {
                            open.insert(id, format!("{tool} {input}"));
                        }
                        Body::ApprovalResult { id, .. } => {
                            open.remove(&id);
                        }
                        body if body.is_ending() => {
                            open.clear();
                            return Ok(());
                        }
                        _ => {}
                    }
                }
            }
            Ok::<_, Stop>(())
        };
        if run.state == State::Running {
            timeout(CATCH_UP_MAX, read(&mut open)).await.unwrap_or(Ok(()))?;
        }
        if open.len() > 1 {
            let list: String =
                open.iter().map(|(id, what)| format!("\n  {id}  {}", text::clip(what, 100))).collect();
            return Err(Stop::Usage(format!("run {id} has several open approvals; name one:{list}")));
        }
        open.pop_first().ok_or_else(|| Stop::Failed(format!("run {id} has no open approval")))
    }

    pub async fn nodes(&self) -> Ending {
        self.print(&self.client.nodes().await?, |fleet, paint| {
            tables::nodes(&fleet.nodes, &fleet.version, self.now(), paint)
        })
    }

    pub async fn status(&self, target: Option<String>, node: Option<String>, refresh: bool) -> Ending {
        let usage = self.client.usage(target.as_deref(), node.as_deref(), refresh);
        self.print(&self.waiting("the quota", usage).await?, |reply, paint| {
            quota::table(&reply.usage, self.now(), paint)
        })
    }

    pub async fn add_node(&self, alias: &str) -> Ending {
        let reply = self.client.add_node(alias).await?;
        let join = &reply.body.join;
        if !self.json {
            let note = format!("Run this on {alias}. It holds the node's token, and is shown only once.");
            self.program.printer.err(line(&note) + "\n");
        }
        let command = shlex::try_join(["iop-node", "--join", join]).unwrap_or_default();
        self.print(&reply, |_, _| line(&command))?;
        if join.parse::<EdgeAccess>().is_ok_and(|edge| edge.is_on_loopback()) {
            self.program.warn(
                "that address is on loopback; for another machine, set `listen: 0.0.0.0:7700` in the edge's \
                 file, which `iop init` writes and `iop up --config` reads",
            );
        }
        Ok(())
    }

    pub async fn remove_node(&self, alias: &str) -> Ending {
        let reply = self.client.remove_node(alias).await?;
        self.print(&reply, |_, _| line(&format!("Removed {alias}; its token no longer works.")))
    }

    /// Prints the reply as it came, or else in words that are safe already.
    pub fn print<T>(&self, reply: &Reply<T>, words: impl FnOnce(&T, Paint) -> String) -> Ending {
        let shown = if self.json {
            text::json(&reply.json())
        } else {
            text::ended(words(&reply.body, Stream::Out.paint()))
        };
        self.program.printer.out(shown);
        Ok(())
    }

    /// Ctrl-C is caught by now, so it has to end the wait for a slow reader too.
    pub async fn conclude(&self, ending: Ending, interrupts: &mut Signal) -> Ending {
        tokio::select! {
            delivered = self.program.deliver() => delivered.and(ending),
            _ = interrupts.recv() => Err(Stop::Cancelled("the answer was not all read".to_owned())),
        }
    }

    pub async fn waiting<T>(&self, what: &str, work: impl Future<Output = T>) -> T {
        View::new(&self.program.printer, Form::Progress).during(what, work).await
    }

    pub fn now(&self) -> jiff::Timestamp {
        self.program.host.clock.wall()
    }
}
