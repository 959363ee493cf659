//! A TCP relay on loopback, to stand for the network between a node and the edge.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub struct Relay {
    pub address: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    sockets: Vec<TcpStream>,
    carried: Vec<u8>,
    down: bool,
    dropped: bool,
}

impl Relay {
    pub fn to(target: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { address: listener.local_addr().unwrap().to_string(), state: Arc::default() };
        let shared = relay.state.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = shared.lock().unwrap();
                if state.dropped {
                    return;
                }
                if let Some(far) = (!state.down).then(|| TcpStream::connect(&target).ok()).flatten() {
                    copy(&near, &far, shared.clone());
                    copy(&far, &near, shared.clone());
                    state.sockets.extend([near, far]);
                }
            }
        });
        relay
    }

    /// Breaks every connection, with whatever was on its way.
    pub fn cut(&self) {
        self.state.lock().unwrap().sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    /// While it is down, it carries nothing and closes each new connection.
    pub fn set_down(&self, down: bool) {
        self.state.lock().unwrap().down = down;
        self.cut();
    }

    /// Whether these bytes have crossed it, either way.
    pub fn has_carried(&self, text: &str) -> bool {
        self.state.lock().unwrap().carried.windows(text.len()).any(|window| window == text.as_bytes())
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.lock().unwrap().dropped = true;
        self.cut();
        // Wakes the thread that accepts.
        TcpStream::connect(&self.address).ok();
    }
}

fn copy(from: &TcpStream, to: &TcpStream, state: Arc<Mutex<State>>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).ok();
    std::thread::spawn(move || {
        let mut buffer = [0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            state.lock().unwrap().carried.extend(&buffer[..length]);
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Both).ok();
    });
}
