//! The same calls get the same replies from every kind of target. `contract` runs them on the real CLIs.

use iop_tests::vendor::{Answer, RESPONSES, WAYS, Way};
use iop_tests::{Api, Fleet, Value, assert_contains, json};

pub struct Subject<'a> {
    pub api: &'a Api,
    pub target: &'a str,
    /// What the model was last sent, as text, with its messages in their order.
    pub heard: &'a dyn Fn() -> String,
    /// Earlier messages reach the model as turns of their own.
    pub real_turns: bool,
    pub functions: bool,
}

impl Subject<'_> {
    pub fn check(&self, ways: &[Way]) {
        for &way in ways {
            println!("{} by {way:?}", self.target);
            self.answers(way);
            self.keeps_the_order(way);
            self.calls_a_function(way);
            self.fits_a_schema(way);
            self.makes_a_forced_call(way);
            self.reports_a_bad_login(way);
        }
        self.takes_an_irregular_history();
    }

    /// The stored run is the same as the reply.
    #[track_caller]
    fn stored(&self, answer: &Answer) -> Value {
        let run = self.api.run(answer.run.as_ref().unwrap());
        assert_eq!((&run["text"], &run["finish"]), (&json!(answer.text), &json!(answer.finish)), "{run:#}");
        let usage = &run["usage"];
        assert_eq!(json!([usage["input_tokens"], usage["output_tokens"]]), json!(answer.tokens));
        run
    }

    fn answers(&self, way: Way) {
        let body = way.with_system(way.body(self.target, &["안녕, world"]), "Speak like a lighthouse.");
        let answer = way.send(self.api, &body);
        assert_eq!(answer.success(), "reply:안녕, world");
        assert!(answer.tokens.0 > 0 && answer.tokens.1 > 0, "{answer:?}");
        assert_eq!(self.stored(&answer)["agentic"], false);
        assert_contains((self.heard)(), "Speak like a lighthouse.");
    }

    fn keeps_the_order(&self, way: Way) {
        let texts = ["first-q", "first-a", "second-q", "second-a", "third-q"];
        let answer = way.send(self.api, &way.body(self.target, &texts));
        assert_eq!(answer.success() == "reply:third-q", self.real_turns, "{answer:?}");
        self.assert_heard_in_order(texts);
    }

    /// It opens with a greeting, has one role twice in a row, and two calls whose tools are gone.
    fn takes_an_irregular_history(&self) {
        let say = |role: &str, text: &str| json!({"role": role, "content": text});
        let call = |id: &str| json!({"id": id, "type": "function", "function": {"name": "weather", "arguments": "{}"}});
        let result = |id: &str, text: &str| json!({"role": "tool", "tool_call_id": id, "content": text});
        let texts =
            ["a-greeting", "u-first", "u-second", "a-looking", "r-first", "r-second", "a-found", "u-last"];
        let messages = json!([
            say("assistant", texts[0]),
            say("user", texts[1]),
            say("user", texts[2]),
            {"role": "assistant", "content": texts[3], "tool_calls": [call("call_1"), call("call_2")]},
            result("call_1", texts[4]),
            result("call_2", texts[5]),
            say("assistant", texts[6]),
            say("user", texts[7]),
        ]);
        let answer = WAYS[0].send(self.api, &json!({"model": self.target, "messages": messages}));
        assert_contains(answer.success(), "u-last");
        self.assert_heard_in_order(texts);
    }

    #[track_caller]
    fn assert_heard_in_order<const N: usize>(&self, texts: [&str; N]) {
        let heard = (self.heard)();
        let places = texts.map(|text| heard.find(text).unwrap_or_else(|| panic!("no {text} in {heard}")));
        assert!(places.is_sorted(), "{heard}");
    }

    fn calls_a_function(&self, way: Way) {
        let body = way.with_tool(way.body(self.target, &[r#"[[call weather {"city":"Seoul"}]]"#]));
        let answer = way.send(self.api, &body);
        if !self.functions {
            return assert_contains(answer.failure(400, "unsupported"), "`tools`");
        }
        assert_eq!((answer.finish.as_str(), answer.calls.len()), ("tool_calls", 1), "{answer:#?}");
        let call = &answer.calls[0];
        assert_eq!((&call["name"], &call["input"]), (&json!("weather"), &json!({"city": "Seoul"})));
        assert_eq!(self.stored(&answer)["agentic"], true);
        assert_eq!(way.send(self.api, &way.with_result(body, call, "sunny")).success(), "done:sunny");
    }

    /// A provider enforces a schema itself, so only the others are given answers that do not fit.
    fn fits_a_schema(&self, way: Way) {
        let ask =
            |prompt| way.send(self.api, &way.with_schema(way.body(self.target, &[prompt]), &city_schema()));
        let answer = ask(r#"[[say {"city":"Seoul"}]]"#);
        assert_eq!(answer.success(), r#"{"city":"Seoul"}"#);
        self.stored(&answer);
        if self.target.starts_with("provider/") {
            return;
        }
        assert_eq!(ask(r#"[[say {"city":1}]] [[mend {"city":"Busan"}]]"#).success(), r#"{"city":"Busan"}"#);
        assert_contains((self.heard)(), "does not fit the schema");
        let answer = ask("no JSON");
        assert_contains(answer.failure(late_status(way, &answer), "agent"), "asked twice");
        assert!(answer.text.is_empty());
    }

    fn makes_a_forced_call(&self, way: Way) {
        let ask = |prompt| way.send(self.api, &way.with_forced_tool(way.body(self.target, &[prompt])));
        let answer = ask(if self.functions {
            r#"[[call weather {"city":"Seoul"}]]"#
        } else {
            r#"[[say {"city":"Seoul"}]]"#
        });
        assert_eq!(
            (answer.finish.as_str(), answer.calls.len(), answer.text.as_str()),
            ("tool_calls", 1, ""),
            "{answer:#?}"
        );
        assert_eq!(
            (&answer.calls[0]["name"], &answer.calls[0]["input"]),
            (&json!("weather"), &json!({"city": "Seoul"}))
        );
        if !self.target.starts_with("provider/") {
            let answer = ask("no call");
            assert_contains(answer.failure(late_status(way, &answer), "agent"), "asked twice");
        }
    }

    fn reports_a_bad_login(&self, way: Way) {
        let answer = way.ask(self.api, self.target, "[[http 401]]");
        answer.failure(late_status(way, &answer), "auth");
        assert!(answer.text.is_empty() && !answer.should_retry, "{answer:?}");
    }
}

pub fn city_schema() -> Value {
    json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"], "additionalProperties": false})
}

/// A stream that has waited long for its first text has sent its status already.
fn late_status(way: Way, answer: &Answer) -> u16 {
    if way.stream && answer.status == 200 { 200 } else { 502 }
}

fn check_fake(fleet: &Fleet, target: &str, like_an_api: bool) {
    let heard = || {
        let request = fleet.fake_log().into_iter().rfind(|entry| entry["type"] == "request").unwrap();
        json!([request["system"], request["history"], request["prompt"]]).to_string()
    };
    Subject { api: &fleet.api, target, heard: &heard, real_turns: like_an_api, functions: like_an_api }
        .check(&[&WAYS[..], &RESPONSES].concat());
}

fn check_agent(agent: &str, like_an_api: bool) {
    let fleet = Fleet::with_profiles(&format!("{agent}: {{agent: {agent}}}")).fakes(&[agent]).start();
    check_fake(&fleet, &format!("cli/{agent}"), like_an_api);
}

#[test]
fn providers() {
    let (setup, _model) = Fleet::setup().model_api(json!({}));
    let fleet = setup.start();
    check_fake(&fleet, "provider/openai", true);
    check_fake(&fleet, "provider/anthropic", true);
}

#[test]
fn claude() {
    check_agent("claude", true);
}

#[test]
fn claude_with_a_terminal_profile() {
    let profile = "claude: {command: claude, persistent: true, terminal: true}";
    check_fake(&Fleet::with_profiles(profile).fakes(&["claude"]).start(), "cli/claude", true);
}

#[test]
fn codex() {
    check_agent("codex", true);
}

#[test]
fn gemini() {
    check_agent("gemini", false);
}

#[test]
fn opencode() {
    check_agent("opencode", false);
}

#[test]
fn cline() {
    check_agent("cline", false);
}
