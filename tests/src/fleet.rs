//! An `iop-edge` and its `iop-node`s.

use std::path::PathBuf;

use serde_json::json;
use serde_yaml::Value as Yaml;

use crate::postgres::database_for_a_fleet;
use crate::{Api, Port, Process, Sandbox, wait_until};

/// The first node's alias.
pub const NODE: &str = "local-node";
pub const API_TOKEN: &str = "test-api-token";

/// Every node has the mock adapter. Each YAML snippet is merged over what is there already.
#[must_use]
pub struct Setup {
    sandbox: Sandbox,
    edge: Yaml,
    nodes: Vec<Yaml>,
}

impl Setup {
    /// The `cli` profiles of the latest node, such as `claude: {agent: claude}`.
    pub fn profiles(self, yaml: &str) -> Self {
        self.merge_into_node(to_yaml(json!({"adapters": {"cli": {"profiles": parse(yaml)}}})))
    }

    /// The `provider` profiles of the latest node.
    pub fn providers(self, yaml: &str) -> Self {
        self.merge_into_node(to_yaml(json!({"adapters": {"provider": {"profiles": parse(yaml)}}})))
    }

    /// Keys of the latest node's entry, such as `max_runs: 1`.
    pub fn node(self, yaml: &str) -> Self {
        self.merge_into_node(parse(yaml))
    }

    /// One more node, which is then the latest. Its token is `ALIAS-token`.
    pub fn another_node(mut self, alias: &str) -> Self {
        let token = format!("{alias}-token");
        self.nodes.push(to_yaml(json!({"alias": alias, "token": token, "adapters": {"mock": true}})));
        self
    }

    /// Top-level keys of `edge.yaml`, such as `lost_after_sec: 1`.
    pub fn edge(mut self, yaml: &str) -> Self {
        merge(&mut self.edge, parse(yaml));
        self
    }

    pub fn fakes(self, names: &[&str]) -> Self {
        self.sandbox.fakes(names);
        self
    }

    pub fn script(self, name: &str, body: &str) -> Self {
        self.sandbox.script(name, body);
        self
    }

    /// For the edge, the nodes and so their CLIs, and `iop`.
    pub fn env(mut self, key: &str, value: &str) -> Self {
        self.sandbox.env.insert(key.to_owned(), value.to_owned());
        self
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// Returns once every node is online.
    #[track_caller]
    pub fn start(self) -> Fleet {
        let mut fleet = self.build();
        fleet.start();
        fleet
    }

    /// Writes `edge.yaml` and each `ALIAS.yaml`, and starts nothing.
    pub fn build(self) -> Fleet {
        let Self { mut sandbox, edge, nodes } = self;
        let (link_port, api_port) = (Port::reserve(), Port::reserve());
        let mut config = to_yaml(json!({
            "listen": link_port.address(),
            "data_dir": "data/edge",
            "api": {"listen": api_port.address(), "token": API_TOKEN},
            "nodes": nodes,
        }));
        merge(&mut config, edge);
        // A test that names a `data_dir` or a store has chosen its own.
        let has_chosen =
            config["data_dir"] != "data/edge" || !config["store"].is_null() || !config["store_env"].is_null();
        if !has_chosen
            && let Some(url) = database_for_a_fleet(sandbox.root().file_name().unwrap().to_str().unwrap())
        {
            config["store"] = url.into();
        }
        sandbox.write("edge.yaml", serde_yaml::to_string(&config).unwrap());

        let api = Api { url: format!("http://{}", api_port.address()), token: Some(API_TOKEN.to_owned()) };
        sandbox.env.insert("IOP_URL".to_owned(), api.url.clone());
        sandbox.env.insert("IOP_TOKEN".to_owned(), API_TOKEN.to_owned());
        let aliases: Vec<_> = nodes.iter().map(|node| node["alias"].as_str().unwrap().to_owned()).collect();
        let node = |alias| Process::new(sandbox.program("iop-node", &["--config", &format!("{alias}.yaml")]));
        let fleet = Fleet {
            nodes: aliases.iter().map(node).collect(),
            edge: Process::new(sandbox.program("iop-edge", &["--config", "edge.yaml", "--no-console"])),
            api,
            link_port,
            api_port,
            aliases,
            sandbox,
        };
        fleet.aliases.iter().for_each(|alias| fleet.dial(alias, &fleet.link_port.address()));
        fleet
    }

    fn merge_into_node(mut self, yaml: Yaml) -> Self {
        merge(self.nodes.last_mut().unwrap(), yaml);
        self
    }
}

/// It is its [`Sandbox`] too, where `iop` finds this edge. Data is in `data/edge` and `data/ALIAS`.
pub struct Fleet {
    pub nodes: Vec<Process>,
    pub edge: Process,
    pub api: Api,
    /// Where the edge listens for nodes.
    pub link_port: Port,
    pub api_port: Port,
    aliases: Vec<String>,
    // Last, so that the folder outlives the processes.
    pub sandbox: Sandbox,
}

impl Fleet {
    /// One node, [`NODE`], with the mock.
    pub fn setup() -> Setup {
        Setup { sandbox: Sandbox::new(), edge: parse("{}"), nodes: Vec::new() }.another_node(NODE)
    }

