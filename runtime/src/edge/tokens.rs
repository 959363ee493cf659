//! Tokens, and what keeps a caller with a `chat` token to itself.

use std::sync::Arc;

use super::command::Command;
use super::{Caller, Edge, Refusal};
use crate::config::Secret;
use crate::domain::{Request, RunId, Scope, Token};
use crate::limits::NAME_BYTES_MAX;

impl Edge {
    pub fn caller(&self) -> &Caller {
        &self.1
    }

    /// Only a digest is compared, so the time that it takes tells nothing of a secret.
    pub fn caller_with(&self, secret: &Secret) -> Option<Caller> {
        let token = self.0.driver.tokens.borrow().get(&hex::encode(secret.digest())).cloned();
        token.map(|token| Caller::Token(Arc::new(token)))
    }

    /// Oldest first.
    pub fn tokens(&self) -> Vec<Token> {
        let mut tokens = Vec::from_iter(self.0.driver.tokens.borrow().values().cloned());
        tokens.sort_by_key(|token| token.created_at);
        tokens
    }

    pub async fn add_token(&self, name: String, scope: Scope) -> Result<Secret, Refusal> {
        let secret = Secret(format!("iop_{}", self.0.host.random.token()));
        let created_at = self.0.host.clock.now().wall;
        let token = Token { name, scope, digest: hex::encode(secret.digest()), created_at };
        self.command(|reply| Command::AddToken { token, reply }).await?;
        Ok(secret)
    }

    pub async fn remove_token(&self, name: String) -> Result<Token, Refusal> {
        self.command(|reply| Command::RemoveToken { name, reply }).await
    }

    /// Returns once this caller's token is removed, which may be never.
    pub async fn revoked(&self) {
        if let Caller::Token(token) = &self.1
            && self.0.driver.tokens.clone().wait_for(|all| !all.contains_key(&token.digest)).await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }

    fn chat_token(&self) -> Option<&Token> {
        match &self.1 {
            Caller::Token(token) if token.scope == Scope::Chat => Some(token),
            _ => None,
        }
    }

    pub(super) fn confine(&self, request: Request) -> Request {
        match self.chat_token() {
            Some(token) => Request { agentic: false, asked_by: Some(token.digest.clone()), ..request },
            None => request,
        }
    }

    /// No header has a line break, so no other caller can name this key. One that is too long stays so.
    pub(super) fn own_key(&self, key: String) -> String {
        match self.chat_token() {
            Some(token) if key.len() <= NAME_BYTES_MAX => {
                format!("{}\n{}", token.digest, hex::encode(Secret(key).digest()))
            }
            _ => key,
        }
    }

    pub(super) fn may_see(&self, request: &Request) -> bool {
        self.chat_token().is_none_or(|token| request.asked_by.as_ref() == Some(&token.digest))
    }

    /// Another's run is refused just as one that does not exist.
    pub(super) async fn check_may_see(&self, id: &RunId) -> Result<(), Refusal> {
        match self.chat_token() {
            Some(_) => self.request(id).await.map(drop),
            None => Ok(()),
        }
    }
}
