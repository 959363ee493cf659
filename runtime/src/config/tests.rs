use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const CLEAN: &str = "\
data_dir: data
nodes:
  - alias: a
    token: secret
    adapters:
      cli:
        profiles:
          claude:
            command: claude
            persistent: true
";

fn file(text: &str) -> File {
    File::new(Path::new("/etc/iop/x.yaml"), text)
}

fn edge(text: &str) -> EdgeConfig {
    file(text).edge().unwrap().config
}

fn with_adapters(adapters: &str) -> String {
    format!("nodes: [{{alias: a, token: t, adapters: {adapters}}}]")
}

fn with_profile(keys: &str) -> String {
    with_adapters(&format!("{{cli: {{profiles: {{p: {{{keys}}}}}}}}}"))
}

fn adapters(text: &str) -> Adapters {
    edge(text).nodes.remove(0).setup.adapters.unwrap()
}

fn profile(keys: &str) -> CliProfile {
    adapters(&with_profile(keys)).cli.remove(0)
}

#[test]
fn only_an_alias_and_a_token_are_required() {
    let config = edge("nodes:\n- alias: a\n  token: changeme\n");
    assert_eq!([config.listen, config.api.listen], ["127.0.0.1:7700", "127.0.0.1:7701"]);
    assert_eq!(config.data_dir, data_home().unwrap().join("edge"));
    assert_eq!((config.lost_after, config.keep_runs), (Duration::from_secs(3600), None));
    assert_eq!(config.console, ConsoleConfig { target: None, timeout_sec: 120 });
    assert_eq!(config.nodes[0].setup, NodeSetup::default());
}

#[test]
fn a_tasks_approval_waits_an_hour_unless_a_time_is_set_for_all() {
    let wait = |runtime| {
        edge(&format!("nodes: [{{alias: a, token: t, runtime: {runtime}}}]")).nodes[0]
            .setup
            .task_approval_timeout
    };
    assert_eq!(["{}", "{approval_timeout_sec: 9}"].map(wait), [3600, 9].map(Duration::from_secs));
}

#[test]
fn every_key_reaches_its_field() {
    let config = edge(
        "listen: 0.0.0.0:0
advertise: [edge.example:7700, standby.example:7700]
store_env: IOP_STORE
data_dir: data/edge
lost_after_sec: 60
keep_runs_days: 30
api: {listen: 0, token: api-secret, origins: http://localhost:5173/, public_url: 'https://Desk.example:443/'}
notify: [{ntfy: 'https://ntfy.example/a'}, {webhook: 'http://b.example', secret_env: KEY}, {command: say 'a b'}]
console: {adapter: cli, model: work, timeout_sec: 600}
nodes:
  - alias: desk
    token: node-secret
    max_runs: 2
    runtime: {workspace_root: /src, idle_timeout_sec: 5, max_idle: 1, approval_timeout_sec: 7,
              task_approval_timeout_sec: 8, any_folder: true}
    adapters:
      mock: {enabled: true}
      cli:
        profiles:
          work: {agent: codex, command: /opt/x, args: [-v], env: [A=b=c], model: m, serves: pool, persistent: true,
                 terminal: true, response_idle_timeout_ms: 11, startup_idle_timeout_ms: 12, approvals: ask,
                 builtin_tools: false, toolless: true, extra_usage: true, reserve_percent: 20}
      provider:
        profiles:
          gpt: {api: openai, base_url: 'http://127.0.0.1:4000/v1/', model: gpt-5, api_key_env: KEY, serves: pool}
",
    );
    assert_eq!(config.api.token, Some(Secret("api-secret".into())));
    insta::assert_debug_snapshot!(config);
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let variants = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}---\r\n{CLEAN}...\n"),
        format!("---\n{CLEAN}---\n"),
        CLEAN.replace("true", "yes"),
        CLEAN.replace("true", "'On'"),
        format!("{CLEAN}            args:\n            env:\n            model: ''\n"),
        format!("{CLEAN}            args: []\n            env: {{}}\n"),
        CLEAN.replace("cli:", "mock: no\n      provider:\n      cli:\n        enabled: Yes"),
        "x-base: &base {command: other, persistent: true}\n".to_owned()
            + &CLEAN.replace("persistent: true", "<<: [*base, {persistent: false}]"),
    ];
    for variant in variants {
        assert_eq!(edge(&variant), edge(CLEAN), "{variant}");
    }
}

