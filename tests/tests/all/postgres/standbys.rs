//! Two edges on one database, with work under way, while one or the database fails.

use iop_tests::{
    Api, DATABASE_PASSWORD, NODE, Port, Postgres, Process, Signal, assert_contains, json, text_of, wait_for,
    wait_until,
};

use crate::task_project::{Project, assert_ready};

/// The project's own edge leads at first.
struct Pair {
    project: Project,
    standby: Process,
    standby_api: Api,
    _ports: [Port; 2],
    database: Postgres,
}

/// A run and a followed task that each wait at a gate, and a run that is queued behind them.
struct Work {
    run: Process,
    task: Process,
    queued: String,
}

impl Pair {
    fn start() -> Self {
        let (database, ports) = (Postgres::start(), [Port::reserve(), Port::reserve()]);
        let setup = Project::setup()
            .node("max_runs: 2")
            .edge("store_env: IOP_STORE")
            .env("IOP_STORE", &database.url());
        let mut project = Project::on(setup);
        let fleet = &mut project.fleet;
        let [links, apis] = [(&fleet.link_port, &ports[0]), (&fleet.api_port, &ports[1])]
            .map(|(a, b)| [a.address(), b.address()]);
        let config = fleet.read("edge.yaml").replace(&links[0], &links[1]).replace(&apis[0], &apis[1]);
        fleet.write("standby.yaml", format!("{config}advertise: [{}]\n", links.join(", ")));
        let standby = fleet.program("iop-edge", &["--config", "standby.yaml", "--no-console"]).spawn();
        standby.wait_for_stderr("this edge is a standby");

        fleet.node().terminate();
        fleet.wait_offline(NODE);
        fleet.dial(NODE, &format!("[{}, {}]", links[1], links[0]));
        fleet.node().start();
        fleet.wait_online();
        fleet.sandbox.env.insert("IOP_URL".to_owned(), format!("http://{},http://{}", apis[1], apis[0]));
        let standby_api = Api { url: format!("http://{}", apis[1]), ..fleet.api.clone() };
        Self { project, standby, standby_api, _ports: ports, database }
    }

    fn begin_work(&self) -> Work {
        let project = &self.project;
        let run = project
            .fleet
            .program("iop", &["run", r"do: echo run >> $HOME/starts; echo a; gate run; printf 'b\0c\n'"]);
        let task = project.program(&[
            "task",
            "--check",
            "test -e late",
            "do: echo task >> $HOME/starts; touch early; gate task; touch late",
        ]);
        let (run, task) = (run.spawn(), task.spawn());
        ["run", "task"].into_iter().for_each(|gate| project.reach(gate));
        let queued = project
            .fleet
            .api
            .submit(json!({"target": "cli/agent", "prompt": "do: echo queued >> $HOME/starts"}));
        Work { run, task, queued }
    }

    fn let_work_end(&self) {
        ["run", "task"].into_iter().for_each(|gate| self.project.open(gate));
    }

    fn leader(&self) -> Api {
        let apis = [&self.project.fleet.api, &self.standby_api];
        let is_ready = |api: &&Api| {
            std::net::TcpStream::connect(&api.url["http://".len()..]).is_ok()
                && api.get("/readyz").status == 200
        };
        wait_for("an edge to lead", || apis.into_iter().find(is_ready).cloned())
    }

    /// Nothing is lost, repeated or left open, and those who followed have seen the end.
    #[track_caller]
    fn assert_done(&mut self, Work { mut run, mut task, queued }: Work) {
        assert_eq!(run.wait().success(), "a\nb\0c\n");
        assert_contains(task.wait().success(), "task 1 is ready: 2 files");
        let api = self.leader();
        assert_eq!(api.ended(&queued)["state"], "complete");
        assert_ready(&self.project.json(&["show", "1"]), &["early", "late"]);
        let mut starts = Vec::from_iter(self.project.fleet.read("home/starts").lines().map(str::to_owned));
        starts.sort();
        assert_eq!(starts, ["queued", "run", "task"]);

        let runs = api.get("/v1/runs").expect(200)["runs"].as_array().unwrap().clone();
        assert_eq!(runs.len(), 3);
        for run in runs {
            let events = api.events(run["id"].as_str().unwrap());
            assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq), "{events:#?}");
            assert_eq!(json!([run["state"], run["text"]]), json!(["complete", text_of(&events)]));
        }
        self.project.iop(&["apply", "1"]).success();
        assert_eq!(self.project.sh("ls"), "a.txt\nearly\nlate\n");
        assert!(!(self.project.fleet.edge.stderr() + &self.standby.stderr()).contains(DATABASE_PASSWORD));
    }
}

