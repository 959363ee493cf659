//! The fake model API, for `provider` profiles.

use serde_json::Value;

use crate::{Process, Setup};

pub struct ModelApi {
    /// `http://host:port`.
    pub url: String,
    _process: Process,
}

impl Setup {
    /// Starts the fake with this script, and offers it as `provider/openai` and `provider/anthropic`.
    pub fn model_api(self, script: Value) -> (Self, ModelApi) {
        let process = self
            .sandbox()
            .program("fake-cli", &["model-api"])
            .env("FAKE_SCRIPT", &script.to_string())
            .spawn();
        process.wait_for_stdout("\n");
        let url = format!("http://{}", process.stdout().trim());
        let profiles = format!(
            "openai: {{api: openai, base_url: '{url}/v1', model: some-gpt}}\n\
             anthropic: {{api: anthropic, base_url: '{url}', model: some-claude}}"
        );
        (self.providers(&profiles), ModelApi { url, _process: process })
    }
}
