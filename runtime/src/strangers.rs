//! The earlier names of [`crate::unauthenticated`].

pub use crate::unauthenticated::{Ticket as Stranger, Unauthenticated as Strangers};

impl Default for Strangers {
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

impl Stranger {
    pub async fn expelled(&self) {
        self.evicted().await;
    }

    pub fn welcome(&self) {
        self.authenticate();
    }
}
