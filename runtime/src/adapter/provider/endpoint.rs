//! What each vendor's request is made from, beside the run's own.

use super::state::Origin;
use crate::config::ProviderProfile;
use crate::domain::{ErrorKind, Failure};
use crate::host::Host;
use crate::http::Client;

/// A profile, made ready on this node.
pub struct Endpoint {
    pub client: Client,
    pub model: String,
    pub key: Option<String>,
    pub origin: Origin,
}

impl Endpoint {
    pub fn new(host: &Host, profile: &ProviderProfile) -> Result<Self, Failure> {
        let client = client(host, profile).map_err(|why| Failure::new(ErrorKind::Invalid, why))?;
        let origin = Origin::new(profile.api, client.url());
        Ok(Self { client, model: profile.model.clone(), key: key(host, profile)?, origin })
    }
}

pub fn client(host: &Host, profile: &ProviderProfile) -> Result<Client, String> {
    Client::new(host.net.clone(), &profile.base_url).map_err(|error| format!("`base_url`: {error}"))
}

fn key(host: &Host, profile: &ProviderProfile) -> Result<Option<String>, Failure> {
    let Some(variable) = &profile.api_key_env else { return Ok(None) };
    match host.spawner.environment().get(variable).map(|key| key.trim()) {
        Some(key) if !key.is_empty() => Ok(Some(key.to_owned())),
        // The variable's name stays out of the message, in case the key itself was written there.
        _ => Err(Failure::new(
            ErrorKind::Auth,
            "the variable that `api_key_env` names is not set on the node; set it, and start the node again",
        )),
    }
}
