//! Junk and idle connections on either port harm nobody else.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};

use iop::limits::{HELLO_BYTES_MAX, UNAUTHENTICATED_MAX};
use iop_tests::{Fleet, PATIENCE, json};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

fn connect(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

#[track_caller]
fn wait_until_closed(stream: &mut TcpStream) {
    let ended = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(ended, Ok(_) | Err(ErrorKind::ConnectionReset)), "{ended:?}");
}

fn raise_own_limit_on_files() {
    let descriptors = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors }).unwrap();
}

fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

#[test]
fn junk_is_hung_up_on_while_a_run_goes_on() {
    let mut fleet = Fleet::with_profiles("once: {command: fake-once}").fakes(&["fake-once"]).start();
    let id = fleet.api.submit(json!({"target": "cli/once", "prompt": "[[gate open]]"}));
    fleet.api.first_event(&id, "delta");

    let noise: Vec<_> = (0..100_000_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
    let samples = [
        b"".to_vec(),
        b"GET / HTTP/1.1\r\nhost: edge\r\n\r\n".to_vec(),
        b"SSH-2.0-OpenSSH_9.2\r\n".to_vec(),
        b"POST /v1/runs HTTP/1.1\r\ncontent-length: 99999999999999999999\r\n\r\n".to_vec(),
        [b"GET /", &[b'a'; 100_000][..]].concat(),
        [b"\x16\x03\x01\x02\x00", &noise[..512]].concat(),
        vec![0xff; 8],
        vec![0; 4096],
        frame(&noise[..100]),
        frame(&vec![0; HELLO_BYTES_MAX + 1]),
        // A hello with no fields, and events with no hello.
        frame(b"\x12\x00"),
        frame(b"\x32\x00"),
        noise,
    ];
    for address in [fleet.link_port.address(), fleet.api_port.address()] {
        for sample in &samples {
            let mut stream = connect(&address);
            stream.write_all(sample).and_then(|()| stream.shutdown(Shutdown::Write)).ok();
            wait_until_closed(&mut stream);
        }
    }

    std::fs::write(fleet.workspace().join("open"), "").unwrap();
    assert_eq!(fleet.api.ended(&id)["state"], "complete");
    assert!(!fleet.edge.terminate().stderr.contains("panicked"));
}

#[test]
fn idle_connections_keep_nobody_out_and_are_closed_in_time() {
    raise_own_limit_on_files();
    let mut fleet = Fleet::setup().build();
    // Idle connections alone could use up the usual soft limit, so the edge has to raise its own.
    fleet.edge.program.run_after("ulimit -Sn 256");
    fleet.start();
    let mut newest = Vec::new();
    for address in [fleet.link_port.address(), fleet.api_port.address()] {
        let mut crowd: Vec<_> = (0..UNAUTHENTICATED_MAX + 10).map(|_| connect(&address)).collect();
        wait_until_closed(&mut crowd[0]);
        assert!(!fleet.edge.stderr().contains("Too many open files"));
        fleet.node().terminate().success();
        fleet.node().start();
        assert_eq!(fleet.api.ask("mock/mock-echo", "hello")["text"], "hello");
        newest.extend(crowd.pop());
    }
    newest.iter_mut().for_each(wait_until_closed);
}

#[test]
fn idle_connections_to_both_ports_do_not_use_up_a_hard_limit_of_1024_files() {
    raise_own_limit_on_files();
    let mut fleet = Fleet::setup().build();
    fleet.edge.program.run_after("ulimit -n 1024");
    fleet.start();
    let _idle = [fleet.link_port.address(), fleet.api_port.address()]
        .map(|address| Vec::from_iter((0..520).map(|_| connect(&address))));
    fleet.node().terminate().success();
    fleet.node().start();
    assert_eq!(fleet.api.ask("mock/mock-echo", "hello")["text"], "hello");
    assert!(!fleet.edge.stderr().contains("Too many open files"));
}

#[test]
fn a_connection_that_trickles_bytes_is_closed_too() {
    let fleet = Fleet::setup().start();
    let mut streams = [(fleet.link_port.address(), &b"\0\0\x0f\0"[..]), (fleet.api_port.address(), b"GET /")]
        .map(|(address, opening)| {
            let mut stream = connect(&address);
            stream.write_all(opening).unwrap();
            stream
        });
    iop_tests::wait_until("both to be closed", || {
        streams.iter_mut().filter_map(|stream| stream.write(b"a").ok()).count() == 0
    });
}