#[test]
#[ignore = "needs `just postgres`"]
fn a_standby_is_healthy_and_refuses_work_until_a_stopped_leader_hands_over() {
    let mut pair = Pair::start();
    let (first, second) = (pair.project.fleet.api.clone(), pair.standby_api.clone());
    let statuses =
        [&first, &second].map(|api| ["/healthz", "/readyz", "/v1/runs"].map(|path| api.get(path).status));
    assert_eq!(statuses, [[200, 200, 200], [200, 503, 503]]);
    let refused = second.post("/v1/runs", json!({"target": "mock-echo", "prompt": "hi"})).expect(503);
    assert_contains(refused["error"]["message"].as_str().unwrap(), "this edge is a standby");
    let token = first.post("/v1/tokens", json!({"name": "wall"})).expect(201)["token"].clone();
    let certificate = first.get("/v1/nodes").expect(200)["certificate"].clone();

    let work = pair.begin_work();
    pair.standby.signal(Signal::STOP);
    pair.project.fleet.edge.terminate().success();
    assert_eq!(pair.database.sql("iop", "SELECT expires_at FROM iop.lease"), "-infinity");
    pair.standby.signal(Signal::CONT);
    pair.let_work_end();
    pair.assert_done(work);

    let device = Api { token: token.as_str().map(str::to_owned), ..second };
    assert_eq!(device.get("/v1/nodes").expect(200)["certificate"], certificate);
    let join = device.post("/v1/nodes", json!({"alias": "laptop"})).expect(201)["join"].clone();
    assert_contains(join.as_str().unwrap(), &format!("@{},", pair.project.fleet.link_port.address()));
    let _laptop = pair.project.fleet.program("iop-node", &["--join", join.as_str().unwrap()]).spawn();
    wait_until("the node to join", || device.node("laptop")["online"] == true);
}

#[test]
#[ignore = "needs `just postgres`"]
fn work_goes_on_when_the_leader_is_killed() {
    let mut pair = Pair::start();
    let work = pair.begin_work();
    pair.project.fleet.edge.kill();
    pair.let_work_end();
    pair.assert_done(work);
}

#[test]
#[ignore = "needs `just postgres`"]
fn a_leader_that_was_paused_past_its_lease_wakes_as_a_standby() {
    let mut pair = Pair::start();
    let work = pair.begin_work();
    let old = pair.project.fleet.api.clone();
    pair.project.fleet.edge.signal(Signal::STOP);
    wait_until("the takeover", || pair.standby_api.get("/readyz").status == 200);
    wait_until("the node to change over", || pair.standby_api.node(NODE)["online"] == true);
    assert_contains(pair.project.iop(&["tasks"]).success(), "running");

    pair.project.fleet.edge.signal(Signal::CONT);
    old.post("/v1/runs", json!({"target": "mock-echo", "prompt": "too late"})).expect(503);
    pair.project.fleet.edge.wait_for_stderr("this edge is a standby");
    pair.let_work_end();
    pair.assert_done(work);
    assert_eq!(old.get("/readyz").status, 503);
}

/// An edge learns that it is deposed at its next renewal. Here that never comes, as the epoch stays.
#[test]
#[ignore = "needs `just postgres`"]
fn an_open_run_that_an_edge_does_not_know_is_never_told_as_ended_or_cancelled() {
    let pair = Pair::start();
    let of_a_successor =
        r#"INSERT INTO iop.runs (id, state, created_at, request) VALUES ('new', 'queued', 0, '{}')"#;
    pair.database.sql("iop", of_a_successor);
    let api = &pair.project.fleet.api;
    let replies = [
        api.get("/v1/runs/new/events"),
        api.get("/v1/runs/new?wait=1"),
        api.post("/v1/runs/new/cancel", json!({})),
    ];
    assert_eq!(replies.map(|reply| reply.status), [503; 3]);
}

#[test]
#[ignore = "needs `just postgres`"]
fn a_database_that_stops_or_crashes_is_waited_for() {
    let mut pair = Pair::start();
    let work = pair.begin_work();
    let api = pair.project.fleet.api.clone();
    pair.database.stop("fast");
    pair.database.start_again();
    wait_until("a new term", || pair.database.sql("iop", "SELECT epoch > 1 FROM iop.lease") == "t");

    pair.database.stop("immediate");
    pair.let_work_end();
    wait_until("the edge to say why", || api.get("/readyz").text.contains("check its database"));
    api.get("/healthz").expect(503);
    api.post("/v1/runs", json!({"target": "mock-echo", "prompt": "not stored"})).expect(503);
    pair.database.start_again();
    pair.assert_done(work);
}
