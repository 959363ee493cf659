//! The address of an HTTP API.

use hyper::Uri;

/// The URL stays out of the message, since it may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("the URL {0}; write it as http://HOST:PORT or https://HOST/PATH")]
pub struct BadUrl(&'static str);

/// A server, and what the URL of each request to it begins and ends with.
#[derive(Clone)]
pub struct BaseUrl {
    /// As the URL has it, for the `Host` header.
    pub authority: String,
    /// `host:port`.
    pub address: String,
    /// The name that the server's certificate must have. Absent: no TLS.
    pub(super) tls_name: Option<String>,
    /// With no `/` at its end.
    pub path: String,
    ends_in_slash: bool,
    /// Such as Azure's `api-version=…`.
    query: Option<String>,
}

impl BaseUrl {
    pub fn has_parameter(&self, name: &str) -> bool {
        let mut pairs = self.query.iter().flat_map(|query| query.split('&'));
        pairs.any(|pair| pair.split('=').next() == Some(name))
    }

    /// The `path` of a request for this very URL.
    pub fn own_path(&self) -> &'static str {
        if self.ends_in_slash { "/" } else { "" }
    }

    /// The path and query of a request for `path`, which may have a query of its own.
    pub(super) fn join(&self, path: &str) -> String {
        let separator = if path.contains('?') { '&' } else { '?' };
        match &self.query {
            Some(query) => format!("{}{path}{separator}{query}", self.path),
            None => format!("{}{path}", self.path),
        }
    }
}

impl std::str::FromStr for BaseUrl {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        let url: Uri = text.trim().parse().map_err(|_| BadUrl("is malformed"))?;
        let (authority, secure) = match (url.authority(), url.scheme_str()) {
            (Some(authority), Some(scheme @ ("http" | "https"))) => (authority, scheme == "https"),
            _ => return Err(BadUrl("has no http:// or https://")),
        };
        if authority.as_str().contains('@') {
            return Err(BadUrl("has a user name"));
        }
        let host = authority.host();
        let port = match authority.port_u16() {
            Some(port) => port,
            None if authority.as_str() != host => return Err(BadUrl("has a bad port")),
            None if secure => 443,
            None => 80,
        };
        Ok(Self {
            authority: authority.to_string(),
            address: format!("{host}:{port}"),
            tls_name: secure.then(|| host.trim_matches(['[', ']']).to_owned()),
            path: url.path().trim_end_matches('/').to_owned(),
            ends_in_slash: url.path().ends_with('/'),
            query: url.query().map(str::to_owned),
        })
    }
}

/// Makes text safe as one segment of a path, or as a value in a query.
pub fn escape(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'.' | b'_' | b'~' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    });
    escaped.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> String {
        match url.parse::<BaseUrl>() {
            Ok(url) => format!("{} {:?} {}", url.address, url.tls_name, url.join("/x")),
            Err(BadUrl(why)) => why.to_owned(),
        }
    }

    #[test]
    fn urls() {
        assert_eq!(read("http://edge:7701/\n"), "edge:7701 None /x");
        assert_eq!(read("http://edge"), "edge:80 None /x");
        assert_eq!(read("https://[::1]/v1/"), "[::1]:443 Some(\"::1\") /v1/x");
        assert_eq!(read("edge:7701"), "has no http:// or https://");
        assert_eq!(read("http://edge:77010"), "has a bad port");
        assert_eq!(read("https://me:secret@edge"), "has a user name");
    }

    #[test]
    fn a_query_follows_the_path_of_each_request() {
        let url: BaseUrl = "http://host/deployments/a/?api-version=1".parse().unwrap();
        assert_eq!(url.join("/x"), "/deployments/a/x?api-version=1");
        assert_eq!(url.join("/x?y=2"), "/deployments/a/x?y=2&api-version=1");
    }

    #[test]
    fn escaped_text_cannot_change_a_url() {
        assert_eq!(escape("cli/a b?&#%é-1"), "cli%2Fa%20b%3F%26%23%25%C3%A9-1");
    }
}
