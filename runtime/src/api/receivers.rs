//! `/v1/receivers`: where notices go.

use axum::Json;

use super::Api;
use crate::domain::bodies::Receivers;

pub async fn list(api: Api) -> Json<Receivers> {
    Json(Receivers { receivers: api.notifier.statuses() })
}

pub async fn test(api: Api) -> Json<Receivers> {
    Json(Receivers { receivers: api.notifier.test().await })
}
