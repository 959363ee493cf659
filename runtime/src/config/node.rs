//! `node.yaml`.

use super::fields::{Field, Problem, keys};
use super::{Context, EdgeAccess, NodeConfig, address};

pub fn is_described_by(root: &Field<'_>) -> bool {
    !root.has("nodes") && !root.has("listen") && ["edge", "token", "join"].iter().any(|key| root.has(key))
}

pub fn read(root: &Field<'_>, context: &mut Context) -> Result<NodeConfig, Problem> {
    let keys = keys!(root: edge, token, edge_certificate, join, data_dir)?;
    let access = match keys.join.text()? {
        Some(text) => {
            let replaced = [&keys.edge, &keys.token, &keys.edge_certificate];
            if let Some(field) = replaced.into_iter().find(|field| !field.is_empty()) {
                return Err(field.problem("is also given by `join`; keep one of the two"));
            }
            text.parse().map_err(|why: String| keys.join.problem(why))?
        }
        None => access(&keys.edge, &keys.token, &keys.edge_certificate)?,
    };
    Ok(NodeConfig { edge: access, data_dir: context.data_dir(&keys.data_dir, "node")? })
}

fn access(edge: &Field<'_>, token: &Field<'_>, certificate: &Field<'_>) -> Result<EdgeAccess, Problem> {
    let mut addresses = address::read_all(edge)?;
    if addresses.is_empty() {
        addresses.push(super::edge::LISTEN.to_owned());
    }
    let secret =
        token.secret()?.ok_or_else(|| token.missing("copy it from this node's entry on the edge"))?;
    for address in &addresses {
        address::check_token(&secret, address).map_err(|why| token.problem(why))?;
    }
    let pin = certificate.text()?.map(|text| address::parse_pin(&text)).transpose();
    let pin = pin.map_err(|why| certificate.problem(why))?;
    if pin.is_none()
        && let Some(address) = addresses.iter().find(|address| !address::is_loopback(address))
    {
        let fix = format!("a link to {address} needs TLS, so copy `certificate` from `iop nodes --json`");
        return Err(certificate.missing(&fix));
    }
    Ok(EdgeAccess { addresses, token: secret, pin })
}
