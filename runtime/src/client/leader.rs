//! Finding the edge that leads, among those that `IOP_URL` lists.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::time::{sleep, timeout};

use super::{Error, RETRY_PAUSE};
use crate::host::Host;
use crate::http;

/// Longer than a takeover takes.
const WAIT: Duration = Duration::from_secs(15);

/// All are asked side by side, so that a dead one holds up no other, and none is sent the token.
pub async fn among(host: &Host, urls: &[String]) -> Result<String, Error> {
    if let [only] = urls {
        return Ok(only.clone());
    }
    let answers = RefCell::new(BTreeMap::from_iter(urls.iter().map(|url| (url, "no answer".to_owned()))));
    let until_ready = async |url| {
        let edge = http::Client::new(host.net.clone(), String::as_str(url))?;
        loop {
            let answer = match edge.get("/readyz").send().await {
                Ok(response) if response.status().is_success() => return Ok(String::clone(url)),
                Ok(response) => response.status().to_string(),
                Err(error) => error.to_string(),
            };
            answers.borrow_mut().insert(url, answer);
            sleep(RETRY_PAUSE).await;
        }
    };
    match timeout(WAIT, select_all(urls.iter().map(|url| Box::pin(until_ready(url))))).await {
        Ok((found, ..)) => found,
        Err(_) => {
            let answers =
                Vec::from_iter(answers.borrow().iter().map(|(url, answer)| format!("{url}: {answer}")));
            Err(Error::Absent(format!(
                "no edge leads ({}); check them, and their database",
                answers.join("; ")
            )))
        }
    }
}
