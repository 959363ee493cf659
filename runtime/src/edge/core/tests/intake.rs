//! What the edge refuses at the door: requests past a limit, and nodes that it does not know.

use super::*;
use crate::edge::RefusalKind::{self, Conflict, Invalid, NotFound, TooLarge};
use crate::limits::{METADATA_BYTES_MAX, NAME_BYTES_MAX, PROMPT_BYTES_MAX, TIMEOUT_SEC_MAX};

#[test]
fn a_request_at_a_limit_is_taken_and_one_past_it_is_refused() {
    let text = |bytes: usize| "x".repeat(bytes);
    type OfSize<'a> = &'a dyn Fn(usize) -> Request;
    let cases: [(OfSize, usize, RefusalKind); 4] = [
        (&|bytes| Request::new(TARGET, text(bytes)), PROMPT_BYTES_MAX, TooLarge),
        (&|bytes| Request { conversation: Some(text(bytes)), ..hi() }, NAME_BYTES_MAX, Invalid),
        (&|time| Request { timeout_sec: Some(time as u32), ..hi() }, TIMEOUT_SEC_MAX as usize, Invalid),
        (
            &|bytes| Request { metadata: Some(serde_json::json!(text(bytes - 2)).into()), ..hi() },
            METADATA_BYTES_MAX,
            TooLarge,
        ),
    ];
    let mut bench = Bench::new(&["a"]);
    for (request, limit, kind) in cases {
        assert!(bench.submit(request(limit), None).is_ok(), "{limit}");
        assert_eq!(bench.submit(request(limit + 1), None).unwrap_err().kind, kind);
    }
    assert_eq!(bench.submit(Request::new(TARGET, " "), None).unwrap_err().field, Some("prompt"));
    assert_eq!(bench.submit(hi(), Some(String::new())).unwrap_err().kind, Invalid);
}

#[test]
fn an_added_node_needs_a_plain_alias_that_is_free() {
    let mut bench = Bench::new(&["a"]);
    let mut add = |alias: &str| bench.core.add_node(bench.now, alias, &Secret(format!("token of {alias}")));
    assert!(add(&"b".repeat(64)).is_ok() && add("b-1_.").is_ok());
    for alias in ["", "-b", "b c", &"b".repeat(65)] {
        assert_eq!(add(alias).unwrap_err().kind, Invalid, "{alias}");
    }
    assert_eq!(add("a").unwrap_err().kind, Conflict);
}

#[test]
fn removing_a_node_leaves_what_is_known_of_the_others() {
    let mut bench = Bench::new(&["a"]);
    let a = bench.connect("a", vec![]);
    bench.frame(a, FromNode::Usage { target: TARGET.into(), reading: Err("no login".into()) });
    bench.core.add_node(bench.now, "b", &Secret("b".into())).unwrap();
    bench.core.remove_node(bench.now, "b").unwrap();

    let account = AccountId { node: "a".into(), target: TARGET.into() };
    assert_eq!(bench.core.usage(bench.now, &account).unwrap().error.unwrap(), "no login");
    assert_eq!(bench.hello("b", "store"), None);
    assert_eq!(bench.core.remove_node(bench.now, "b").unwrap_err().kind, NotFound);
    assert_eq!(bench.core.remove_node(bench.now, "a").unwrap_err().kind, Conflict);
}
