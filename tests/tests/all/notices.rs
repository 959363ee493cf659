//! Notices, at receivers that listen on real sockets.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use iop_tests::{API_TOKEN, Fleet, NODE, Setup, Value, assert_contains, json, wait_for, wait_until};
use ureq::http::{HeaderMap, HeaderName};

const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3";

#[derive(Clone, Debug)]
struct Post {
    path: String,
    headers: HeaderMap,
    body: String,
    status: u16,
}

/// It answers with `status`. With 0 it never answers.
struct Receiver {
    url: String,
    status: Arc<AtomicU16>,
    posts: Arc<Mutex<Vec<Post>>>,
}

impl Receiver {
    fn start(status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let receiver = Self { url, status: Arc::new(status.into()), posts: Arc::default() };
        let (status, posts) = (receiver.status.clone(), receiver.posts.clone());
        std::thread::spawn(move || {
            let mut held = Vec::new();
            for mut stream in listener.incoming().map(|stream| BufReader::new(stream.unwrap())) {
                let head = Vec::from_iter(
                    (&mut stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()),
                );
                let fields = head.iter().skip(1).filter_map(|line| line.split_once(": "));
                let headers: HeaderMap = fields
                    .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
                    .collect();
                let Some(length) = headers.get("content-length") else { continue };
                let body =
                    std::io::read_to_string((&mut stream).take(length.to_str().unwrap().parse().unwrap()))
                        .unwrap();
                let (path, status) = (head[0].split(' ').nth(1).unwrap().to_owned(), status.load(SeqCst));
                posts.lock().unwrap().push(Post { path, headers, body, status });
                match status {
                    0 => held.push(stream),
                    _ => _ = write!(stream.get_mut(), "HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n"),
                }
            }
        });
        receiver
    }

    /// Once there are this many that it has answered so.
    #[track_caller]
    fn answered(&self, status: u16, count: usize) -> Vec<Post> {
        wait_for("notices", || {
            let posts =
                Vec::from_iter(self.posts.lock().unwrap().iter().filter(|it| it.status == status).cloned());
            (posts.len() >= count).then_some(posts)
        })
    }
}

fn with_claude(notify: &str) -> Setup {
    let setup = Fleet::with_profiles("claude: {agent: claude, approvals: ask}").fakes(&["claude"]);
    setup.edge(&format!("{{notify: {notify}, api: {{public_url: 'https://desk.example'}}}}"))
}

fn ask(fleet: &Fleet, prompt: &str) -> String {
    let id = fleet.api.submit(json!({"target": "claude", "prompt": format!("{prompt}\n[[tool make]]")}));
    fleet.api.first_event(&id, "approval");
    id
}

fn do_task(fleet: &Fleet, prompt: &str) {
    let project = fleet.write("project/kept.txt", "kept\n").parent().unwrap().to_owned();
    fleet.program("/bin/sh", &["-c", "git init -q"]).cwd(&project).run("").success();
    fleet.program("iop", &["task", "-t", "mock-echo", prompt]).cwd(&project).run("").success();
}

#[test]
fn a_webhook_is_signed_and_told_of_an_approval_a_tasks_end_and_a_lost_node() {
    let receiver = Receiver::start(200);
    let notify = format!("[{{webhook: '{}/hook/?a=1', secret_env: IOP_HOOK}}]", receiver.url);
    let mut fleet = with_claude(&notify).edge("lost_after_sec: 1").env("IOP_HOOK", SECRET).start();
    let run = ask(&fleet, "build it");
    do_task(&fleet, "안녕");
    fleet.node().terminate();

    let told = receiver.answered(200, 3).into_iter().map(|Post { path, headers, body, .. }| {
        standardwebhooks::Webhook::new(SECRET).unwrap().verify(body.as_bytes(), &headers).unwrap();
        assert!(
            path == "/hook/?a=1" && !body.contains(API_TOKEN) && !body.contains("code="),
            "{path} {body}"
        );
        let notice: Value = serde_json::from_str(&body).unwrap();
        assert_eq!(notice["id"], headers["webhook-id"].to_str().unwrap());
        ["type", "title", "url"].map(|field| notice[field].as_str().unwrap().to_owned()).join(" | ")
    });
    let expected = [
        format!("approval.open | Run r{} needs an approval | https://desk.example/runs/{run}", &run[28..]),
        "task.ready | Task 1 is ready (1 file, +1 −0) | https://desk.example/tasks/1".to_owned(),
        format!("node.lost | Node {NODE} is lost | https://desk.example/fleet"),
    ];
    assert_eq!(Vec::from_iter(told), expected);
}