#[test]
fn a_scalar_reaches_the_cli_as_it_was_typed() {
    let typed =
        profile("command: x, args: [1.10, 007, 0x1F, 1e3, True, no, '', ' a '], env: {N: 1.50, GONE: null}");
    assert_eq!(typed.args, ["1.10", "007", "0x1F", "1e3", "True", "no", "", " a "]);
    assert_eq!(typed.env, [("N".into(), Some("1.50".into())), ("GONE".into(), None)].into());
    assert_eq!(profile("command: x, args: 5").args, ["5"]);
    assert_eq!(profile("command: x, env: [A=1, B: 2]").env, profile("command: x, env: {A: 1, B: 2}").env);
    let digits = "12345678901234567890123456789012";
    assert_eq!(edge(&CLEAN.replace("secret", digits)).nodes[0].token.0, digits);
}

#[test]
fn the_agent_and_the_command_follow_from_each_other() {
    let read = |keys| (profile(keys).command, profile(keys).agent);
    assert_eq!(read("agent: gemini"), ("gemini".into(), Some("gemini".into())));
    assert_eq!(read("command: /My Tools/codex"), ("/My Tools/codex".into(), Some("codex".into())));
    assert_eq!(read("command: acp"), ("acp".into(), None));
    assert_eq!(read("command: claude, agent: acp"), ("claude".into(), Some("acp".into())));
}

#[test]
fn an_adapter_is_enabled_by_being_written() {
    assert!(adapters(&with_adapters("{mock: }")).mock);
    let disabled = with_adapters("{cli: {enabled: false, profiles: {half: {}}}}");
    assert_eq!(adapters(&disabled), Adapters::default());
}

#[test]
fn the_console_has_a_target_in_either_form_and_never_no_time() {
    let read = |keys| edge(&format!("console: {{{keys}}}")).console;
    assert_eq!(read("adapter: cli, model: claude"), read("target: cli/claude"));
    assert_eq!([read("timeout_sec: 0").timeout_sec, read("timeout_sec: -5").timeout_sec], [30, 30]);
}

#[test]
fn an_unknown_output_format_is_a_warning() {
    let checked = file(&with_profile("command: x, output_format: yaml")).edge().unwrap();
    assert!(
        checked.warnings[0].0.contains("output_format: \"yaml\" is not known, so the output is read as raw")
    );
}

#[test]
fn a_terminal_that_would_be_ignored_is_a_warning() {
    let checked = file(&with_profile("command: x, terminal: true")).edge().unwrap();
    assert!(checked.warnings[0].0.ends_with("terminal: has no effect alone; add `persistent: true`"));
}

#[test]
fn a_profile_that_cannot_work_as_it_reads_is_named() {
    let refusal = |profile| file(&with_profile(profile)).edge().err().unwrap().0;
    assert!(refusal("agent: claude, env: {CLAUDE_CONFIG_DIR: ~/.work}").contains("`~` is not expanded"));
    assert!(refusal("agent: claude, env: [CLAUDE_CONFIG_DIR=~/.work]").contains("`~` is not expanded"));
    assert!(refusal("agent: gemini, persistent: true, terminal: true").contains("cannot drive the TUI"));
    let checked = file(&with_profile("command: x, approvals: ask")).edge().unwrap();
    assert!(checked.warnings[0].0.contains("approvals: has no effect"));
}

#[test]
fn a_join_string_and_the_keys_give_the_same_node() {
    let access = EdgeAccess {
        addresses: vec!["[fd00::1]:7700".into(), "b:1".into()],
        token: Secret("a@b/c".into()),
        pin: Some([0xab; 32]),
    };
    let expected = NodeConfig { edge: access.clone(), data_dir: "/etc/iop/d".into() };
    let keys =
        format!("edge: ['[fd00::1]:7700', b:1]\ntoken: a@b/c\nedge_certificate: {}", ["AB"; 32].join(":"));
    for text in [format!("join: {}", access.join_string()), keys] {
        assert_eq!(file(&(text + "\ndata_dir: d")).node().unwrap().config, expected);
    }
}

