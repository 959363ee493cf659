//! Where the simulated edge is found.

pub const LINK_PORT: u16 = 7700;
pub const API_LISTEN: &str = "0.0.0.0:7701";
pub const API_URL: &str = "http://edge:7701";
pub const API_TOKEN: &str = "api-token";
/// Where its notices go.
pub const RECEIVER: &str = "receiver:80";
