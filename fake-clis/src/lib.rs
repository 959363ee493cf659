//! Fake agent CLIs and a scripted model API, for iop's tests and its simulation.
//!
//! A fake is written once, against byte streams, tokio's clock and a [`World`]. The simulation calls
//! [`run`] as a task. The binary `fake-cli` calls it on real pipes or a real terminal, and picks the fake by
//! the name it was started under (link `claude` to it), or else by its first argument.
//!
//! | Name | Speaks |
//! |---|---|
//! | `claude` | `-p` with text or stream-json, two-way stream-json, and its TUI |
//! | `codex` | `exec --json`, `app-server`, `debug models --bundled`, and its TUI |
//! | `gemini`, `opencode`, `cline` | their one-shot JSON lines, and ACP with each one's quirks |
//! | `fake-acp` | plain ACP |
//! | `fake-once` | a plain command: the prompt is its last argument, the answer and a newline its output |
//! | `fake-repl` | a plain persistent command: a banner, then an answer for each line; `--echo` repeats the line |
//! | `fake-cli model-api` | OpenAI's and Anthropic's APIs on a loopback port; prints its address. See [`model_api`] |
//!
//! An agent's fake reads its flags from the real CLI's `--help`, kept in `help/`, and fails on any other. It
//! works out its tools, permissions and project context from its flags, environment and files.
//!
//! # Steering a fake
//!
//! A [`Script`] sets how one process behaves; the binary reads it as JSON from `$FAKE_SCRIPT`. Markers in the
//! prompt set how one turn goes. They combine, and [`answer`] gives the right text for any prompt.
//!
//! | Marker | The turn |
//! |---|---|
//! | none | `reply:<prompt>`, in four deltas |
//! | `[[say TEXT]]` | just that text |
//! | `[[mend TEXT]]` | that text, once the system prompt says that an answer was refused |
//! | `[[lines N]]` | `line 1` to `line N` |
//! | `[[bytes N]]` | N times `x` |
//! | `[[flood N]]` | `reply:<prompt>`, then N deltas, ` 1` to ` N` |
//! | `[[think]]` | thinking comes first |
//! | `[[wait S]]` | S seconds pass before the first output |
//! | `[[slow S]]` | S seconds pass in the middle |
//! | `[[pace S]]` | S seconds pass after each delta |
//! | `[[gate PATH]]` | stops in the middle until that file exists. May be given several times, spread evenly |
//! | `[[tool CMD]]` | a shell call, then `done:ran CMD` (`done:X` for `echo X`), or [`DENIED`] |
//! | `[[edit PATH]]` | a file write, then `done:edited PATH`, or [`DENIED`] |
//! | `[[tool read PATH]]` | on Cline, a call of its tool that reads files |
//! | `[[cached]]` | on Gemini CLI and opencode, most input tokens come from the cache |
//! | `[[call F ARGS]]` | a call of the caller's function F, then `done:<its result>`; or `not offered:F` |
//! | `[[http CODE]]` | that API error. On a subscription of Claude Code or Codex, 429 is a spent quota |
//! | `[[overflow]]` | the API refuses the prompt as too long |
//! | `[[window N]]` | the same, if the earlier messages have more than N bytes |
//! | `[[tokens N]]` | counts as N tokens of history, so that Claude Code or Codex may compact it at the next turn |
//! | `[[halves]]`, `[[rethink]]` | on Claude Code: `first half, ` and `second half`, with the token limit or thinking between them |
//! | `[[stop REASON]]`, `[[break]]`, `[[fail]]` | with `[[call]]` on Claude Code or Codex: the reply stops for that reason, breaks off, or (Codex) fails after the call |
//! | `[[drop]]` | the stream breaks half-way (on Claude Code, after `partial-`), and the CLI deals with that as the real one does |
//! | `[[exit CODE]]` | the process exits after one delta |
//! | `[[hang]]` | after one delta the process neither writes nor reads again |
//! | `[[late S]]` | `late:<prompt>` S seconds after the turn ended or was interrupted. An agent drops it if a new turn comes first |
//! | `[[garbage]]` | lines that belong to no protocol come in the middle. Plain commands ignore it |
//! | `[[split]]` | output is written in pieces that end inside characters |
//! | `[[dialog]]` | a TUI shows a dialog that nobody knows, and stays there. Others ignore it |
//!
//! Tools are only pretended: nothing is run or written. Every command needs permission, even `echo`.
//!
//! # What a fake saw
//!
//! Each [`Record`] goes to [`World::witness`]. The binary appends them to the file `$FAKE_LOG`, and
//! [`Entry::parse_log`] reads them back.

mod acp;
mod claude;
mod cline;
mod codex;
mod conversation;
mod flags;
mod gemini;
mod input;
mod json;
mod markers;
mod model;
pub mod model_api;
mod opencode;
mod plain;
mod process;
mod rpc;
mod script;
mod tui;
mod witness;
mod world;

pub use markers::{DENIED, answer};
pub use script::{AcpScript, Login, Script, ToolsAnyway, UsageScreen};
pub use witness::{Entry, Message, Record, Request, Role};
pub use world::{Invocation, Size, World};

use input::Input;
use process::{Ended, Process, Stop};

/// The names that [`run`] knows.
pub const PROGRAMS: [&str; 8] =
    ["claude", "codex", "gemini", "opencode", "cline", "fake-acp", "fake-once", "fake-repl"];

/// Runs the fake that the program's base name picks, and returns its exit code.
///
/// It spawns no task, so dropping the future is a kill.
pub async fn run(invocation: Invocation) -> i32 {
    let (mut process, mut input) = Process::new(invocation);
    let ended = dispatch(&mut process, &mut input).await;
    // The exit code stands, whether or not anybody still reads.
    let _ = process.flush().await;
    let code = match ended {
        Ok(code) | Err(Stop::Exit(code)) => code,
        Err(Stop::Hang) => std::future::pending().await,
    };
    process.witness(Record::Exited { code });
    code
}

async fn dispatch(process: &mut Process, input: &mut Input) -> Ended {
    match process.name.clone().as_str() {
        "claude" => claude::run(process, input).await,
        "codex" => codex::run(process, input).await,
        "gemini" => gemini::run(process, input).await,
        "opencode" => opencode::run(process, input).await,
        "cline" => cline::run(process, input).await,
        "fake-acp" => acp::run_plain(process, input).await,
        "fake-once" => plain::once(process).await,
        "fake-repl" => plain::repl(process, input).await,
        other => Err(process.fail(127, format!("no fake is named `{other}`; use one of {PROGRAMS:?}"))),
    }
}
