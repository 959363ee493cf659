//! Counting a request's tokens. No model is asked, so it is an estimate.

use axum::Json;
use serde_json::{Value, json};

use super::{Anthropic, Responses, Vendor};
use crate::api::extract::JsonBody;
use crate::api::{Api, ApiError};
use crate::domain::{Function, Part};
use crate::limits::TOKEN_BYTES;

/// What the vendors count for an image of the largest size that they keep.
const IMAGE_TOKENS: usize = 1600;
const MESSAGE_TOKENS: usize = 4;

type Body<V> = JsonBody<<V as Vendor>::Body>;

pub async fn count_message(api: Api, body: Body<Anthropic>) -> Result<Json<Value>, ApiError> {
    Ok(Json(json!({"input_tokens": estimate::<Anthropic>(api, body).await?})))
}

pub async fn count_response(api: Api, body: Body<Responses>) -> Result<Json<Value>, ApiError> {
    Ok(Json(
        json!({"object": "response.input_tokens", "input_tokens": estimate::<Responses>(api, body).await?}),
    ))
}

async fn estimate<V: Vendor>(api: Api, JsonBody(body): Body<V>) -> Result<usize, ApiError> {
    let chat = V::read(body, &api.edge).await?;
    api.edge.full_target_name(chat.model, None).await?;
    let parts = || chat.messages.iter().flat_map(|message| &message.parts);
    let bytes = parts()
        .map(Part::text_bytes)
        .chain(chat.system.iter().map(String::len))
        .chain(chat.functions.iter().map(Function::size_bytes))
        .chain(chat.response_schema.iter().map(|schema| schema.as_str().len()));
    Ok(bytes.sum::<usize>().div_ceil(TOKEN_BYTES)
        + parts().flat_map(Part::images).count() * IMAGE_TOKENS
        + chat.messages.len() * MESSAGE_TOKENS)
}
