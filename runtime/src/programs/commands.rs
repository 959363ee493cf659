//! What all the commands that talk to an edge share, and those on its nodes.

use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream};
use tokio::signal::unix::Signal;

use super::{Ending, Program, Stop, service};
use crate::client::{self, Client, Reply};
use crate::config::EdgeAccess;
use crate::display::text::{self, line};
use crate::display::{Form, Paint, Stream, Update, View, quota, tables};
use crate::domain::{Body, Run, RunId};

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
    /// A run's events do not say who makes them, and until its agent acts the run may still move. So this
    /// adds the run's `heading` as a note, whenever that is new.
    pub fn updates_with_heading<'a>(
        &'a self,
        id: &'a RunId,
        heading: impl AsyncFn(&Run) -> Option<String> + 'a,
    ) -> LocalBoxStream<'a, Result<Vec<Update>, String>> {
        let is_step = |update: &Update| match update {
            Update::Event(event) => {
                matches!(event.body, Body::Start | Body::Phase { .. } | Body::Notice { denial: None, .. })
            }
            _ => false,
        };
        let start = (self.client.updates(id), heading, None);
        let next = stream::unfold(start, move |(mut updates, heading, mut told)| async move {
            let mut batch = updates.next().await?;
            if let Ok(batch) = &mut batch
                && batch.iter().any(is_step)
                && let Ok(Reply { body: run, .. }) = self.client.run(id).await
                && let Some(note) = heading(&run).await.filter(|note| told.as_ref() != Some(note))
            {
                told = Some(note.clone());
                batch.splice(..0, [Update::Node(run.node), Update::Note(note)]);
            }
            Some((batch, (updates, heading, told)))
        });
        next.boxed_local()
    }

    pub async fn nodes(&self) -> Ending {
        self.print(&self.client.nodes().await?, |fleet, paint| {
            tables::nodes(&fleet.nodes, &fleet.version, self.now(), paint)
        })
    }

    pub async fn status(&self, target: Option<String>, node: Option<String>, refresh: bool) -> Ending {
        let usage = self.client.usage(target.as_deref(), node.as_deref(), refresh);
        let usage = self.waiting("the quota", usage).await?;
        // An edge of the first release has no such route.
        let receivers = self.client.receivers().await.map(|reply| reply.body.receivers).unwrap_or_default();
        let failing = Vec::from_iter(receivers.iter().filter(|receiver| receiver.error.is_some()));
        if self.json && !receivers.is_empty() {
            let mut json = usage.json();
            json["receivers"] = serde_json::json!(receivers);
            self.program.printer.out(text::json(&json));
            return Ok(());
        }
        self.print(&usage, |reply, paint| {
            let table = quota::table(&reply.usage, self.now(), &jiff::tz::TimeZone::system(), paint);
            let lines = failing
                .iter()
                .map(|receiver| format!("\nNotices to {}", self.receiver_line(receiver, paint)));
            std::iter::once(table).chain(lines).collect()
        })
    }

    pub async fn add_node(&self, alias: &str, listen: bool) -> Ending {
        let mut view = View::new(&self.program.printer, Form::Progress);
        self.find_edge(&mut view).await?;
        let closed = self.client.local().filter(|local| local.can_listen && local.listens_on.is_none());
        if let Some(local) = &closed {
            let why = "Only this machine can reach iop now. Another needs a port that is open to your network.\n\
                       That port uses TLS, and takes only nodes that you have added.";
            if listen || view.confirm(why, "Open it?").await == Some(true) {
                let address = service::listen_for_others(&self.program.host, local).await?;
                view.note(&line(&format!("iop listens for nodes on {address} from now on")));
            }
        }
        let reply = self.client.add_node(alias).await?;
        let join = &reply.body.join;
        if !self.json {
            let note = format!("Run this on {alias}. It holds the node's token, and is shown only once.");
            self.program.printer.err(line(&note) + "\n");
        }
        let command = shlex::try_join(["iop-node", "--join", join]).unwrap_or_default();
        self.print(&reply, |_, _| line(&command))?;
        if join.parse::<EdgeAccess>().is_ok_and(|edge| edge.is_on_loopback()) {
            self.program.warn(&match closed {
                Some(_) => format!(
                    "that address is on loopback, so only this machine can join; for another, type \
                     `iop remove-node {alias}` and then `iop add-node {alias} --listen`"
                ),
                None => "that address is on loopback; for another machine, set `listen: 0.0.0.0:7700` in the edge's \
                         file, and restart the edge".to_owned(),
            });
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
