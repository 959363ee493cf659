//! Adding and removing a node, its pinned certificate, and its token.

use iop_tests::{API_TOKEN, Fleet, NODE, Process, Relay, assert_contains, json, wait_until};

const ALIAS: &str = "laptop";

/// The parts of `iop://TOKEN@ADDRESS/PIN`.
struct Join {
    token: String,
    address: String,
    pin: String,
}

impl Join {
    fn add(fleet: &Fleet) -> Self {
        let line = fleet.iop(&["add-node", ALIAS]).success();
        let words = shlex::split(&line).unwrap();
        let [program, flag, join] = &words[..] else { panic!("not one command: {line}") };
        assert_eq!((program.as_str(), flag.as_str()), ("iop-node", "--join"));
        let (token, rest) = join.strip_prefix("iop://").unwrap().split_once('@').unwrap();
        let (address, pin) = rest.split_once('/').unwrap();
        Self { token: token.into(), address: address.into(), pin: pin.into() }
    }

    fn start(&self, fleet: &Fleet) -> Process {
        fleet
            .program("iop-node", &["--join", &format!("iop://{}@{}/{}", self.token, self.address, self.pin)])
            .spawn()
    }
}

fn wait_online(fleet: &Fleet) {
    wait_until("the new node to be online", || fleet.api.node(ALIAS)["online"] == true);
}

fn ask(fleet: &Fleet, alias: &str, prompt: &str) {
    let run =
        fleet.api.ended(&fleet.api.submit(json!({"target": "mock-echo", "node": alias, "prompt": prompt})));
    assert_eq!((&run["node"], &run["text"]), (&json!(alias), &json!(prompt)));
}

#[test]
fn an_added_node_joins_and_survives_a_restart_of_either_side() {
    let mut fleet = Fleet::setup().start();
    let mut node = Join::add(&fleet).start(&fleet);
    wait_online(&fleet);
    ask(&fleet, ALIAS, "first");
    fleet.edge.restart();
    ask(&fleet, ALIAS, "after the edge's restart");
    node.restart();
    wait_online(&fleet);
    assert_contains(fleet.iop(&["add-node", ALIAS]).failure(1), ALIAS);
}

#[test]
fn a_link_shows_neither_token_nor_prompt() {
    let mut fleet = Fleet::setup().build();
    let relay = Relay::to(fleet.link_port.address());
    fleet.write("edge.yaml", fleet.read("edge.yaml") + &format!("advertise: {}\n", relay.address));
    fleet.dial(NODE, &relay.address);
    fleet.start();
    let join = Join::add(&fleet);
    assert_eq!(join.address, relay.address);
    let _node = join.start(&fleet);
    wait_online(&fleet);

    ask(&fleet, NODE, "over a link with no pin");
    ask(&fleet, ALIAS, "over a pinned link");
    assert!(relay.has_carried("iop-edge"), "a handshake names its server in the clear");
    for secret in ["over a link with no pin", "local-node-token", "over a pinned link", &join.token] {
        assert!(!relay.has_carried(secret), "{secret}");
    }
}

#[test]
fn a_node_refuses_an_edge_with_another_certificate() {
    let fleet = Fleet::setup().start();
    let join = Join { pin: "ab".repeat(32), ..Join::add(&fleet) };
    let node = join.start(&fleet);
    node.wait_for_stderr("certificate");
    assert_eq!(fleet.api.node(ALIAS)["online"], false);
}

#[test]
fn a_removed_node_is_cut_off_for_good_and_its_run_ends() {
    let mut fleet = Fleet::setup().fakes(&["claude"]).start();
    let mut node = Join::add(&fleet).start(&fleet);
    wait_online(&fleet);
    let id = fleet.api.submit(json!({"target": "cli/claude", "prompt": "[[gate never]]"}));
    fleet.api.first_event(&id, "delta");

    fleet.iop(&["remove-node", ALIAS]).success();
    assert_contains(node.wait().failure(1), "token");
    assert_eq!(fleet.api.ended(&id)["error"]["kind"], "interrupted");
    assert!(fleet.api.node(ALIAS).is_null());

    fleet.edge.restart();
    node.start();
    node.wait().failure(1);
    assert_contains(fleet.iop(&["remove-node", ALIAS]).failure(1), ALIAS);
}

#[test]
fn a_node_of_the_config_is_removed_there() {
    let fleet = Fleet::setup().start();
    assert_contains(fleet.iop(&["remove-node", NODE]).failure(1), "config");
    ask(&fleet, NODE, "still here");
}

#[test]
fn no_token_reaches_a_log_a_store_or_a_cli() {
    let mut fleet = Fleet::setup().fakes(&["claude"]).env("RUST_LOG", "trace").start();
    let join = Join::add(&fleet);
    let mut node = join.start(&fleet);
    wait_online(&fleet);
    assert_eq!(fleet.api.ask("cli/claude", "hello")["state"], "complete");
    node.terminate().success();
    let mut stranger = Join { token: "a-mistyped-token".into(), ..join }.start(&fleet);
    stranger.wait().failure(1);
    fleet.api.call("GET", "/v1/nodes", &[("authorization", "Bearer a-mistyped-token")], "").expect(401);
    let listed = fleet.api.get("/v1/nodes").text + &fleet.api.get("/metrics").text;
    fleet.edge.terminate().success();

    let logs =
        [&fleet.edge, &fleet.nodes[0], &node, &stranger].map(|process| process.stdout() + &process.stderr());
    let everything = logs.concat() + &listed + &fleet.read("fake.log") + &fleet.read("data/edge/edge.db");
    assert_contains(&logs[0], ALIAS);
    for token in [&join.token, "a-mistyped-token", "local-node-token", API_TOKEN] {
        assert!(!everything.contains(token), "{token} was shown");
    }
}
