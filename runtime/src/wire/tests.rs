use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message as _;
use serde_json::json;

use super::*;
use crate::config::{Adapters, CliProfile, ProviderApi, ProviderProfile};
use crate::domain::usage::{Source, Window};
use crate::domain::{
    Abilities, Approvals, Attachment, Denial, ErrorKind, Failure, Finish, Function, Message, Part, Role,
    RunId, Sampling, TokenUsage, ToolChoice,
};

fn attempt() -> AttemptId {
    AttemptId { run: RunId("r".into()), number: 2 }
}

fn some(text: &str) -> Option<String> {
    Some(text.to_owned())
}

fn from_edge() -> Vec<FromEdge> {
    let cli = CliProfile {
        args: vec!["-x".into()],
        env: [("A".into(), some("")), ("B".into(), None)].into(),
        output_format: some("claude-json"),
        model: some("opus"),
        serves: some("cli/any"),
        persistent: true,
        approvals: Approvals::Ask,
        toolless: true,
        ..CliProfile::agent("claude")
    };
    let provider = ProviderProfile {
        name: "p".into(),
        api: ProviderApi::Anthropic,
        base_url: "http://localhost".into(),
        model: "m".into(),
        api_key_env: some("KEY"),
        serves: some("provider/any"),
    };
    let adapters = Some(Adapters { mock: true, cli: vec![cli], provider: vec![provider] });
    let parts = vec![
        Part::Text { text: "안녕".into() },
        Part::Image { url: "data:".into() },
        Part::Call { id: "c".into(), name: "f".into(), input: json!({"a": 1}).into(), provider_state: None },
        Part::Result { id: "c".into(), output: "o".into(), failed: true, images: Vec::new() },
    ];
    let request = Request {
        agentic: false,
        system: some("s"),
        conversation: some("c"),
        cwd: some("d"),
        timeout_sec: Some(7),
        history: vec![Message { role: Role::Assistant, parts }],
        functions: vec![Function { name: "f".into(), description: "d".into(), parameters: json!({}).into() }],
        tool_choice: ToolChoice::Function("f".into()),
        response_schema: Some(json!({"type": "object"}).into()),
        response_strict: true,
        sampling: Sampling {
            max_tokens: Some(5),
            temperature: Some(0.5),
            top_p: Some(1.0),
            stop: vec!["x".into()],
            effort: None,
        },
        ..Request::new("cli/claude", "hello")
    };
    vec![
        FromEdge::Welcome {
            alias: "a".into(),
            setup: NodeSetup { adapters, ..released_setup() },
            epoch: None,
        },
        FromEdge::Refused { message: "no".into(), try_later: true },
        FromEdge::Dispatch(Dispatch {
            attempt: attempt(),
            request: request.into(),
            resume: some("s"),
            cancelled: true,
        }),
        FromEdge::Resume { attempt: attempt(), cursor: 3 },
        FromEdge::Acknowledge { attempt: attempt(), cursor: 4 },
        FromEdge::Release(attempt()),
        FromEdge::Cancel(attempt()),
        FromEdge::Decision { attempt: attempt(), approval: "1".into(), allow: true },
        FromEdge::Probe { target: "cli/claude".into() },
    ]
}

fn from_node() -> Vec<FromNode> {
    let resets_at = time(Some(1_800_000_000_000));
    let bodies = vec![
        Body::Start,
        Body::delta("d"),
        Body::Reset,
        Body::Thinking { text: "t".into() },
        Body::ToolCall {
            id: "1".into(),
            name: "f".into(),
            input: json!([1]),
            caller: true,
            provider_state: None,
        },
        Body::ToolResult { id: "1".into(), output: "o".into(), failed: true },
        Body::Approval { id: "2".into(), tool: "Bash".into(), input: json!({}) },
        Body::ApprovalResult { id: "2".into(), allowed: true },
        Body::notice("n"),
        Body::Complete {
            text: String::new(),
            finish: Finish::Length,
            usage: TokenUsage::counted(1, 2),
            stop_sequence: None,
        },
        Body::Error(Failure { resets_at, ..Failure::new(ErrorKind::RateLimited, "slow") }),
    ];
    let abilities = Abilities { chat: true, functions: true, shared_process: true, ..Abilities::default() };
    let target = Target {
        name: "cli/a".into(),
        serves: some("cli/b"),
        model: some("m"),
        cli_version: some("1"),
        abilities,
        ..Target::default()
    };
    let window = Window {
        label: "l".into(),
        remaining_percent: 9.5,
        resets: some("soon"),
        resets_at,
        minutes: Some(300),
        model: some("m"),
    };
    let reading = Reading { source: Source::Screen, windows: vec![window], raw: some("raw") };
    vec![
        FromNode::Hello(Hello {
            protocol: 1,
            token: Secret("t".into()),
            store_id: "s".into(),
            version: "v".into(),
            epoch: None,
        }),
        FromNode::Ready {
            targets: vec![target],
            attempts: vec![attempt()],
            capabilities: [].into(),
            workspace: None,
        },
        FromNode::StartFailed("why".into()),
        FromNode::Leaving,
        FromNode::Events(Events { attempt: attempt(), first_seq: 5, bodies, session: some("s") }),
        FromNode::Usage { target: "cli/a".into(), reading: Ok(reading) },
        FromNode::Usage { target: "cli/a".into(), reading: Err("late".into()) },
    ]
}

