//! `edge.yaml`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::fields::{Field, Problem, keys};
use super::{
    ApiConfig, ConsoleConfig, Context, EdgeConfig, NodeEntry, NodeSetup, adapters, address, notify, store,
};
use crate::limits::{QUEUE_RUNS_MAX, TIMEOUT_SEC_MAX};

pub const LISTEN: &str = "127.0.0.1:7700";
const API_LISTEN: &str = "127.0.0.1:7701";
const LOST_AFTER: Duration = Duration::from_secs(3600);
const CONSOLE_TIMEOUT_SEC: u32 = 120;
/// What a `timeout_sec` of 0 or less means.
const CONSOLE_TIMEOUT_SEC_SHORT: u32 = 30;
const DAY: Duration = Duration::from_secs(24 * 3600);

pub fn read(root: &Field<'_>, context: &mut Context) -> Result<EdgeConfig, Problem> {
    let keys = keys!(root: listen, advertise, data_dir, store, store_env, lost_after_sec, keep_runs_days, api, console, nodes, notify)?;
    let listen = address::read(&keys.listen)?.unwrap_or_else(|| LISTEN.to_owned());
    let api = api(&keys.api, &listen)?;
    let store = store::read(&keys.store, &keys.store_env)?;
    if store.is_some() && api.token.is_none() {
        let fix = "give every edge on this store the same one, as from `openssl rand -hex 16`";
        return Err(keys.api.problem(format!("has no `token`; {fix}")));
    }
    Ok(EdgeConfig {
        store,
        advertise: address::read_all(&keys.advertise)?,
        data_dir: context.data_dir(&keys.data_dir, "edge")?,
        lost_after: keys.lost_after_sec.seconds(1)?.unwrap_or(LOST_AFTER),
        keep_runs: keys.keep_runs_days.number(1..=36_500)?.map(|days| DAY * days),
        console: console(&keys.console)?,
        nodes: nodes(&keys.nodes, &listen, context)?,
        notify: notify::read(&keys.notify, context)?,
        api,
        listen,
    })
}

fn api(field: &Field<'_>, nodes_listen: &str) -> Result<ApiConfig, Problem> {
    let keys = keys!(field: listen, token, origins, public_url)?;
    let listen = address::read(&keys.listen)?.unwrap_or_else(|| API_LISTEN.to_owned());
    if listen == nodes_listen && !listen.ends_with(":0") {
        return Err(keys.listen.problem(format!("{listen} is where nodes dial; choose another port")));
    }
    let token = keys.token.secret()?;
    if let Some(token) = &token {
        address::check_token(token, &listen).map_err(|why| keys.token.problem(why))?;
    }
    let origin = |field: &Field<'_>| {
        address::parse_origin(&field.text()?.unwrap_or_default()).map_err(|why| field.problem(why))
    };
    let origins = keys.origins.items().iter().map(origin).collect::<Result<_, _>>()?;
    let public_url = keys.public_url.text()?.map(|text| address::parse_public_url(&text)).transpose();
    Ok(ApiConfig {
        listen,
        token,
        origins,
        public_url: public_url.map_err(|why| keys.public_url.problem(why))?,
    })
}

fn console(field: &Field<'_>) -> Result<ConsoleConfig, Problem> {
    let keys = keys!(field: target, adapter, model, timeout_sec)?;
    let adapter = keys.adapter.choice(&adapters::NAMES.map(|name| (name, name)))?;
    let target = match (keys.target.name()?, adapter, keys.model.name()?) {
        (target, None, None) | (None, None, target) => target,
        (Some(_), _, _) => {
            return Err(keys.target.problem("says what `adapter` and `model` say; keep one form"));
        }
        (None, Some(adapter), Some(model)) => Some(format!("{adapter}/{model}")),
        (None, Some("mock"), None) => Some("mock/mock-echo".to_owned()),
        (None, Some(_), None) => return Err(keys.model.missing("name one of the adapter's profiles")),
    };
    let timeout_sec = match keys.timeout_sec.integer()? {
        Some(..=0) => CONSOLE_TIMEOUT_SEC_SHORT,
        _ => keys.timeout_sec.number(0..=TIMEOUT_SEC_MAX)?.unwrap_or(CONSOLE_TIMEOUT_SEC),
    };
    Ok(ConsoleConfig { target, timeout_sec })
}

fn nodes(field: &Field<'_>, listen: &str, context: &mut Context) -> Result<Vec<NodeEntry>, Problem> {
    if field.is_scalar() || (field.is_map() && !field.has("alias")) {
        return Err(field.problem("must be a list; start each node with `- alias: NAME`"));
    }
    let (mut aliases, mut tokens) = (BTreeMap::new(), BTreeMap::new());
    let mut nodes = Vec::new();
    for item in field.items() {
        let keys = keys!(item: alias, token, max_runs, runtime, adapters)?;
        let alias = keys.alias.name()?.ok_or_else(|| keys.alias.missing("give the node a name"))?;
        let token = keys.token.secret()?;
        let token =
            token.ok_or_else(|| keys.token.missing("choose a secret, and give it to the node too"))?;
        address::check_token(&token, listen).map_err(|why| keys.token.problem(why))?;
        for (seen, value, field, what) in
            [(&mut aliases, &alias, &keys.alias, "alias"), (&mut tokens, &token.0, &keys.token, "token")]
        {
            if let Some(first) = seen.insert(value.clone(), item.path().to_owned()) {
                return Err(
                    field.problem(format!("is a duplicate of {first}'s; give each node its own {what}"))
                );
            }
        }
        nodes.push(NodeEntry {
            alias,
            token,
            setup: setup(&keys.max_runs, &keys.runtime, &keys.adapters, context)?,
        });
    }
    Ok(nodes)
}

fn setup(
    max_runs: &Field<'_>,
    runtime: &Field<'_>,
    adapters: &Field<'_>,
    context: &mut Context,
) -> Result<NodeSetup, Problem> {
    const RUNS_MAX: u32 = QUEUE_RUNS_MAX as u32;
    let keys = keys!(runtime: workspace_root, any_folder, idle_timeout_sec, max_idle, approval_timeout_sec, task_approval_timeout_sec)?;
    let default = NodeSetup::default();
    let approval_timeout = keys.approval_timeout_sec.seconds(1)?;
    let task_approval_timeout = keys.task_approval_timeout_sec.seconds(1)?.or(approval_timeout);
    Ok(NodeSetup {
        max_runs: max_runs.number(1..=RUNS_MAX)?.unwrap_or(default.max_runs),
        workspace_root: keys.workspace_root.node_path()?.unwrap_or(default.workspace_root),
        any_folder: keys.any_folder.flag()?.unwrap_or(default.any_folder),
        idle_timeout: keys.idle_timeout_sec.seconds(0)?.unwrap_or(default.idle_timeout),
        max_idle: keys.max_idle.number(0..=RUNS_MAX)?.unwrap_or(default.max_idle),
        approval_timeout: approval_timeout.unwrap_or(default.approval_timeout),
        task_approval_timeout: task_approval_timeout.unwrap_or(default.task_approval_timeout),
        adapters: (!adapters.is_empty()).then(|| adapters::read(adapters, context)).transpose()?,
        keep_runs: None,
    })
}
