//! OpenAI's chat completions, which many other servers speak too.

mod request;
mod stream;

pub use request::{TokenLimitName, request};
pub use stream::ChunkDecoder;
