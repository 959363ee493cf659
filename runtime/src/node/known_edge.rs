//! The certificate of a loopback edge, which the node trusts on first use.
//!
//! Any program can listen on a loopback port while the edge is away, and a starter token is the same
//! everywhere. Without this, the node would run whatever such a program sent it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracing::warn;

use crate::host::Files;
use crate::link::tls::Pin;

pub struct KnownEdge {
    files: Arc<dyn Files>,
    /// It holds the edge's address and its certificate's digest.
    pub file: PathBuf,
    address: String,
    pin: Option<Pin>,
    is_saved: bool,
}

impl KnownEdge {
    /// What was remembered for another address does not count: the owner has chosen another edge.
    pub fn load(files: Arc<dyn Files>, data_dir: &Path, address: &str) -> Self {
        let file = data_dir.join("edge-certificate");
        let pin = files.read(&file).ok().and_then(|text| {
            let digest = text.strip_prefix(address)?.strip_prefix(' ')?;
            hex::decode(digest.trim_end()).ok()?.try_into().ok()
        });
        Self { files, file, address: address.to_owned(), pin, is_saved: pin.is_some() }
    }

    pub fn pin(&self) -> Option<Pin> {
        self.pin
    }

    /// For an edge that has accepted the node's token. A save that fails is tried again next time.
    pub fn remember(&mut self, pin: Pin) {
        self.pin = Some(pin);
        if self.is_saved {
            return;
        }
        match self.files.write(&self.file, &format!("{} {}\n", self.address, hex::encode(pin))) {
            Ok(()) => self.is_saved = true,
            Err(error) => warn!("cannot save the edge's certificate in {}: {error}", self.file.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Host;

    #[test]
    fn a_certificate_is_remembered_for_its_address_alone() {
        let folder = tempfile::tempdir().unwrap();
        let load = |address| KnownEdge::load(Host::real().files, folder.path(), address);
        load("127.0.0.1:7700").remember([7; 32]);
        assert_eq!(load("127.0.0.1:7700").pin(), Some([7; 32]));
        assert_eq!(load("127.0.0.1:770").pin(), None);

        std::fs::write(load("127.0.0.1:7700").file, "127.0.0.1:7700 07").unwrap();
        assert_eq!(load("127.0.0.1:7700").pin(), None);
    }
}
