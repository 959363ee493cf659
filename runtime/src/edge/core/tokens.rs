//! The API's tokens.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Core;
use super::requests::check_name;
use crate::domain::Token;
use crate::edge::{Refusal, RefusalKind};
use crate::limits::TOKENS_MAX;
use crate::store::edge::Write;

/// By digest.
pub type Tokens = Arc<BTreeMap<String, Token>>;

impl Core {
    pub fn api_tokens(&self) -> &Tokens {
        &self.api_tokens
    }

    pub fn add_token(&mut self, token: Token) -> Result<(), Refusal> {
        check_name(&token.name, "a token's name", "name")?;
        if self.api_tokens.values().any(|other| other.name == token.name) {
            let refusal = RefusalKind::Conflict.because(format!("there is a token {}", token.name));
            return Err(refusal.advise("remove it, or choose another name").about("name"));
        }
        if self.api_tokens.len() >= TOKENS_MAX {
            let refusal =
                RefusalKind::Conflict.because(format!("the edge is at its limit of {TOKENS_MAX} tokens"));
            return Err(refusal.advise("remove some that `iop tokens` lists"));
        }
        self.effects.writes.push(Write::Token(token.clone()));
        Arc::make_mut(&mut self.api_tokens).insert(token.digest.clone(), token);
        Ok(())
    }

    pub fn remove_token(&mut self, name: &str) -> Result<Token, Refusal> {
        let Some(token) = self.api_tokens.values().find(|token| token.name == name).cloned() else {
            let refusal = RefusalKind::NotFound.because(format!("there is no token `{name:.64}`"));
            return Err(refusal.advise("`iop tokens` lists them"));
        };
        self.effects.writes.push(Write::RemoveToken(token.name.clone()));
        Arc::make_mut(&mut self.api_tokens).remove(&token.digest);
        Ok(token)
    }
}
