//! Anthropic's messages.

mod request;
mod stream;

pub use request::request;
pub use stream::EventDecoder;
