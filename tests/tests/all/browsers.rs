//! `api.origins`.

use iop_tests::{Api, Fleet, Reply, assert_contains};

const ALLOWED: &str = "access-control-allow-origin";

fn preflight(fleet: &Fleet, origin: &str) -> Reply {
    let headers = [
        ("Origin", origin),
        ("Access-Control-Request-Method", "POST"),
        ("Access-Control-Request-Headers", "authorization,x-stainless-os"),
    ];
    Api { token: None, ..fleet.api.clone() }.call("OPTIONS", "/v1/responses", &headers, "")
}

#[test]
fn only_a_listed_origin_is_answered_and_it_still_needs_the_token() {
    let fleet = Fleet::setup().edge("api: {origins: ['HTTPS://Chat.example:443/', 'app://editor']}").start();
    let reply = preflight(&fleet, "https://chat.example");
    assert_eq!((reply.status, reply.header(ALLOWED)), (200, Some("https://chat.example")));
    assert_eq!(reply.header("access-control-allow-headers"), Some("authorization,x-stainless-os"));
    assert_eq!(preflight(&fleet, "https://other.example").header(ALLOWED), None);

    for (api, status) in [(fleet.api.clone(), 200), (Api { token: None, ..fleet.api.clone() }, 401)] {
        let reply = api.call("GET", "/v1/models", &[("Origin", "app://editor")], "");
        assert_eq!((reply.status, reply.header(ALLOWED)), (status, Some("app://editor")));
        assert_contains(reply.header("access-control-expose-headers").unwrap(), "x-should-retry");
    }
}

#[test]
fn by_default_no_origin_is_and_a_wildcard_is_no_origin() {
    let reply = preflight(&Fleet::setup().start(), "https://chat.example");
    assert_eq!((reply.status, reply.header(ALLOWED)), (401, None));
    for origin in ["*", "localhost:5173", "https://chat.example/page"] {
        let fleet = Fleet::setup().edge(&format!("api: {{origins: ['{origin}']}}")).build();
        assert_contains(fleet.iop(&["check", "edge.yaml"]).failure(2), "write it like http://localhost:5173");
    }
}
