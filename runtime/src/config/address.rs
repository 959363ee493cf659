//! `host:port`, origins, and join strings.

use std::net::{IpAddr, SocketAddr};

use super::fields::{Field, Problem};
use super::{EdgeAccess, Secret};
use crate::http::BaseUrl;
use crate::limits::EDGES_MAX;

pub fn read(field: &Field<'_>) -> Result<Option<String>, Problem> {
    field.text()?.map(|text| parse(&text).map_err(|why| field.problem(why))).transpose()
}

/// One address, or a list of them.
pub fn read_all(field: &Field<'_>) -> Result<Vec<String>, Problem> {
    let texts = field.items().into_iter().map(|item| Ok(item.text()?.unwrap_or_default()));
    parse_all(&texts.collect::<Result<Vec<_>, _>>()?.join(",")).map_err(|why| field.problem(why))
}

fn parse_all(text: &str) -> Result<Vec<String>, String> {
    let mut addresses = Vec::new();
    for address in text.split(',').map(str::trim).filter(|address| !address.is_empty()).map(parse) {
        let address = address?;
        if addresses.len() == EDGES_MAX {
            return Err(format!("has more than {EDGES_MAX} addresses"));
        }
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    Ok(addresses)
}

/// A port alone is one on loopback.
fn parse(text: &str) -> Result<String, String> {
    if let Ok(port) = text.parse::<u16>() {
        return Ok(format!("127.0.0.1:{port}"));
    }
    let is_host = |host: &str| {
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'))
    };
    let named = text.split_once(':').is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok());
    if named || text.parse::<SocketAddr>().is_ok() {
        return Ok(text.to_owned());
    }
    Err("must be HOST:PORT, such as 127.0.0.1:7700, with a port up to 65535".to_owned())
}

/// As a browser sends it: in lower case, with no slash at its end and no default port.
pub fn parse_origin(text: &str) -> Result<String, &'static str> {
    let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_made_of = |part: &str, signs: &str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
    };
    match text.split_once("://") {
        Some((scheme, host)) if is_made_of(scheme, "+-.") && is_made_of(host, "-._:[]") => {
            let without_default_port = match scheme {
                "http" => host.strip_suffix(":80"),
                "https" => host.strip_suffix(":443"),
                _ => None,
            };
            Ok(format!("{scheme}://{}", without_default_port.unwrap_or(host)))
        }
        _ => Err("is not one page's origin; write it like http://localhost:5173, with no path or `*`"),
    }
}

pub fn parse_public_url(text: &str) -> Result<String, &'static str> {
    let origin = parse_origin(text).ok().filter(|origin| origin.parse::<BaseUrl>().is_ok());
    origin.ok_or("must be like https://desk.example.net or http://100.64.0.1:7701, with no path")
}

pub fn is_loopback(address: &str) -> bool {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// Refuses the token that everyone knows, where another machine could use it.
pub fn check_token(token: &Secret, address: &str) -> Result<(), String> {
    if token.0 == Secret::PLACEHOLDER && !is_loopback(address) {
        return Err(format!(
            "`{}` is accepted on loopback only, and {address} is not; choose a secret one, as from \
             `openssl rand -hex 16`",
            Secret::PLACEHOLDER
        ));
    }
    Ok(())
}

/// Takes the form that `openssl x509 -fingerprint` prints too.
pub fn parse_pin(text: &str) -> Result<[u8; 32], String> {
    let mut pin = [0; 32];
    hex::decode_to_slice(text.replace(':', ""), &mut pin)
        .map_err(|_| "the SHA-256 of the edge's certificate is 64 hex digits; copy all of it")?;
    Ok(pin)
}

impl EdgeAccess {
    pub(crate) fn is_on_loopback(&self) -> bool {
        self.addresses.iter().all(|address| is_loopback(address))
    }
}

/// Its errors never quote the text, which holds a token.
impl std::str::FromStr for EdgeAccess {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "a join string is iop://TOKEN@HOST:PORT/PIN; copy it from `iop add-node ALIAS`";
        let (token, rest) =
            text.trim().strip_prefix("iop://").and_then(|it| it.rsplit_once('@')).ok_or(FORM)?;
        let (address, pin) = rest.split_once('/').unwrap_or((rest, ""));
        let access = Self {
            addresses: parse_all(address).ok().filter(|all| !all.is_empty()).ok_or(FORM)?,
            token: Secret::checked(token)?,
            pin: (!pin.is_empty()).then(|| parse_pin(pin)).transpose()?,
        };
        access.addresses.iter().try_for_each(|address| check_token(&access.token, address))?;
        if access.pin.is_none() && !access.is_on_loopback() {
            return Err(FORM.to_owned());
        }
        Ok(access)
    }
}
