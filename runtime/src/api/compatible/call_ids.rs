//! How a call's `provider_state` comes back in the next request of a tool loop.
//!
//! Clients drop the fields that they do not know, but all keep a call's id. So a call that has a
//! state is given an id that names its stored event, which is looked up when the id returns.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use uuid::Uuid;

use crate::domain::{Body, Message, Part, RunId};
use crate::edge::{Edge, Refusal, RefusalKind};
use crate::limits::{MIB, PROMPT_BYTES_MAX};

/// Within the 40 characters that OpenAI takes, and the letters that Anthropic does.
pub fn of_event(run: &RunId, seq: u64) -> Option<String> {
    Some(format!("iop_{}_{seq}", BASE64_URL_SAFE_NO_PAD.encode(Uuid::try_parse(&run.0).ok()?)))
}

fn event_named_by(id: &str) -> Option<(RunId, u64)> {
    let (run, seq) = id.strip_prefix("iop_")?.rsplit_once('_')?;
    let run = Uuid::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(run).ok()?).ok()?;
    Some((RunId(run.to_string()), seq.parse().ok().filter(|seq| *seq > 0)?))
}

/// Gives each such call its state again, and it and its result the model's own id. A call whose run
/// is no longer stored stays as it is, for the model API to take or refuse.
pub async fn restore(edge: &Edge, history: &mut [Message]) -> Result<(), Refusal> {
    let (mut own_ids, mut added_bytes) = (BTreeMap::<String, String>::new(), 0);
    for part in history.iter_mut().flat_map(|message| &mut message.parts) {
        match part {
            Part::Call { id, provider_state, .. } => {
                let Some((own_id, state)) = stored_call(edge, id).await? else { continue };
                added_bytes += own_id.len() + state.len();
                own_ids.insert(std::mem::replace(id, own_id.clone()), own_id);
                *provider_state = Some(state);
            }
            Part::Result { id, .. } => {
                let Some(own_id) = own_ids.get(id) else { continue };
                added_bytes += own_id.len();
                id.clone_from(own_id);
            }
            Part::Text { .. } | Part::Image { .. } => {}
        }
        if added_bytes > PROMPT_BYTES_MAX {
            let limit = PROMPT_BYTES_MAX / MIB;
            let cause = format!(
                "the reasoning that goes with the calls in `messages` is over the limit of {limit} MiB"
            );
            return Err(RefusalKind::TooLarge
                .because(cause)
                .advise("leave older calls out")
                .about("messages"));
        }
    }
    Ok(())
}

/// The model's own id, and the state.
async fn stored_call(edge: &Edge, id: &str) -> Result<Option<(String, String)>, Refusal> {
    let Some((run, seq)) = event_named_by(id) else { return Ok(None) };
    let event = match edge.events(&run, seq - 1).await {
        Ok(mut events) => events.next().await?.into_iter().flatten().next(),
        Err(refusal) if refusal.kind == RefusalKind::NotFound => None,
        Err(refusal) => return Err(refusal),
    };
    Ok(match event.map(|event| event.body) {
        Some(Body::ToolCall { id, provider_state: Some(state), .. }) => Some((id, state)),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_names_its_event_and_no_other_id_names_one() {
        let run = RunId(Uuid::max().to_string());
        assert_eq!(event_named_by(&of_event(&run, 12).unwrap()), Some((run.clone(), 12)));
        for id in ["call_1", "iop_", "iop__1", "iop_é_1", &of_event(&run, 0).unwrap()] {
            assert_eq!(event_named_by(id), None, "{id}");
        }
    }
}
