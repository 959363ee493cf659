//! The one `iop up` that serves all of a user's folders, from its start to its stop.

use std::os::unix::fs::PermissionsExt;

use iop_tests::{Fleet, NODE, Output, Sandbox, Signal, Value, assert_contains, binary, wait_until};

const DATA: &str = "home/.local/share/iop";

/// Its only agent, `claude`, is a fake. Whatever is up in it is stopped when it is dropped.
struct Desk(Sandbox);

impl Desk {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        sandbox.fakes(&["claude"]);
        Self(sandbox)
    }

    fn detached() -> Self {
        let desk = Self::new();
        assert_contains(desk.iop(&["up", "--detach"]).success(), "`iop down` stops it");
        desk
    }

    fn iop_in(&self, folder: &str, args: &[&str]) -> Output {
        self.program("iop", args).cwd(self.folder(folder)).run("")
    }

    fn published(&self) -> Value {
        self.read(&format!("{DATA}/up.json")).parse().unwrap()
    }

    /// Those in which the agent was started.
    fn folders(&self) -> Vec<String> {
        let started = self.fake_log().into_iter().filter(|entry| entry["type"] == "started");
        started.map(|entry| entry["cwd"].as_str().unwrap().to_owned()).collect()
    }
}

impl std::ops::Deref for Desk {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.0
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        self.iop(&["down", "--yes"]);
    }
}

#[test]
fn a_run_works_where_it_is_typed_and_one_with_no_folder_in_an_empty_one() {
    let desk = Desk::detached();
    assert_contains(desk.iop(&["up", "--detach"]).failure(1), "already up");
    for folder in ["one", "two"] {
        assert_eq!(desk.iop_in(folder, &["run", "a secret"]).success(), "reply:a secret\n");
    }
    let url = desk.published()["url"].as_str().unwrap().to_owned();
    for _ in 0..2 {
        desk.program("iop", &["run", "hi"]).env("IOP_URL", &url).run("").success();
    }
    let folders = desk.folders();
    assert_eq!(folders[..2], ["one", "two"].map(|name| desk.path(name).display().to_string()));
    let work = desk.path(&format!("{DATA}/up/node/work"));
    assert!(folders[2] != folders[3] && folders[2].starts_with(work.to_str().unwrap()), "{folders:?}");
    assert_eq!(std::fs::read_dir(work).unwrap().count(), 0);

    assert_eq!(desk.iop(&["down"]).success(), "iop is down.\n");
    assert_eq!(desk.iop(&["down"]).success(), "iop is not up.\n");
    let log = desk.read(&format!("{DATA}/up.log"));
    assert!(log.contains("is online") && !log.contains("secret"), "{log}");
}

#[test]
fn what_a_run_with_no_folder_has_made_is_kept_and_named() {
    let fleet = Fleet::with_profiles("touch: {command: touch}").node("runtime: {any_folder: true}").start();
    let said = fleet.iop(&["run", "-t", "touch", "made"]).stderr;
    let folder = said.lines().find_map(|line| line.split_once("its files are in ")).expect(&said).1;
    assert!(std::path::Path::new(folder).join("made").exists());
}

#[test]
fn down_asks_first_while_work_is_running() {
    let desk = Desk::detached();
    desk.iop_in("one", &["run", "--detach", "[[hang]]"]).success();
    assert_contains(desk.iop(&["down"]).failure(1), "1 run open");
    for (answer, code) in [("n\r", 1), ("y\r", 0)] {
        let mut terminal = desk.program("iop", &["down"]).on_terminal(100, 20);
        terminal.wait_for("Stop iop? [y/N]");
        terminal.type_keys(answer);
        assert_eq!(terminal.wait(), code);
    }
    assert!(!desk.path(&format!("{DATA}/up.json")).exists());
}

#[test]
fn tasks_start_one_service_between_them_unless_an_edge_is_named() {
    let desk = Desk::new();
    desk.program("/bin/sh", &["-c", "git init -q"]).cwd(desk.folder("project")).run("").success();
    let task = || desk.program("iop", &["task", "--detach", "hi"]).cwd(desk.path("project"));
    let port = iop_tests::Port::reserve();
    task().env("IOP_URL", &format!("http://{}", port.address())).env("IOP_TOKEN", "x").run("").failure(1);
    assert!(!desk.path(&format!("{DATA}/up.log")).exists());

    let outputs = [task().spawn(), task().spawn()].map(|mut task| task.wait());
    assert!(
        outputs.iter().any(|output| output.stderr.contains("now runs in the background")),
        "{outputs:#?}"
    );
    let mut ids = outputs.map(Output::success);
    ids.sort();
    assert_eq!(ids, ["1\n", "2\n"]);
}

#[test]
fn a_service_that_cannot_start_says_why() {
    let desk = Desk::new();
    desk.write(&format!("{DATA}/up/edge.db"), "not a store, and too long to be taken for a new one");
    assert_contains(desk.iop(&["up", "--detach"]).failure(1), "edge.db");
}

