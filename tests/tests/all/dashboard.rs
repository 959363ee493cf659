//! The way into the dashboard. `just browser` drives its pages.

use iop_tests::{Api, Fleet, Reply, Sandbox, assert_contains, json, wait_for};

fn code_in(link: &str) -> &str {
    link.trim().rsplit_once("/#code=").unwrap().1
}

fn exchange(api: &Api, code: &str, host: &str) -> Reply {
    Api { token: None, ..api.clone() }.call("POST", "/sign-in", &[("x-iop-code", code), ("host", host)], "")
}

#[test]
fn a_code_gives_one_device_a_token_of_its_own_and_sets_no_cookie() {
    let fleet = Fleet::setup().start();
    let link = fleet.iop(&["open", "--print"]).success();
    assert!(link.starts_with(&format!("{}/#code=", fleet.api.url)), "{link}");
    let code = code_in(&link);
    Api { token: Some(code.into()), ..fleet.api.clone() }.get("/v1/runs").expect(401);
    for wrong in ["", &code[1..]] {
        exchange(&fleet.api, wrong, "localhost").expect(403);
    }
    let reply = exchange(&fleet.api, code, "localhost");
    assert_eq!(reply.header("set-cookie"), None);
    let device = reply.expect(201);
    assert_contains(exchange(&fleet.api, code, "localhost").expect(403).to_string(), "has been used");

    let browser = Api { token: device["token"].as_str().map(Into::into), ..fleet.api.clone() };
    assert_contains(browser.get("/pages/").text, "Nothing needs you");
    let left_behind = browser.post("/v1/codes", json!({})).expect(201);
    browser.call("DELETE", &format!("/v1/tokens/{}", device["name"].as_str().unwrap()), &[], "").expect(200);
    browser.get("/pages/").expect(401);
    exchange(&fleet.api, left_behind["code"].as_str().unwrap(), "localhost").expect(403);
}

#[test]
fn it_answers_only_to_its_own_names_and_in_no_frame() {
    let fleet = Fleet::setup()
        .edge("api: {public_url: 'https://desk.example', origins: 'http://app.example'}")
        .start();
    let link = fleet.iop(&["open", "--print"]).success();
    assert!(link.starts_with("https://desk.example/#code="), "{link}");
    for path in ["/", "/fleet", "/assets/main.js", "/pages/"] {
        let status = |host| fleet.api.call("GET", path, &[("host", host)], "").status;
        assert_eq!(
            ["localhost:1", "127.0.0.1", "[::1]:7701", "Desk.example"].map(status),
            [200; 4],
            "{path}"
        );
        assert_eq!(
            ["other.example", "localhost.example", "desk.example.net"].map(status),
            [403; 3],
            "{path}"
        );
        let policy = fleet.api.get(path).header("content-security-policy").unwrap().to_owned();
        assert!(policy.starts_with("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
    }
    let preflight = [("origin", "http://app.example"), ("access-control-request-method", "POST")];
    assert_eq!(
        fleet.api.call("OPTIONS", "/sign-in", &preflight, "").header("access-control-allow-origin"),
        None
    );
    assert_contains(
        exchange(&fleet.api, code_in(&link), "other.example").expect(403).to_string(),
        "api.public_url",
    );
    exchange(&fleet.api, code_in(&link), "desk.example").expect(201);
}

#[test]
fn open_hands_its_link_to_the_browser_or_prints_it_where_there_is_none() {
    let fleet = Fleet::setup().script("browser", "echo \"$1\" >opened").env("BROWSER", "browser").start();
    assert!(!fleet.iop(&["open"]).success().contains("#code="));
    let link = wait_for("the browser", || std::fs::read_to_string(fleet.path("opened")).ok());
    exchange(&fleet.api, code_in(&link), "localhost").expect(201);
    Sandbox::script(&fleet, "browser", "exit 3");
    assert_contains(fleet.iop(&["open"]).success(), "/#code=");

    let drawn = fleet.iop(&["open", "--qr"]);
    assert_contains(&drawn.stderr, "a phone cannot reach that address");
    assert_contains(drawn.success(), "█▀▀▀▀▀█");
}

#[test]
fn no_address_that_a_person_can_type_breaks_a_page() {
    let fleet = Fleet::setup().start();
    let project = fleet.write("project/kept.txt", "kept\n").parent().unwrap().to_owned();
    fleet.program("/bin/sh", &["-c", "git init -q"]).cwd(&project).run("").success();
    fleet.program("iop", &["task", "-t", "mock-echo", "<b>"]).cwd(&project).run("").success();
    for number in ["0", "1", "18446744073709551615"] {
        for query in ["page=", "view=activity&run=", "view=activity&before="] {
            let page = fleet.api.call(
                "GET",
                &format!("/pages/tasks/1?{query}{number}"),
                &[("x-time-zone", "../x")],
                "",
            );
            assert!(
                page.status == 200 && page.text.contains("&lt;b&gt;") && !page.text.contains("<b>"),
                "{page:?}"
            );
        }
    }
    assert_eq!(fleet.api.get("/pages/history?days=65535&words=%22%3C").status, 200);
    assert_eq!(
        ["tasks/2", "tasks/1/group", "runs/x"].map(|it| fleet.api.get(&format!("/pages/{it}")).status),
        [404; 3]
    );
}
