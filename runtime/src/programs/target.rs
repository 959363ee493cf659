//! The edge and the target that a command's work goes to.

use std::collections::BTreeSet;
use std::time::Duration;

use super::commands::Commands;
use super::{Stop, service};
use crate::client::{self, START_WAIT, persist, through_outage};
use crate::display::{View, targets};
use crate::edge::RunsQuery;

/// How long a fleet that offers nothing yet is waited for.
const FIRST_TARGET_WAIT: Duration = Duration::from_secs(60);
const FLEET_POLL: Duration = Duration::from_millis(200);

impl Commands<'_> {
    /// Makes the cheapest request, which also tells whether the edge is the local one.
    pub async fn find_edge(&self, view: &mut View) -> Result<(), Stop> {
        Ok(self.reach_edge(view).await?)
    }

    /// Likewise, and starts the service if nothing is up and no other edge is named.
    pub async fn find_or_start_edge(&self, view: &mut View) -> Result<(), Stop> {
        match self.reach_edge(view).await {
            Err(client::Error::Absent(_)) if !self.client.has_url() => {
                view.during("iop to start", service::start(&self.program.host, &Default::default())).await?;
                view.note("iop was not up, so it now runs in the background; `iop down` stops it");
                self.find_edge(view).await
            }
            reached => Ok(reached?),
        }
    }

    async fn reach_edge(&self, view: &mut View) -> Result<(), client::Error> {
        let ask = async || self.client.runs(&RunsQuery::default()).await.map(drop);
        view.during("the edge", persist(START_WAIT, ask)).await
    }

    /// At least one, in order of preference. For once the edge has been found.
    pub async fn targets_or_default(
        &self,
        named: Option<String>,
        node: Option<&str>,
        agentic: bool,
        view: &mut View,
    ) -> Result<Vec<String>, Stop> {
        let from_environment = || std::env::var("IOP_TARGET").ok().filter(|name| !name.is_empty());
        let Some(named) = named.or_else(from_environment).or_else(|| self.client.local()?.target) else {
            return Ok(vec![view.during("a node to come online", self.default_target(node, agentic)).await?]);
        };
        let names =
            Vec::from_iter(named.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned));
        // A profile's own name may have a comma.
        let is_one = names.is_empty()
            || named.contains(',') && self.check_targets(std::slice::from_ref(&named), node).await.is_ok();
        Ok(if is_one { vec![named] } else { names })
    }

    async fn default_target(&self, node: Option<&str>, agentic: bool) -> Result<String, Stop> {
        let started = tokio::time::Instant::now();
        loop {
            let fleet = through_outage(async || self.client.nodes().await).await?.body;
            let nodes = || fleet.nodes.iter().filter(|it| node.is_none_or(|alias| it.alias == alias));
            // Which agents are on a node's PATH is not known before it has been online.
            let may_learn = nodes().next().is_some() && !nodes().any(|it| it.online);
            match targets::default(&fleet.nodes, node, agentic) {
                Some(target) if !(may_learn && targets::is_mock(&target.name)) => {
                    return Ok(target.name.clone());
                }
                _ if may_learn && started.elapsed() < FIRST_TARGET_WAIT => {}
                _ => {
                    let which = node.map(|alias| format!(" named {alias}")).unwrap_or_default();
                    return Err(Stop::Failed(format!(
                        "no node{which} is online with a target; see `iop nodes`"
                    )));
                }
            }
            tokio::time::sleep(FLEET_POLL).await;
        }
    }

    /// The edge would refuse a mistyped name too, but only after a task's upload, or with half of an
    /// `--each` started.
    pub async fn check_targets(&self, names: &[String], node: Option<&str>) -> Result<(), Stop> {
        let mut nodes = self.client.nodes().await?.body.nodes;
        nodes.retain(|it| node.is_none_or(|alias| it.alias == alias));
        if let Some(alias) = node.filter(|_| nodes.is_empty()) {
            return Err(Stop::Failed(format!("there is no node `{alias}`; `iop nodes` lists them")));
        }
        let offered = || nodes.iter().flat_map(|node| &node.targets);
        let Some(name) = names.iter().find(|name| !offered().any(|it| targets::is_named(it, name))) else {
            return Ok(());
        };
        let known: BTreeSet<_> = offered().map(|target| target.name.as_str()).collect();
        let place = node.map(|alias| format!(" on node {alias}")).unwrap_or_default();
        let advice = match Vec::from_iter(known).join(", ") {
            known if known.is_empty() => "none is offered; see `iop nodes`".to_owned(),
            known => format!("known targets: {known}"),
        };
        Err(Stop::Failed(format!("there is no target `{name}`{place}; {advice}")))
    }
}
