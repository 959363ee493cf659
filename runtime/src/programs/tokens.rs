//! `iop tokens`, `iop add-token` and `iop remove-token`.

use super::Ending;
use super::commands::Commands;
use crate::display::Table;
use crate::display::text::{self, line};
use crate::domain::bodies::NewToken;

impl Commands<'_> {
    pub async fn tokens(&self) -> Ending {
        self.print(&self.client.tokens().await?, |listed, paint| {
            if listed.tokens.is_empty() {
                return "No tokens but the edge's own. `iop add-token NAME` adds one, and so does `iop open`.".into();
            }
            let mut table = Table::new(paint, ["NAME", "SCOPE", "CREATED"]);
            for token in &listed.tokens {
                table.push([line(&token.name), token.scope.to_string(), text::ago(token.created_at, self.now())]);
            }
            table.render()
        })
    }

    pub async fn add_token(&self, new: NewToken) -> Ending {
        let added = self.client.add_token(&new).await?;
        if !self.json {
            self.program
                .printer
                .err("This token is shown only once. Use it as an API key, or as IOP_TOKEN.\n");
        }
        self.print(&added, |added, _| line(&added.token))
    }

    pub async fn remove_token(&self, name: &str) -> Ending {
        let removed = self.client.remove_token(name).await?;
        self.print(&removed, |_, _| {
            line(&format!("Removed {name}; it no longer works, and its streams have ended."))
        })
    }
}
