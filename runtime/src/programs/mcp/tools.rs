//! The tools and their arguments. The doc comments of the fields are what a model reads.
//!
//! None can approve, apply, widen permissions or name a command, and an unknown argument is refused.

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case")]
pub enum Call {
    ListTargets(NoArguments),
    Ask(Ask),
    StartTask(StartTask),
    Wait(Wait),
    ReadDiff(ReadDiff),
    Reply(Reply),
    Cancel(Cancel),
}

impl Call {
    pub fn read(name: &str, arguments: JsonObject) -> serde_json::Result<Self> {
        serde_json::from_value(json!({"name": name, "arguments": arguments}))
    }
}

pub fn all() -> Vec<Tool> {
    fn tool<T: JsonSchema + 'static>(
        name: &'static str,
        only_reads: bool,
        description: &'static str,
    ) -> Tool {
        let hints = ToolAnnotations::new().read_only(only_reads).destructive(false);
        Tool::new(name, description, JsonObject::new()).with_input_schema::<T>().with_annotations(hints)
    }
    vec![
        tool::<NoArguments>(
            "list_targets",
            true,
            "Lists the agents and models that can take work, with the quota that each has left.",
        ),
        tool::<Ask>(
            "ask",
            true,
            "Asks another model one question. It has no tools and sees no files, so put all that it needs in the prompt.",
        ),
        tool::<StartTask>(
            "start_task",
            false,
            "Hands work on this repository to another agent, and returns the task's number at once. It works on a \
             copy of the files as they are now. Its setup and check come from the repository's .iop.yaml.",
        ),
        tool::<Wait>(
            "wait",
            true,
            "Waits for a task or a question to end, for up to 45 seconds, and tells how it stands. Call it again while it is open.",
        ),
        tool::<ReadDiff>("read_diff", true, "Gives a task's change as a patch, a page at a time."),
        tool::<Reply>("reply", false, "Tells a task's agent more. It goes on from its change."),
        tool::<Cancel>(
            "cancel",
            false,
            "Stops a task or a question. A task keeps the change that it has made so far.",
        ),
    ]
}

// Some model APIs refuse an object with no `properties`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("properties" = {}))]
pub struct NoArguments {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ask {
    /// A name from list_targets, such as codex.
    pub target: String,
    pub prompt: String,
    /// A system prompt.
    pub system: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StartTask {
    /// What to do. The agent knows nothing of this conversation.
    pub prompt: String,
    /// A name from list_targets, such as codex. Absent: the owner's default.
    pub target: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    /// A task's number.
    pub task: Option<u32>,
    /// In place of a task: the run of a question.
    pub run: Option<String>,
    /// How long to wait. 0 only looks.
    pub seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadDiff {
    pub task: u32,
    /// Where the page starts, in bytes.
    pub offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reply {
    pub task: u32,
    pub prompt: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    /// A task's number.
    pub task: Option<u32>,
    /// In place of a task: the run of a question.
    pub run: Option<String>,
}
