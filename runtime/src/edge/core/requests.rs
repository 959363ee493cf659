//! Whether a request can be accepted: its limits, its targets' names, and what those can do.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Core;
use crate::domain::{Attachment, RawJson, Request, TargetName, split_data_url};
use crate::edge::Refusal;
use crate::edge::RefusalKind::{Invalid, NotFound, TooLarge, Unavailable};
use crate::limits::{
    ALLOW_BYTES_MAX, ALLOW_COMMANDS_MAX, ATTACHMENTS_MAX, DEPTH_MAX, JSON_DEPTH_MAX, METADATA_BYTES_MAX, MIB,
    NAME_BYTES_MAX, PROMPT_BYTES_MAX, QUEUE_BYTES_MAX, QUEUE_RUNS_MAX, TARGETS_MAX, TIMEOUT_SEC_MAX,
    WAIT_SEC_MAX,
};

impl Core {
    pub(super) fn check_limits(&self, request: &Request, key: Option<&str>) -> Result<(), Refusal> {
        if request.prompt.trim().is_empty() && request.history.is_empty() {
            return Err(Invalid
                .because("the `prompt` is empty")
                .advise("say what the run is to do")
                .about("prompt"));
        }
        let is_unfit = |name: &str| name.is_empty() || name.len() > NAME_BYTES_MAX;
        let unfit = |what| Invalid.because(format!("{what} must be from 1 to {NAME_BYTES_MAX} bytes long"));
        if request.conversation.as_deref().is_some_and(is_unfit) {
            return Err(unfit("`conversation`").about("conversation"));
        }
        if key.is_some_and(is_unfit) {
            return Err(unfit("the idempotency key"));
        }
        if request.timeout_sec.is_some_and(|seconds| !(1..=TIMEOUT_SEC_MAX).contains(&seconds)) {
            return Err(Invalid
                .because(format!("`timeout_sec` must be from 1 to {TIMEOUT_SEC_MAX}"))
                .about("timeout_sec"));
        }
        check_allow(&request.allow)?;
        check_options(request)?;
        check_attachments(&request.attachments)?;
        let bytes = request.size_bytes();
        if bytes > PROMPT_BYTES_MAX {
            let cause = format!("the prompt is over the limit of {} MiB", PROMPT_BYTES_MAX / MIB);
            return Err(TooLarge.because(cause).advise("put it in a file on the node").about("prompt"));
        }
        if request.metadata.as_ref().is_some_and(|metadata| metadata.as_str().len() > METADATA_BYTES_MAX) {
            let cause = format!("`metadata` is over the limit of {} KiB", METADATA_BYTES_MAX >> 10);
            return Err(TooLarge.because(cause).about("metadata"));
        }
        if request.free_json().any(RawJson::is_too_deep) {
            let cause =
                format!("metadata, a schema or a function's input is over {JSON_DEPTH_MAX} levels deep");
            return Err(Invalid.because(cause).advise("flatten it"));
        }
        if self.runs.len() >= QUEUE_RUNS_MAX || self.request_bytes + bytes > QUEUE_BYTES_MAX {
            let limit = format!("{QUEUE_RUNS_MAX} open runs or {} MiB of prompts", QUEUE_BYTES_MAX / MIB);
            let cause = format!("the queue is at its limit of {limit}");
            return Err(Unavailable.because(cause).advise("wait for some to end"));
        }
        Ok(())
    }

    /// `name` is `adapter/model`, or the model alone.
    pub fn full_target_name(&self, name: &str, node: Option<&str>) -> Result<String, Refusal> {
        node.map(|alias| self.node(alias)).transpose()?;
        let offered =
            || self.offers(node).flat_map(|(_, _, target)| [&target.name].into_iter().chain(&target.serves));
        if offered().any(|offered| offered == name) {
            return Ok(name.to_owned());
        }
        let list =
            |names: BTreeSet<&String>| Vec::from_iter(names.into_iter().map(String::as_str)).join(", ");
        let matches: BTreeSet<_> =
            offered().filter(|offered| TargetName::model_of(offered) == name).collect();
        match matches.first() {
            Some(&only) if matches.len() == 1 => Ok(only.clone()),
            Some(_) => {
                let refusal = Invalid.because(format!("the target `{name}` is ambiguous"));
                Err(refusal.advise(format!("use one of: {}", list(matches))).about("target"))
            }
            None => {
                let place = node.map(|alias| format!(" on node {alias}")).unwrap_or_default();
                let advice = match list(offered().collect()) {
                    known if known.is_empty() => "none is offered; add a node".to_owned(),
                    known => format!("known targets: {known}"),
                };
                Err(NotFound
                    .because(format!("there is no target `{name:.64}`{place}"))
                    .advise(advice)
                    .about("target"))
            }
        }
    }