fn payload<F: Frame>(frame: Option<F>) -> Vec<u8> {
    let mut buffer = BytesMut::new();
    F::encode(frame, &mut buffer);
    assert_eq!(buffer[..4], u32::try_from(buffer.len() - 4).unwrap().to_be_bytes());
    buffer[4..].to_vec()
}

/// Checks that each frame comes back whole, and gives the bytes, which released peers rely on.
fn round_trip<F: Frame + Clone + PartialEq + std::fmt::Debug>(frames: Vec<F>) -> String {
    let lines = frames.into_iter().map(Some).chain([None]).map(|frame| {
        let bytes = payload(frame.clone());
        assert_eq!(F::decode(&bytes).unwrap(), frame);
        hex::encode(bytes) + "\n"
    });
    lines.collect()
}

#[test]
fn every_frame_keeps_its_bytes() {
    insta::assert_snapshot!(round_trip(from_edge()) + "\n" + &round_trip(from_node()));
}

#[test]
fn the_frames_of_tasks_keep_their_bytes() {
    use crate::domain::samples::{artifact, checkpoint, commit, work};
    use crate::domain::{CheckResult, TaskPhase};

    let request = Request { work: Some(Box::new(work(1))), ..Request::new("cli/claude", "go on") }.into();
    let dispatch =
        FromEdge::Dispatch(Dispatch { attempt: attempt(), request, resume: None, cancelled: false });
    let results = [
        CallResult::Done(vec![]),
        CallResult::Done(vec![7]),
        CallResult::Missing,
        CallResult::Refused("no".into()),
        CallResult::TryLater,
    ];
    let from_edge =
        [dispatch].into_iter().chain(results.map(|result| FromEdge::CallResult { id: 3, result }));

    let check = CheckResult { command: "make".into(), commit: commit(1), passed: true, output: "ok".into() };
    let bodies = vec![Body::Phase { phase: TaskPhase::Setup }, Body::Check(check)];
    let events = FromNode::Events(Events { attempt: attempt(), first_seq: 1, bodies, session: None });
    let calls = [
        Call::GetPiece { digest: artifact(b"a").digest, number: 1 },
        Call::PutPiece { digest: artifact(b"a").digest, number: 2, data: vec![7] },
        Call::Seal(artifact(b"a")),
        Call::Deliver(Box::new(Delivery { task: TaskId(1), attempt: attempt(), checkpoint: checkpoint(1) })),
    ];
    let from_node = [events].into_iter().chain(calls.map(|call| FromNode::Call { id: 3, call }));
    insta::assert_snapshot!(round_trip(from_edge.collect()) + "\n" + &round_trip(from_node.collect()));
}

#[test]
fn options_reserves_and_spent_tokens_keep_their_bytes() {
    let request = Request {
        model: some("opus"),
        effort: some("high"),
        attachments: vec![Attachment::Text { name: "a.txt".into(), text: "t".into() }],
        ..Request::new("cli/claude", "look")
    };
    let dispatch = Dispatch { attempt: attempt(), request: request.into(), resume: None, cancelled: false };
    let cli = CliProfile { reserve_percent: Some(20), ..CliProfile::agent("claude") };
    let adapters = Some(Adapters { mock: false, cli: vec![cli], provider: vec![] });
    let welcome = FromEdge::Welcome {
        alias: "a".into(),
        setup: NodeSetup { adapters, ..released_setup() },
        epoch: None,
    };

    let target = Target { name: "cli/a".into(), reserve_percent: Some(20), ..Target::default() };
    let ready = FromNode::Ready {
        targets: vec![target],
        attempts: vec![],
        capabilities: [].into(),
        workspace: some("/work"),
    };
    let failure =
        Failure { usage: Some(TokenUsage::counted(1, 2)), ..Failure::new(ErrorKind::Quota, "spent") };
    let events =
        Events { attempt: attempt(), first_seq: 1, bodies: vec![Body::Error(failure)], session: None };
    let from_edge = round_trip(vec![FromEdge::Dispatch(dispatch), welcome]);
    insta::assert_snapshot!(from_edge + "\n" + &round_trip(vec![ready, FromNode::Events(events)]));
}