#[test]
fn an_error_names_the_file_the_line_the_key_and_the_fix() {
    let two_nodes = |second: &str| format!("nodes:\n- {{alias: a, token: hunter2}}\n- {second}");
    let cases = [
        CLEAN.replace("persistent", "persistant"),
        CLEAN.replace("persistent: true", "command: again"),
        CLEAN.replace("true", "maybe"),
        CLEAN.replace("  - alias", "\t- alias"),
        CLEAN.replace("command: claude", "command: claude --verbose"),
        CLEAN.replace("    token: secret\n", ""),
        format!("{CLEAN}---\n{CLEAN}"),
        format!("```yaml\n{CLEAN}```"),
        CLEAN.replacen(": ", ":\u{a0}", 1),
        "# nothing yet\n".into(),
        "colour: red".into(),
        "listen:127.0.0.1:7700".into(),
        "listen: 127.0.0.1:77000".into(),
        "listen: 7701".into(),
        "lost_after_sec: 1h".into(),
        "lost_after_sec: 18446744073709551616".into(),
        "console: {timeout: 5}".into(),
        "console: {target: a, model: b}".into(),
        "nodes: {desk: {token: t}}".into(),
        "listen: 0.0.0.0:7700\nnodes: [{alias: a, token: changeme}]".into(),
        "api: {listen: '[::]:7701', token: changeme}".into(),
        "api: {public_url: 'https://desk.example/iop'}".into(),
        "notify: https://ntfy.example/hunter2".into(),
        "notify: [{ntfy: 'https://ntfy.example/'}]".into(),
        "notify: [{ntfy: ntfy.example/hunter2}]".into(),
        "notify: [{webhook: 'http://h', secret_env: whsec_hunter2}]".into(),
        "notify: [{webhook: 'http://h'}, {secret_env: KEY}]".into(),
        "notify: [{command: a}, {command: [a]}]".into(),
        two_nodes("{alias: a, token: u}"),
        two_nodes("{alias: b, token: hunter2}"),
        two_nodes("{alias: my desk, token: u}"),
        two_nodes("{alias: b, token: hunter2 x}"),
        two_nodes("{alias: b, token: u, max_runs: 0}"),
        two_nodes("{alias: b, token: u, runtime: {workspace_root: ~/src}}"),
        with_profile(""),
        with_profile("agent: cluade"),
        with_profile("agent: acp"),
        with_profile("command: x, args: --model opus"),
        with_profile("command: x, args: [a: b]"),
        with_profile("command: x, env: [hunter2]"),
        with_profile("command: x, env: [A=1, A=2]"),
        with_profile("command: x, persistent: true, output_format: claude-json"),
        with_adapters("{provider: {profiles: {p: {api: openai, base_url: localhost}}}}"),
        with_adapters(
            "{provider: {profiles: {p: {api: openai, base_url: 'http://h', api_key_env: sk-hunter2}}}}",
        ),
        with_adapters("{provider: {profiles: {p: {api: openai, base_url: 'http://me:hunter2@h'}}}}"),
        with_adapters("{provider: {profiles: {p: {api: openai, base_url: 'http://h:77000'}}}}"),
        "edge: 10.0.0.1:7700\ntoken: hunter2".into(),
        "edge: 10.0.0.1:7700\ntoken: changeme".into(),
        "join: iop://hunter2@10.0.0.1:7700/abcd".into(),
        "join: iop://hunter2@127.0.0.1:7700/\ntoken: t".into(),
    ];
    let errors = cases.map(|text| file(&text).either().unwrap_err().0.replace("/etc/iop/", "")).join("\n");
    assert!(!errors.contains("hunter2"), "a secret is quoted:\n{errors}");
    insta::assert_snapshot!(errors);
}

#[test]
fn a_file_given_to_the_wrong_program_is_named_as_such() {
    assert!(file("edge: 7700\ntoken: t").edge().unwrap_err().0.contains("give it to `iop-node`"));
    assert!(file(CLEAN).node().unwrap_err().0.contains("give it to `iop-edge`"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_slip_of_the_hand_panics(at in 0..CLEAN.len(), slip in "([-:&*!<\\[\\]{}'\"#|?,% \t\né]|<<: |\\*a|&a |---){1,6}") {
        if let Err(error) = file(&format!("{}{slip}{}", &CLEAN[..at], &CLEAN[at..])).either() {
            prop_assert!(error.0.starts_with("/etc/iop/x.yaml"));
        }
    }
}

#[test]
fn a_store_that_is_named_wrongly_never_falls_back_to_sqlite() {
    for (text, why) in [
        ("store:", "store: is empty"),
        ("store: edge.db", "is no URL of a PostgreSQL database"),
        ("store_env: postgres://me:hunter2@db", "must be the name of a variable"),
        ("store: postgres://db\nstore_env: A", "keep one of the two"),
        ("store: postgres://db", "api: has no `token`"),
    ] {
        let error = file(text).edge().unwrap_err().to_string();
        assert!(error.contains(why) && !error.contains("hunter2"), "{error}");
    }
    let unset = edge("store_env: IOP_STORE\napi: {token: a}").store_place(&Default::default());
    assert_eq!(unset.err().unwrap(), "IOP_STORE is not set, and `store_env` names it");
}
