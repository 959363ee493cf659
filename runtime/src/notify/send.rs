//! One try at handing notices to a receiver. Its errors name no URL, since a topic is a password.

use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::hmac;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio::time::timeout;

use super::Notice;
use crate::config::Receiver;
use crate::display::text::clip;
use crate::host::{Command, Host, Process};
use crate::http::{self, escape};

const TRY_TIME_MAX: Duration = Duration::from_secs(15);
/// So that a message stays under the 4 KiB past which ntfy makes it an attachment.
const LISTED_MAX: usize = 8;
const LISTED_COLUMNS: usize = 100;
const STDERR_BYTES: u64 = 1024;

/// Only ntfy takes more than one notice at a time.
pub async fn send(
    host: &Host,
    receiver: &Receiver,
    notices: &[Notice],
    dashboard: &str,
) -> Result<(), String> {
    let json = || serde_json::to_string(&notices[0]).expect("a notice has only strings as keys");
    let sending = async {
        match receiver {
            Receiver::Ntfy(url) => ntfy(host, &url.0, notices, dashboard).await,
            Receiver::Webhook { url, secret_env } => {
                webhook(host, &url.0, secret_env.as_deref(), &notices[0].id, json()).await
            }
            Receiver::Command { program, args, folder } => command(host, program, args, folder, json()).await,
        }
    };
    let late = |_| Err(format!("it took more than {} s", TRY_TIME_MAX.as_secs()));
    timeout(TRY_TIME_MAX, sending).await.unwrap_or_else(late)
}

async fn ntfy(host: &Host, url: &str, notices: &[Notice], dashboard: &str) -> Result<(), String> {
    let (title, message, link) = match notices {
        [only] => (only.title.clone(), only.message.clone(), only.url.clone()),
        several => {
            (format!("{} things have happened", several.len()), list(several), format!("{dashboard}/"))
        }
    };
    let priority =
        if notices.iter().any(|notice| notice.kind == Notice::APPROVAL) { "high" } else { "default" };
    // A header could not hold a title that is not ASCII.
    let query = format!("?title={}&click={}&priority={priority}", escape(&title), escape(&link));
    let client = http::Client::new(host.net.clone(), url).map_err(|error| error.to_string())?;
    // With it, a message that is sent again replaces the first on the phone.
    let request = client.post(&query).header("x-sequence-id", &notices[0].id);
    accepted(request.body("text/plain; charset=utf-8", message.into())).await
}

/// Approvals come first, since they expire.
fn list(notices: &[Notice]) -> String {
    let mut notices = Vec::from_iter(notices);
    notices.sort_by_key(|notice| notice.kind != Notice::APPROVAL);
    let line = |notice: &&Notice| {
        let line = clip(&format!("{} · {}", notice.title, notice.message), LISTED_COLUMNS);
        line[..line.floor_char_boundary(4 * LISTED_COLUMNS)].to_owned()
    };
    let rest = (notices.len() > LISTED_MAX).then(|| format!("and {} more", notices.len() - LISTED_MAX));
    Vec::from_iter(notices.iter().take(LISTED_MAX).map(line).chain(rest)).join("\n")
}

async fn webhook(
    host: &Host,
    url: &str,
    secret_env: Option<&str>,
    id: &str,
    json: String,
) -> Result<(), String> {
    let client = http::Client::new(host.net.clone(), url).map_err(|error| error.to_string())?;
    let now = host.clock.wall().as_second().to_string();
    let mut request =
        client.post(client.url().own_path()).header("webhook-id", id).header("webhook-timestamp", &now);
    if let Some(variable) = secret_env {
        let tag = hmac::sign(&signing_key(host, variable)?, format!("{id}.{now}.{json}").as_bytes());
        request = request.header("webhook-signature", &format!("v1,{}", BASE64_STANDARD.encode(tag)));
    }
    accepted(request.body("application/json", json.into())).await
}

pub fn signing_key(host: &Host, variable: &str) -> Result<hmac::Key, String> {
    let secret = host.spawner.environment().remove(variable).filter(|secret| !secret.trim().is_empty());
    let secret = secret.ok_or(format!("{variable} is not set in the edge's environment"))?;
    match BASE64_STANDARD.decode(secret.trim().trim_start_matches("whsec_")) {
        Ok(key) => Ok(hmac::Key::new(hmac::HMAC_SHA256, &key)),
        Err(_) => {
            Err(format!("{variable} must be `whsec_` and then Base64, as from `openssl rand -base64 32`"))
        }
    }
}

async fn accepted(request: http::Request<'_>) -> Result<(), String> {
    match request.send().await.map_err(|error| error.to_string())?.status() {
        status if status.is_success() => Ok(()),
        status => Err(format!("it answered {status}")),
    }
}

async fn command(
    host: &Host,
    program: &str,
    args: &[String],
    folder: &Path,
    json: String,
) -> Result<(), String> {
    let env = host.spawner.environment();
    let command =
        Command { program: program.to_owned(), args: args.into(), env, cwd: folder.into(), terminal: None };
    let spawned = host.spawner.spawn(command).await;
    let Process { mut stdin, mut stdout, mut stderr, mut control } =
        spawned.map_err(|error| format!("it cannot be started: {error}"))?;
    let mut complaint = Vec::new();
    let (exit, ..) = tokio::join!(
        async {
            let exit = control.exit().await;
            control.end().await;
            exit
        },
        // One that reads nothing has not failed for that.
        async move { stdin.write_all((json + "\n").as_bytes()).await.ok() },
        async { copy(&mut stdout, &mut sink()).await.ok() },
        async {
            (&mut stderr).take(STDERR_BYTES).read_to_end(&mut complaint).await.ok();
            copy(&mut stderr, &mut sink()).await.ok()
        },
    );
    match clip(&String::from_utf8_lossy(&complaint), 200) {
        _ if exit.success() => Ok(()),
        complaint if complaint.is_empty() => Err(format!("it {exit}")),
        complaint => Err(format!("it {exit}: {complaint}")),
    }
}
