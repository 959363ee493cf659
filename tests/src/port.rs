//! Ports that stay a test's own while its edge is down.

use std::fs::File;
use std::net::TcpListener;

/// Below the range from which the system picks for port 0 and for outgoing connections.
const PORTS: std::ops::Range<u16> = 21_000..29_000;

/// A free loopback port. A lock file keeps other tests, in any process, away from it.
pub struct Port {
    pub number: u16,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Self {
        let folder =
            std::env::temp_dir().join(format!("iop-test-ports-{}", rustix::process::getuid().as_raw()));
        std::fs::create_dir_all(&folder).unwrap();
        let claim = |number: u16| {
            let lock = File::create(folder.join(number.to_string())).unwrap();
            lock.try_lock().ok()?;
            TcpListener::bind(("127.0.0.1", number)).ok()?;
            Some(Self { number, _lock: lock })
        };
        PORTS.into_iter().find_map(claim).expect("no port is free")
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}
