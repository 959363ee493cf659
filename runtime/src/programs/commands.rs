//! The commands that ask the edge one thing, and print its reply.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Ending, Program, Stop};
use crate::client::{self, Client, Fleet, approval_path, parse, run_path};
use crate::config::EdgeAccess;
use crate::display::text::{self, line};
use crate::display::{Form, Paint, Stream, Update, View, quota, tables};
use crate::domain::usage::AccountUsage;
use crate::domain::{Body, Run, RunId, State};
use crate::http::escape;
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
        let mut runs = Vec::<Value>::new();
        while runs.len() < limit {
            let cursor = before.map(|id| format!("&before={}", escape(&id.0))).unwrap_or_default();
            let reply = self.client.get(&format!("/v1/runs?limit={}{cursor}", limit - runs.len())).await?;
            let page: Vec<Value> = parse(&reply["runs"])?;
            let Some(last) = page.last() else { break };
            before = Some(parse(&last["id"])?);
            runs.extend(page);
        }
        self.print(&json!({"runs": runs}), |reply, paint| {
            Ok(tables::runs(&parse::<Vec<Run>>(&reply["runs"])?, self.now(), paint, Stream::Out.columns()))
        })
    }

    pub async fn show(&self, id: &RunId) -> Ending {
        let reply = self.client.get(&run_path(id)).await?;
        self.print(&reply, |reply, paint| Ok(tables::run(&parse(reply)?, self.now(), paint)))
    }

    pub async fn cancel(&self, id: &RunId) -> Ending {
        let mut reply = self.client.post(&format!("{}/cancel", run_path(id)), &json!({})).await?;
        if !parse::<State>(&reply["state"])?.has_ended() {
            let path = format!("{}?wait={}", run_path(id), STOP_GRACE.as_secs() + 2);
            reply = self.waiting("the run to stop", self.client.get(&path)).await.unwrap_or(reply);
        }
        self.print(&reply, |reply, _| {
            Ok(line(&match parse(&reply["state"])? {
                State::Cancelled => format!("Run {id} is cancelled."),
                State::Queued | State::Running => format!("Run {id} stops as soon as its node can be told."),
                ended => format!("Run {id} had already ended: {ended}."),
            }))
        })
    }

    pub async fn approve(&self, id: &RunId, approval: Option<String>, allow: bool) -> Ending {
        let (approval, what) = match approval {
            Some(approval) => (approval, String::new()),
            None => {
                self.only_open_approval(id).await.map(|(approval, what)| (approval, format!(": {what}")))?
            }
        };
        let reply = self.client.post(&approval_path(id, &approval), &json!({"allow": allow})).await?;
        self.print(&reply, |_, _| {
            Ok(line(&format!("{} {approval}{what}", if allow { "Allowed" } else { "Denied" })))
        })
    }

    /// Its id, and what it asks for.
    async fn only_open_approval(&self, id: &RunId) -> Result<(String, String), Stop> {
        let run: Run = parse(&self.client.get(&run_path(id)).await?)?;
        let (mut updates, mut open) = (self.client.updates(id), BTreeMap::new());
        let mut read = async |open: &mut BTreeMap<_, _>| {
            while let Ok(Some(batch)) = timeout(CAUGHT_UP_AFTER, updates.next()).await {
                for update in batch.map_err(Stop::Failed)? {
                    let Update::Event(event) = update else { continue };
                    match event.body {
                        Body::Approval { id, tool, input } => {
                            drop(open.insert(id, format!("{tool} {input}")))
                        }
                        Body::ApprovalResult { id, .. } => drop(open.remove(&id)),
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
        self.print(&self.client.get("/v1/nodes").await?, |reply, paint| {
            let fleet: Fleet = parse(reply)?;
            Ok(tables::nodes(&fleet.nodes, &fleet.version, paint))
        })
    }

    pub async fn status(&self, target: Option<String>, node: Option<String>, refresh: bool) -> Ending {
        let filter = |(name, value): (&str, Option<String>)| Some(format!("&{name}={}", escape(&value?)));
        let filters: String = [("target", target), ("node", node)].into_iter().filter_map(filter).collect();
        let path = format!("/v1/usage?refresh={refresh}{filters}");
        self.print(&self.waiting("the quota", self.client.get(&path)).await?, |reply, paint| {
            Ok(quota::table(&parse::<Vec<AccountUsage>>(&reply["usage"])?, self.now(), paint))
        })
    }

    pub async fn add_node(&self, alias: &str) -> Ending {
        let reply = self.client.post("/v1/nodes", &json!({"alias": alias})).await?;
        let join: String = parse(&reply["join"])?;
        if !self.json {
            let note = format!("Run this on {alias}. It holds the node's token, and is shown only once.");
            self.program.printer.err(line(&note) + "\n");
        }
        let command = shlex::try_join(["iop-node", "--join", &join]).unwrap_or_default();
        self.print(&reply, |_, _| Ok(line(&command)))?;
        if join.parse::<EdgeAccess>().is_ok_and(|edge| edge.is_on_loopback()) {
            self.program.warn(
                "that address is on loopback; for another machine, set `listen: 0.0.0.0:7700` in the edge's \
                 file, which `iop init` writes and `iop up --config` reads",
            );
        }
        Ok(())
    }

    pub async fn remove_node(&self, alias: &str) -> Ending {
        let reply = self.client.delete(&format!("/v1/nodes/{}", escape(alias))).await?;
        self.print(&reply, |_, _| Ok(line(&format!("Removed {alias}; its token no longer works."))))
    }

    /// Prints the reply as it came, or else in words that are safe already.
    pub fn print(&self, reply: &Value, words: impl FnOnce(&Value, Paint) -> Result<String, Stop>) -> Ending {
        let shown =
            if self.json { text::json(reply) } else { text::ended(words(reply, Stream::Out.paint())?) };
        self.program.printer.out(shown);
        Ok(())
    }

    async fn waiting<T>(&self, what: &str, work: impl Future<Output = T>) -> T {
        View::new(&self.program.printer, Form::Progress).during(what, work).await
    }

    fn now(&self) -> jiff::Timestamp {
        self.program.host.clock.wall()
    }
}