    pub(super) fn full_target_names(
        &self,
        names: &[String],
        node: Option<&str>,
    ) -> Result<Vec<String>, Refusal> {
        if names.len() > TARGETS_MAX {
            return Err(Invalid
                .because(format!("at most {TARGETS_MAX} targets can be named"))
                .about("targets"));
        }
        names.iter().map(|name| self.full_target_name(name, node)).collect()
    }

    /// Each of its targets must have an account that could take it.
    pub(super) fn check_abilities(&self, request: &Request) -> Result<(), Refusal> {
        if request.model.is_some() && !request.fallbacks.is_empty() {
            let refusal = Invalid.because("a `model` belongs to one agent, and several targets are named");
            return Err(refusal.advise("name one, or set `model` in each profile").about("model"));
        }
        let needs = request.needs();
        for name in request.targets() {
            let offers =
                self.offers(request.node.as_deref()).filter(|(_, _, target)| target.answers_to(name));
            let mut verdicts = offers.map(|(_, _, target)| target.meets(&needs));
            if let Some(Err(unsupported)) = verdicts.next()
                && verdicts.all(|verdict| verdict.is_err())
            {
                return Err(unsupported.into());
            }
        }
        Ok(())
    }
}

/// That of a node or a token, which people type.
pub fn check_name(name: &str, what: &str, field: &'static str) -> Result<(), Refusal> {
    let is_fit = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    if !name.starts_with(char::is_alphanumeric) || name.chars().count() > 64 || !name.chars().all(is_fit) {
        let rule = "is up to 64 letters, digits, `-`, `_` and `.`, and starts with a letter or digit";
        return Err(Invalid.because(format!("{what} {rule}")).about(field));
    }
    Ok(())
}

fn check_allow(allow: &[String]) -> Result<(), Refusal> {
    if allow.iter().any(|command| command.trim().is_empty() || command.contains('\0')) {
        let refusal = Invalid.because("a command in `allow` is empty, or has a NUL");
        return Err(refusal.advise("name one, such as `cargo test`").about("allow"));
    }
    if allow.len() > ALLOW_COMMANDS_MAX || allow.iter().map(String::len).sum::<usize>() > ALLOW_BYTES_MAX {
        let limit = format!("{ALLOW_COMMANDS_MAX} commands or {} KiB", ALLOW_BYTES_MAX >> 10);
        let refusal = TooLarge.because(format!("`allow` is over the limit of {limit}"));
        return Err(refusal.advise("put them in a script, and allow that").about("allow"));
    }
    Ok(())
}

fn check_options(request: &Request) -> Result<(), Refusal> {
    if request.wait_sec.is_some_and(|seconds| seconds > WAIT_SEC_MAX) {
        return Err(Invalid.because(format!("`wait_sec` must be at most {WAIT_SEC_MAX}")).about("wait_sec"));
    }
    if request.depth > DEPTH_MAX {
        let refusal = Invalid.because(format!("agents may delegate only to a `depth` of {DEPTH_MAX}"));
        return Err(refusal.advise("do this work yourself").about("depth"));
    }
    // Each becomes an argument of a command.
    let is_word = |word: &str| {
        (1..=NAME_BYTES_MAX).contains(&word.len())
            && !word.starts_with('-')
            && !word.contains(|c: char| c.is_whitespace() || c.is_control())
    };
    for (field, word) in
        [("model", &request.model), ("effort", &request.effort), ("effort", &request.sampling.effort)]
    {
        if word.as_deref().is_some_and(|word| !is_word(word)) {
            return Err(Invalid
                .because(format!("`{field}` must be one word, which starts with no `-`"))
                .about(field));
        }
    }
    Ok(())
}

fn check_attachments(attachments: &[Attachment]) -> Result<(), Refusal> {
    if attachments.len() > ATTACHMENTS_MAX {
        return Err(TooLarge
            .because(format!("a run has at most {ATTACHMENTS_MAX} attachments"))
            .about("attachments"));
    }
    let is_image =
        |(kind, data): (&str, &str)| kind.starts_with("image/") && BASE64_STANDARD.decode(data).is_ok();
    for attachment in attachments {
        if let Attachment::Image { name, url } = attachment
            && !split_data_url(url).is_some_and(is_image)
        {
            let refusal = Invalid.because(format!("the `url` of `{name:.64}` does not hold an image"));
            return Err(refusal.advise("send it as `data:image/png;base64,…`").about("attachments"));
        }
    }
    Ok(())
}
