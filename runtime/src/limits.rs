//! The limits that a user or a peer can meet. `docs/operations.md` says what happens past each.

use std::time::Duration;

pub const MIB: usize = 1 << 20;

/// A run's prompt, system prompt, history, functions and attachments together.
pub const PROMPT_BYTES_MAX: usize = 8 * MIB;
pub const BODY_BYTES_MAX: usize = 16 * MIB;
pub const METADATA_BYTES_MAX: usize = 64 << 10;
/// The commands in a request's `allow`, and their bytes together.
pub const ALLOW_COMMANDS_MAX: usize = 256;
pub const ALLOW_BYTES_MAX: usize = 64 << 10;
/// The different denials that a run or a task lists. The last entry counts the rest.
pub const DENIALS_MAX: usize = 32;
/// What a denial keeps of its command, and of its tool's name.
pub const DENIAL_BYTES_MAX: usize = 512;
/// Metadata, a schema or a function's input. JSON readers stop at 128 levels, and what iop wraps
/// around a value must fit too.
pub const JSON_DEPTH_MAX: usize = 100;
/// An alias, target, conversation or idempotency key.
pub const NAME_BYTES_MAX: usize = 256;
pub const FRAME_BYTES_MAX: usize = 32 * MIB;
/// A frame from a peer that has not shown its token yet.
pub const HELLO_BYTES_MAX: usize = 4 << 10;
/// One event that cannot be split, such as a tool's result.
pub const EVENT_BYTES_MAX: usize = 16 * MIB;
/// All the events of one run.
pub const OUTPUT_BYTES_MAX: usize = 256 * MIB;
/// What a node holds of one run for an edge that is away. Past it the CLI waits.
pub const UNACKNOWLEDGED_BYTES_MAX: usize = 16 * MIB;
pub const QUEUE_RUNS_MAX: usize = 10_000;
/// The prompts of all the runs that have not ended.
pub const QUEUE_BYTES_MAX: usize = 512 * MIB;
/// Connections to one port that have not authenticated. Past it the oldest is closed.
pub const UNAUTHENTICATED_MAX: usize = 512;
/// How long a connection may take to authenticate.
pub const AUTHENTICATION_WAIT: Duration = Duration::from_secs(10);
/// How long a client of the API may take none of its reply, before its connection is closed.
pub const WRITE_STALL_MAX: Duration = Duration::from_secs(60);
pub const RUNS_PAGE_MAX: usize = 1000;
pub const TOKENS_MAX: usize = 1000;
pub const RECEIVERS_MAX: usize = 16;

/// A task's prompt, or one reply.
pub const TASK_PROMPT_BYTES_MAX: usize = 256 << 10;
pub const TASK_RUNS_MAX: usize = 1000;
pub const ROUNDS_DEFAULT: u32 = 3;
pub const ROUNDS_MAX: u32 = 20;
/// A task's runs without a word from its owner, unless it has more rounds than this.
pub const RUNS_IN_A_ROW_MAX: u32 = 10;
/// How long a task may wait in all.
pub const TASK_WAIT_SEC_DEFAULT: u32 = 24 * 3600;
/// A node remembers its runs for at least this long, so that none is started twice.
pub const WAIT_SEC_MAX: u32 = TIMEOUT_SEC_MAX;
/// Those that one run or task names.
pub const TARGETS_MAX: usize = 16;
/// How many of iop's own agents may stand between a run and a person.
pub const DEPTH_MAX: u32 = 2;
/// The stop sequences of a call, and the bytes of those that a node is to look for.
pub const STOPS_MAX: usize = 10_000;
pub const STOP_BYTES_MAX: usize = 64 << 10;
/// The items of earlier responses that one request names by their ids.
pub const REFERENCES_MAX: usize = 10_000;
/// An answer that is held back until it has been checked against its schema.
pub const CHECKED_ANSWER_BYTES_MAX: usize = 4 * MIB;
/// What a token is taken to be, where no model has counted.
pub const TOKEN_BYTES: usize = 4;
pub const ATTACHMENTS_MAX: usize = 32;
/// One artifact. The largest is the pack of a whole repository.
pub const ARTIFACT_BYTES_MAX: u64 = 4 << 30;
/// Every piece of an artifact but its last.
pub const ARTIFACT_PIECE_BYTES: usize = MIB;
/// The packs in a base's chain.
pub const PACKS_MAX: usize = 256;
/// One file that a change adds or alters, and all of them together.
pub const CHANGED_FILE_BYTES_MAX: u64 = 256 << 20;
pub const CHANGE_BYTES_MAX: u64 = 1 << 30;
/// The files that a checkpoint lists by name. Its patch has them all.
pub const LISTED_FILES_MAX: usize = 1000;
/// What is kept of the output of a `setup` or a check, from its end.
pub const LOG_BYTES_MAX: usize = 16 << 10;
/// The checkouts that a node keeps for later tasks.
pub const IDLE_CHECKOUTS_MAX: usize = 8;

pub const TIMEOUT_SEC_DEFAULT: u32 = 30 * 60;
pub const TIMEOUT_SEC_MAX: u32 = 7 * 24 * 3600;
/// How long an adapter may take to return once its run is told to stop.
pub const STOP_GRACE: Duration = Duration::from_secs(8);
/// How long a node may take to read an account's quota, by all routes together.
pub const PROBE_TIME_MAX: Duration = Duration::from_secs(30);
/// The addresses that a node dials.
pub const EDGES_MAX: usize = 16;
