//! Reads an account's quota, in processes of its own and with no model request.

mod request;
mod screen;

use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;

use super::profile::Profile;
use crate::agent::quota::Reply;
use crate::agent::{self, Agent};
use crate::config::CliProfile;
use crate::domain::usage::{Reading, Source};
use crate::limits::PROBE_TIME_MAX;

/// Kept back from the limit, to end the process and say what it showed.
const CLOSING_TIME: Duration = Duration::from_secs(5);

/// The agent that can tell this profile's quota.
pub fn quota_agent(config: &CliProfile) -> Option<&'static dyn Agent> {
    let base_name = Path::new(&config.command).file_name().and_then(|name| name.to_str());
    let names = [config.agent.as_deref(), Some(&config.name), base_name];
    names.into_iter().flatten().find_map(agent::named).filter(|agent| agent.quota().is_some())
}

pub async fn read(profile: &Profile) -> Result<Reading, String> {
    let deadline = Instant::now() + (PROBE_TIME_MAX - CLOSING_TIME);
    let agent = quota_agent(&profile.config);
    let Some((agent, quota)) = agent.and_then(|agent| Some((agent, agent.quota()?))) else {
        return Err(format!("`{}` has no way to tell its quota", profile.config.command));
    };
    // Always the same one, since the CLI remembers each folder that it is told to trust.
    let folder =
        profile.make_folder(&profile.node.state_dir.join("probe")).map_err(|failure| failure.message)?;
    let title = agent.about().title;
    let request_error =
        match request::ask(profile, quota, &folder).await.map_err(|failure| failure.message)? {
            Reply::Windows(windows) => return Ok(Reading { source: Source::Request, windows, raw: None }),
            Reply::NoPlan => {
                let raw = format!(
                    "{title} is logged out or uses an API key; only a subscription has a quota to read"
                );
                return Ok(Reading { source: Source::Request, windows: Vec::new(), raw: Some(raw) });
            }
            Reply::Failed(cause) => Some(format!("{title} gave no reading: {cause}")),
            Reply::Unknown | Reply::Write(_) => None,
        };
    let reading = match agent.tui() {
        Some(tui) => {
            screen::read(profile, tui, quota.screen(), folder, deadline).await.map_err(|f| f.message)
        }
        None => Err(format!("this version of {title} cannot tell its quota")),
    };
    match request_error {
        Some(request_error) if !reading.as_ref().is_ok_and(|reading| !reading.windows.is_empty()) => {
            Err(request_error)
        }
        _ => reading,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quota_agent_goes_by_agent_then_name_then_command() {
        let chosen = |agent: Option<&str>, name, command| {
            let config = CliProfile { agent: agent.map(str::to_owned), ..CliProfile::command(name, command) };
            quota_agent(&config).map(|agent| agent.about().name)
        };
        assert_eq!(chosen(Some("codex"), "claude", "claude"), Some("codex"));
        assert_eq!(chosen(None, "claude", "wrapper"), Some("claude"));
        assert_eq!(chosen(None, "work", "/opt/bin/codex"), Some("codex"));
        assert_eq!(chosen(Some("gemini"), "claude", "gemini"), None);
        assert_eq!(chosen(None, "work", "sh"), None);
    }
}
