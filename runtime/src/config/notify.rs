//! `notify` in `edge.yaml`.

use super::fields::{Field, Problem, keys};
use super::{Context, Receiver, Secret};
use crate::http::BaseUrl;
use crate::limits::RECEIVERS_MAX;

const FORMS: &str =
    "write each receiver as one of `- ntfy: URL`, `- webhook: URL` and `- command: [PROGRAM, …]`";

pub fn read(field: &Field<'_>, context: &Context) -> Result<Vec<Receiver>, Problem> {
    let mut receivers: Vec<Receiver> = Vec::new();
    for item in field.items() {
        let receiver = receiver(&item, context)?;
        if receivers.len() == RECEIVERS_MAX {
            return Err(field.problem(format!("has more than {RECEIVERS_MAX} receivers")));
        }
        if receivers.iter().any(|earlier| earlier.id() == receiver.id()) {
            return Err(item.problem("is listed twice; keep one of the two"));
        }
        receivers.push(receiver);
    }
    Ok(receivers)
}

fn receiver(item: &Field<'_>, context: &Context) -> Result<Receiver, Problem> {
    if !item.is_map() {
        return Err(item.problem(FORMS));
    }
    let keys = keys!(item: ntfy, webhook, secret_env, command)?;
    let secret_env = keys.secret_env.name()?;
    if secret_env.as_ref().is_some_and(|name| name.starts_with("whsec_") || name.contains(['$', '='])) {
        return Err(keys.secret_env.problem("must be the name of a variable, such as IOP_WEBHOOK_SECRET"));
    }
    match (keys.ntfy.text()?, keys.webhook.text()?, keys.command.is_empty()) {
        (None, Some(url), true) => match url.parse::<BaseUrl>() {
            Ok(_) => Ok(Receiver::Webhook { url: Secret(url), secret_env }),
            Err(error) => Err(keys.webhook.problem(error.to_string())),
        },
        _ if secret_env.is_some() => Err(keys.secret_env.problem("goes only with `webhook`, in one item")),
        (Some(url), None, true) => Receiver::ntfy(&url).map_err(|why| keys.ntfy.problem(why)),
        (None, None, false) => command(&keys.command, context),
        _ => Err(item.problem(FORMS)),
    }
}

/// A lone value is split into words as a shell would, with nothing expanded.
fn command(field: &Field<'_>, context: &Context) -> Result<Receiver, Problem> {
    let word = |item: &Field<'_>| Ok(item.verbatim()?.unwrap_or_default().to_owned());
    let mut words: Vec<_> = field.items().iter().map(word).collect::<Result<_, _>>()?;
    if field.is_scalar() {
        words = shlex::split(&words[0]).ok_or_else(|| field.problem("has a quote that is not closed"))?;
    }
    match words.split_first() {
        Some((program, args)) if !program.trim().is_empty() => Ok(Receiver::Command {
            program: program.clone(),
            args: args.into(),
            folder: context.folder.clone(),
        }),
        _ => Err(field.missing("name a program")),
    }
}

impl Receiver {
    pub(crate) fn ntfy(url: &str) -> Result<Self, String> {
        if url.parse::<BaseUrl>().map_err(|error| error.to_string())?.path.is_empty() {
            return Err("the URL has no topic; write it like https://ntfy.sh/TOPIC".to_owned());
        }
        Ok(Self::Ntfy(Secret(url.trim().to_owned())))
    }
}