#[test]
fn a_notice_outlasts_a_dead_receiver_and_a_restart_and_holds_up_nothing() {
    let (dead, silent, sound) = (Receiver::start(500), Receiver::start(0), Receiver::start(200));
    let hooks =
        [&dead, &silent, &sound].map(|it| format!("{{webhook: '{}/secret-path'}}", it.url)).join(", ");
    let mut fleet = with_claude(&format!("[{hooks}]")).start();
    do_task(&fleet, "first");
    do_task(&fleet, "second");
    sound.answered(200, 2);
    let tries = dead.answered(500, 2);
    assert_eq!(tries[0].headers["webhook-id"], tries[1].headers["webhook-id"]);

    let (status, metrics) = (fleet.iop(&["status"]).success(), fleet.api.get("/metrics").text);
    let name = format!("webhook at {} (#1)", &dead.url[7..]);
    assert_contains(&status, &format!("Notices to {name}: failing for"));
    assert_contains(&status, "it answered 500");
    assert_contains(&metrics, &format!("iop_receiver_failing{{receiver=\"{name}\"}} 1"));
    assert!(!format!("{status}{metrics}{}", fleet.edge.stderr()).contains("secret-path"));

    fleet.edge.restart();
    dead.status.store(200, SeqCst);
    let taken = dead.answered(200, 2);
    assert_eq!(taken[0].headers["webhook-id"], tries[0].headers["webhook-id"]);
    assert_contains(&taken[1].body, "Task 2 is ready");
    do_task(&fleet, "third");
    assert_contains(&sound.answered(200, 3)[2].body, "Task 3 is ready");
}

#[test]
fn a_phone_gets_a_burst_as_one_message() {
    let phone = Receiver::start(503);
    let fleet = with_claude(&format!("[{{ntfy: '{}/topic'}}]", phone.url)).start();
    do_task(&fleet, "한 줄");
    let alone = phone.answered(503, 1).remove(0);
    assert_eq!(alone.body, "project: 한 줄");
    assert!(alone.path.starts_with("/topic?title=Task%201%20is%20ready"), "{}", alone.path);
    assert_contains(&alone.path, "&click=https%3A%2F%2Fdesk.example%2Ftasks%2F1&priority=default");

    ask(&fleet, "one");
    ask(&fleet, "two");
    phone.status.store(200, SeqCst);
    let burst = phone.answered(200, 1).remove(0);
    assert!(
        burst.path.contains("title=3%20things") && burst.path.ends_with("priority=high"),
        "{}",
        burst.path
    );
    assert_eq!(Vec::from_iter(burst.body.lines().map(|line| &line[..3])), ["Run", "Run", "Tas"]);
}

#[test]
fn a_command_gets_the_json_and_the_test_tries_each_receiver() {
    let notify =
        "[{command: [keep, a b]}, {command: complain}, {webhook: 'http://127.0.0.1:1', secret_env: UNSET}]";
    let setup =
        with_claude(notify).script("keep", "cat >>\"$1\"").script("complain", "echo no phone >&2; exit 3");
    let fleet = setup.start();
    let tried = fleet.iop(&["notify", "--test"]);
    assert_eq!(tried.code, Some(1));
    for part in
        ["keep (#1): ok", "it exited with code 3: no phone", "UNSET is not set in the edge's environment"]
    {
        assert_contains(&tried.stdout, part);
    }
    do_task(&fleet, "$(touch ran)");
    let kept = || std::fs::read_to_string(fleet.path("a b")).unwrap();
    wait_until("the second notice", || kept().matches('\n').count() == 2);
    let notices = Vec::from_iter(kept().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(
        (&notices[0]["type"], &notices[1]["message"]),
        (&json!("test"), &json!("project: $(touch ran)"))
    );
    assert!(!fleet.path("ran").exists());
}