#[test]
fn transport_messages_keep_their_bytes_and_are_no_frames() {
    let piece = Transport::Piece(Piece { frame: 3, bytes: vec![9], last: true });
    for (message, pinned) in [(piece, "00000009720708031201091801"), (Transport::Received(0), "000000027800")]
    {
        let mut buffer = BytesMut::new();
        message.clone().encode(&mut buffer);
        assert_eq!(hex::encode(&buffer), pinned);
        let bytes = &buffer[LENGTH_BYTES..];
        assert_eq!(Transport::decode(bytes).unwrap(), Some(message));
        assert_eq!((FromEdge::decode(bytes).unwrap(), FromNode::decode(bytes).unwrap()), (None, None));
    }
}

#[test]
fn a_tools_input_that_is_too_deep_to_store_arrives_as_text() {
    let text = "[".repeat(127) + &"]".repeat(127);
    let call = |input| Body::Approval { id: "1".into(), tool: "f".into(), input };
    assert_eq!(Body::from(pb::Event::from(call(json(&text).unwrap()))), call(text.into()));
}

#[test]
fn permissions_and_denials_cross_the_link() {
    let request =
        Request { allow: vec!["make".into()], approvals: Some(Approvals::Edits), ..Request::new("t", "p") };
    assert_eq!(Request::try_from(pb::Request::from(request.clone())).unwrap(), request);
    let notice = Body::Notice { message: "m".into(), denial: Some(Denial::new("Bash", Some("make"))) };
    assert_eq!(Body::from(pb::Event::from(notice.clone())), notice);
}

#[test]
fn a_request_without_the_flag_is_agentic() {
    assert!(Request::try_from(pb::Request::default()).unwrap().agentic);
    assert!(serde_json::from_str::<Request>("{}").unwrap().agentic);
}

#[test]
fn what_a_newer_peer_adds_is_skipped_but_keeps_its_number() {
    let field_99 = [0x9a, 0x06, 0x00];
    assert_eq!(FromEdge::decode(&field_99).unwrap(), None);
    assert_eq!(Body::from(pb::Event::decode(&field_99[..]).unwrap()).name(), "notice");
    assert_eq!("brand_new".parse(), Ok(ErrorKind::Agent));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_frame_is_refused_or_read_consistently(at: prop::sample::Index, byte: u8) {
        fn check<F: Frame + Clone + PartialEq + std::fmt::Debug>(frame: F, at: prop::sample::Index, byte: u8) {
            let mut bytes = payload(Some(frame));
            *at.get_mut(&mut bytes) = byte;
            if let Ok(read) = F::decode(&bytes) {
                assert_eq!(F::decode(&payload(read.clone())).unwrap().is_some(), read.is_some());
            }
        }
        from_edge().into_iter().for_each(|frame| check(frame, at, byte));
        from_node().into_iter().for_each(|frame| check(frame, at, byte));
    }
}

/// The first release had one time for all approvals.
fn released_setup() -> NodeSetup {
    NodeSetup { task_approval_timeout: NodeSetup::default().approval_timeout, ..NodeSetup::default() }
}

#[test]
fn an_epoch_crosses_the_link_both_ways() {
    fn crossed<F: Frame>(frame: F) -> Option<F> {
        let mut bytes = BytesMut::new();
        F::encode(Some(frame), &mut bytes);
        F::decode(&bytes[LENGTH_BYTES..]).unwrap()
    }
    let (token, store_id, version, epoch) = (Secret("t".into()), "s".into(), "v".into(), Some(7));
    let hello = FromNode::Hello(Hello { protocol: 1, token, store_id, version, epoch });
    let welcome = FromEdge::Welcome { alias: "a".into(), setup: NodeSetup::default(), epoch };
    assert_eq!((crossed(hello.clone()), crossed(welcome.clone())), (Some(hello), Some(welcome)));
}