    pub fn with_profiles(yaml: &str) -> Setup {
        Self::setup().profiles(yaml)
    }

    /// Starts the edge and the nodes, and returns once every node is online.
    #[track_caller]
    pub fn start(&mut self) {
        self.edge.start();
        wait_until("the edge to listen", || {
            assert!(self.edge.is_running(), "the edge has ended");
            std::net::TcpStream::connect(self.api_port.address()).is_ok()
        });
        self.wait_leading();
        self.nodes.iter_mut().for_each(Process::start);
        self.wait_online();
    }

    /// Waits for every node that is running, and fails at once if one ends.
    #[track_caller]
    pub fn wait_online(&mut self) {
        self.wait_leading();
        for (node, alias) in self.nodes.iter_mut().zip(&self.aliases) {
            if node.is_running() {
                wait_until(&format!("{alias} to be online"), || {
                    assert!(node.is_running(), "{alias} has ended");
                    self.api.node(alias)["online"] == true
                });
            }
        }
    }

    /// On a shared store, an edge starts as a standby.
    #[track_caller]
    pub fn wait_leading(&self) {
        if self.read("edge.yaml").lines().any(|line| line.starts_with("store")) {
            wait_until("the edge to lead", || self.api.get("/readyz").status == 200);
        }
    }

    #[track_caller]
    pub fn wait_offline(&self, alias: &str) {
        wait_until(&format!("{alias} to be offline"), || self.api.node(alias)["online"] == false);
    }

    /// The first node.
    pub fn node(&mut self) -> &mut Process {
        &mut self.nodes[0]
    }

    /// The first node's `workspace_root`, unless the test has set another.
    pub fn workspace(&self) -> PathBuf {
        self.folder(&format!("data/{NODE}/work"))
    }

    /// Has a node dial `address`, such as a relay's, from its next start.
    pub fn dial(&self, alias: &str, address: &str) {
        let config = format!("edge: {address}\ntoken: {alias}-token\ndata_dir: data/{alias}\n");
        self.write(&format!("{alias}.yaml"), config);
    }
}

impl std::ops::Deref for Fleet {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

fn parse(yaml: &str) -> Yaml {
    serde_yaml::from_str(yaml).unwrap_or_else(|error| panic!("{error}, in:\n{yaml}"))
}

fn to_yaml(value: serde_json::Value) -> Yaml {
    serde_yaml::to_value(value).unwrap()
}

fn merge(base: &mut Yaml, over: Yaml) {
    match (base, over) {
        (Yaml::Mapping(base), Yaml::Mapping(over)) => {
            over.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Yaml::Null), value));
        }
        (base, over) => *base = over,
    }
}
