//! `/v1/events`: the feed of changes on the whole edge.

use axum::http::HeaderMap;
use axum::response::Response;
use futures_util::{StreamExt, stream};

use super::extract::Query;
use super::sse::{self, Batch, Cursor};
use super::{Api, ApiError};

pub async fn follow(
    api: Api,
    Query(cursor): Query<Cursor>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let after = cursor.or_header(&headers)?;
    let changes = api.edge.changes(after).await?;
    // A reader that is cut off before the first change must still know where to go on.
    let opening = after.is_none().then(|| Ok(Batch::cursor(changes.cursor())));
    let batches = stream::try_unfold(changes, async |mut changes| {
        let mut batch = Batch::default();
        for change in changes.next().await? {
            batch.id(change.seq).name(change.news.name()).json(&change);
        }
        Ok(Some((batch, changes)))
    });
    Ok(sse::response(stream::iter(opening).chain(batches)))
}