#[test]
fn another_machine_joins_once_a_port_is_opened_and_gets_no_run_that_is_typed_here() {
    let desk = Desk::detached();
    assert_contains(desk.iop(&["add-node", "early"]).stderr, "iop add-node early --listen");
    let mut terminal = desk.program("iop", &["add-node", "asked"]).on_terminal(200, 20);
    terminal.wait_for("Open it? [y/N]");
    terminal.type_keys("y\r");
    assert_eq!(terminal.wait(), 0);
    let port = desk.published()["listens_on"].as_str().unwrap().strip_prefix("0.0.0.0").unwrap().to_owned();

    let join = desk.iop(&["add-node", "a-laptop", "--json"]).json()["join"].as_str().unwrap().to_owned();
    let ((token, _), (_, pin)) = (join.split_once('@').unwrap(), join.split_once(&port).unwrap());
    let _laptop = desk.program("iop-node", &["--join", &format!("{token}@127.0.0.1{port}{pin}")]).spawn();
    let is_online = || desk.iop(&["nodes", "--json"]).json()["nodes"][0]["online"] == true;
    wait_until("the laptop", is_online);
    assert_eq!(desk.iop_in("one", &["run", "--json", "hi"]).json()["node"], NODE);
    assert_contains(desk.iop_in("one", &["run", "-t", "mock-echo", "hi"]).failure(1), "`--node ALIAS`");
    assert_contains(desk.iop_in("one", &["run", "--node", "a-laptop", "hi"]).stderr, "/work on a-laptop");

    desk.iop(&["down"]).success();
    desk.iop(&["up", "--detach"]).success();
    wait_until("the laptop to find the port again", is_online);
}

#[test]
fn init_takes_over_the_history() {
    let desk = Desk::detached();
    desk.iop_in("one", &["run", "earlier"]).success();
    desk.iop(&["down"]).success();
    assert_contains(desk.iop(&["init"]).success(), "still there");
    desk.write("edge.yaml", desk.read("edge.yaml").replace(":7700 ", ":0 ").replace(":7701 ", ":0 "));
    desk.iop(&["up", "--detach", "--config", "edge.yaml"]).success();
    assert_contains(desk.iop(&["runs"]).success(), "earlier");
}

#[test]
fn a_hangup_is_a_clean_stop_except_under_nohup() {
    // The tests may be under `nohup` themselves, which the node would inherit.
    // SAFETY: the default action runs no code of ours.
    #[allow(unsafe_code)]
    unsafe {
        libc::signal(libc::SIGHUP, libc::SIG_DFL)
    };
    let mut fleet = Fleet::with_profiles("claude: {agent: claude}").fakes(&["claude"]).build();
    fleet.edge.program.run_after("trap '' HUP");
    fleet.start();
    let id = fleet.iop(&["run", "--detach", "-t", "claude", "[[hang]]"]).success();
    fleet.api.first_event(id.trim(), "delta");
    fleet.edge.signal(Signal::HUP);
    fleet.node().signal(Signal::HUP);
    fleet.node().wait().success();
    assert_contains(fleet.api.ended(id.trim())["error"].to_string(), "was shut down");
    assert!(fleet.edge.is_running());
}

#[test]
fn units_are_written_started_and_removed() {
    let desk = Desk::new();
    let unit = |name: &str| desk.read(&format!("home/.config/systemd/user/{name}.service"));
    assert_contains(desk.iop(&["service", "install"]).failure(1), "iop up --detach");
    desk.script("systemctl", r#"echo "$*" >> "$HOME/systemctl""#);
    let path = format!("{}:/100% \"odd\"", desk.env["PATH"]);
    desk.program("iop", &["service", "install"]).env("PATH", &path).run("").success();
    assert_contains(unit("iop"), &format!("ExecStart={:?} \"up\" \"--service\"\n", binary("iop")));
    assert_contains(unit("iop"), r#":/100%% \"odd\"""#);

    let join = format!("iop://a-long-secret-token@desk:7702/{}", "ab".repeat(32));
    desk.iop(&["service", "install", "--join", &join]).success();
    assert!(unit("iop-node").contains("EnvironmentFile=") && !unit("iop-node").contains("secret"));
    let variables = format!("{DATA}/node.env");
    assert_eq!(desk.read(&variables), format!("IOP_JOIN=\"{join}\"\n"));
    assert_eq!(desk.path(&variables).metadata().unwrap().permissions().mode() & 0o777, 0o600);

    desk.iop(&["service", "remove"]).success();
    assert_eq!(unit("iop") + &unit("iop-node") + &desk.read(&variables), "");
    for call in ["enable --now iop.service", "enable --now iop-node.service", "disable --now iop.service"] {
        assert_contains(desk.read("home/systemctl"), &format!("--user {call}\n"));
    }
    desk.write("home/.config/systemd/user/iop.service", "mine");
    assert_contains(desk.iop(&["service", "install"]).failure(1), "did not write it");
    assert_eq!(desk.iop(&["service", "remove"]).success(), "No service is installed.\n");
}

#[test]
fn open_starts_the_service_and_up_hands_it_a_topic_and_a_public_url() {
    let desk = Desk::new();
    let link = desk.iop(&["open", "--print"]).success();
    assert!(link.starts_with(&format!("{}/#code=", desk.published()["url"].as_str().unwrap())), "{link}");
    assert_contains(desk.iop(&["notify", "--test"]).failure(1), "there is no receiver");
    desk.iop(&["down"]).success();

    assert_contains(desk.iop(&["up", "--detach", "--notify", "topic"]).failure(2), "https://HOST/PATH");
    let nobody = iop_tests::Port::reserve();
    let topic = format!("http://{}/topic", nobody.address());
    desk.iop(&["up", "--detach", "--notify", &topic, "--public-url", "https://desk.example/"]).success();
    assert_contains(desk.iop(&["open", "--print"]).success(), "https://desk.example/#code=");
    assert_contains(desk.iop(&["notify", "--test"]).stdout, "cannot connect");
}
