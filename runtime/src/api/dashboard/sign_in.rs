//! How a browser gets a token of its own: for a code that works once, and not for long.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::FutureExt;
use tokio::time::Instant;

use crate::api::{Api, ApiError, extract};
use crate::config::Secret;
use crate::domain::Scope;
use crate::domain::bodies::{AddedToken, SignInCode};
use crate::edge::Edge;

const CODE_LIFE: Duration = Duration::from_mins(5);
/// Past this many unused codes, the oldest stops working.
const CODES_MAX: usize = 64;
/// What a token is named after, if its `User-Agent` has the word. Most have several.
const DEVICES: [&str; 6] = ["iphone", "ipad", "android", "firefox", "chrome", "safari"];

/// Oldest first. They are in memory alone, so a restart ends them.
#[derive(Default)]
pub struct Codes(Mutex<VecDeque<Code>>);

struct Code {
    digest: Vec<u8>,
    expires_at: Instant,
    /// The edge, as it acts for whoever asked for the code.
    issuer: Edge,
}

impl Codes {
    fn unexpired(&self) -> MutexGuard<'_, VecDeque<Code>> {
        let mut codes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        codes.retain(|code| code.expires_at > Instant::now());
        codes
    }

    fn add(&self, code: &Secret, issuer: Edge) {
        let mut codes = self.unexpired();
        if codes.len() == CODES_MAX {
            codes.pop_front();
        }
        codes.push_back(Code { digest: code.digest(), expires_at: Instant::now() + CODE_LIFE, issuer });
    }

    /// A code goes with the token that asked for it.
    fn take(&self, offered: &Secret) -> Option<Edge> {
        let mut codes = self.unexpired();
        let place = codes.iter().position(|code| offered.has_digest(&code.digest))?;
        codes.remove(place).map(|code| code.issuer).filter(|issuer| issuer.revoked().now_or_never().is_none())
    }
}

pub async fn new_code(api: Api) -> (StatusCode, Json<SignInCode>) {
    let code = Secret(api.host.random.token());
    api.site.codes.add(&code, api.edge);
    let public_url = api.site.public_url.clone();
    (StatusCode::CREATED, Json(SignInCode { code: code.0, expires_in_sec: CODE_LIFE.as_secs(), public_url }))
}

/// The code is in a header, which no page of another origin may send. A device that is signed in keeps its token.
pub async fn exchange(
    State(api): State<Api>,
    caller: Option<Extension<Edge>>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let code = Secret(extract::header(&headers, "x-iop-code")?.unwrap_or_default().to_owned());
    let issuer = api.site.codes.take(&code);
    if caller.is_some_and(|edge| edge.caller().scope() == Scope::Full) {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let refusal =
        || ApiError::forbidden("this link has been used, or has expired; `iop open` makes a new one");
    let agent = extract::header(&headers, "User-Agent").ok().flatten().unwrap_or_default().to_lowercase();
    let device = DEVICES.into_iter().find(|device| agent.contains(device)).unwrap_or("browser");
    let (name, scope) = (format!("{device}-{:.6}", api.host.random.token()), Scope::Full);
    let token = issuer.ok_or_else(refusal)?.add_token(name.clone(), scope).await?.0;
    Ok((StatusCode::CREATED, Json(AddedToken { name, scope, token })).into_response())
}

#[cfg(test)]
mod tests {
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::config::File;
    use crate::host::Host;

    #[tokio::test]
    async fn a_code_works_once_and_not_for_long() {
        let folder = tempfile::tempdir().unwrap();
        let config =
            File::new(&folder.path().join("edge.yaml"), "{listen: 0, data_dir: data}").edge().unwrap();
        let edge = crate::edge::start(Host::real(), &config.config, CancellationToken::new()).await.unwrap();
        tokio::time::pause();
        let (codes, [used, late]) = (Codes::default(), ["a", "b"].map(|code| Secret(code.into())));
        codes.add(&used, edge.clone());
        codes.add(&late, edge);
        tokio::time::advance(CODE_LIFE - Duration::from_secs(1)).await;
        assert!(codes.take(&used).is_some() && codes.take(&used).is_none());
        tokio::time::advance(Duration::from_secs(1)).await;
        assert!(codes.take(&late).is_none());
    }
}
