//! Real TCP.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::Machine;
use crate::host::{Connection, Listener, Net};

/// A whole fleet redials at once when its edge comes back.
const BACKLOG: u32 = 4096;
const ACCEPT_RETRY_WAIT: Duration = Duration::from_millis(100);

#[async_trait]
impl Net for Machine {
    async fn connect(&self, address: &str) -> io::Result<Connection> {
        let stream = TcpStream::connect(address).await?;
        // Dialling a free port of this machine can be given that very port, and reach itself.
        if stream.local_addr()? == stream.peer_addr()? {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        connection(stream)
    }

    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        let addresses = tokio::net::lookup_host(address).await?;
        // IPv4 first: whoever writes `localhost` expects 127.0.0.1 to answer.
        let address = addresses.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Box::new(Port { address: socket.local_addr()?, listener: socket.listen(BACKLOG)? }))
    }

    fn shares_ports(&self) -> bool {
        true
    }
}

fn connection(stream: TcpStream) -> io::Result<Connection> {
    stream.set_nodelay(true)?;
    let loopback = stream.peer_addr()?.ip().to_canonical().is_loopback();
    Ok(Connection { stream: Box::new(stream), loopback })
}

struct Port {
    listener: TcpListener,
    address: SocketAddr,
}

#[async_trait]
impl Listener for Port {
    async fn accept(&mut self) -> Connection {
        loop {
            match self.listener.accept().await.map(|(stream, _)| connection(stream)) {
                Ok(Ok(connection)) => return connection,
                // The peer has left already.
                Ok(Err(_)) => {}
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                    tokio::time::sleep(ACCEPT_RETRY_WAIT).await;
                }
            }
        }
    }

    fn address(&self) -> SocketAddr {
        self.address
    }

    fn descriptors_max(&self) -> usize {
        getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
    }
}
