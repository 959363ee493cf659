//! What goes wrong.

use std::time::Duration;

use iop_fake_clis::{Login, Script, ToolsAnyway, UsageScreen};
use jiff::SignedDuration;

use super::{Agent, Place, PlannedRun, Profile, Target, Work};

#[derive(Clone, Debug)]
pub enum Fault {
    /// Trouble at one place for a time. Trouble in the network lies between that place and the edge.
    Window { at: Duration, lasts: Duration, place: Place, trouble: Trouble },
    /// One run's turn goes wrong.
    Turn { run: usize, quirk: Quirk },
    /// So does each turn that is given this task's prompt.
    TaskTurn { task: usize, quirk: Quirk },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Delay(Duration),
    /// Nothing is resent, so a connection that loses a segment is silent for good.
    Partition,
    OneWay {
        to_edge: bool,
    },
    /// All that is sent arrives when the window ends.
    Hold,
    Reset,
    /// One end of each connection is reset, and the other is not told.
    HalfOpen {
        edge_knows: bool,
    },
    /// The dialler's end is reset, and what it had sent reaches the edge when the window ends.
    LateFrames,
    /// A link carries so many bytes a second each way.
    Throttle(usize),

    /// The program is killed at the next such seam, and started when the window ends.
    Crash(Seam),
    /// A crash that closes no connection.
    PowerLoss,
    /// SIGTERM, and a start when the window ends.
    Restart,
    /// A restart of the edge with a changed configuration, for which nodes start their adapters again.
    NewSetup,
    /// A crash that takes all the machine's files with it.
    EmptyStore,
    /// A second machine runs with this node's token.
    Twin,
    /// The edge's store is backed up when the window begins. When it ends, the edge crashes and gets the backup.
    Restore,
    /// The edge restarts without this node in its configuration, and at the window's end with it.
    Removed,
    /// The program and its processes stood still for this long, so their timers all come due at once.
    Pause(Duration),
    FailingDisk {
        percent: u8,
        /// A commit that is reported as failed is stored all the same.
        lands: bool,
    },
    SlowDisk(Duration),
    ClockJump(SignedDuration),

    /// The leader hears nothing from the shared store. Its commits get there when the window ends.
    StoreCut {
        /// What it sends arrives at once, and only the replies are lost.
        is_heard: bool,
    },
    /// No edge hears anything from it.
    StoreDown,
    /// Neither the store, nor a node, nor a client hears from the leader until the window ends.
    Freeze,
    /// The database's clock leaps, so the lease runs out before its holder expects it to.
    LeaseExpires,

    /// One of the node's processes gets SIGKILL.
    Kill,
    /// Processes that start in this window have the flaw for life.
    Flawed(Flaw),
    /// The account resets when the window ends.
    SpentQuota(Profile),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seam {
    Anywhere,
    BeforeCommit,
    /// Between a commit and its send.
    AfterCommit,
    AfterSend,
    /// A CLI has just sent its prompt to the model.
    AfterPrompt,
    /// Git has done none, or half, of a call.
    InGit,
    /// A task's `setup` or check has left its litter.
    InScript,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    SlowStart,
    ExitAtStart(i32),
    DialogAtStart,
    LoggedOut,
    /// It has tools, whatever its flags say.
    ToolsAnyway,
    UsageNeverLoads,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    SlowFirstOutput,
    /// The answer comes just after the run's time limit.
    Overdue,
    /// More output comes after the turn has ended.
    LateOutput,
    Hang,
    Exit(i32),
    SplitCharacters,
    Garbage,
    /// So many deltas at once.
    Flood(usize),
    /// An answer of so many bytes.
    Huge(usize),
    /// A prompt of so many bytes, which only the mock takes.
    LongPrompt(usize),
    Dialog,
    /// The model's stream breaks, and the CLI starts its answer again.
    BrokenStream,
    ApiError(u16),
}

impl Fault {
    /// Its row in the table.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Window { trouble, .. } => trouble.kind(),
            Self::Turn { quirk, .. } | Self::TaskTurn { quirk, .. } => quirk.kind(),
        }
    }
}

impl Trouble {
    fn kind(self) -> &'static str {
        match self {
            Self::Delay(_) => "network: delay",
            Self::Partition => "network: partition",
            Self::OneWay { .. } => "network: one-way partition",
            Self::Hold => "network: hold",
            Self::Reset => "network: reset",
            Self::HalfOpen { .. } => "network: half-open link",
            Self::LateFrames => "network: late frames",
            Self::Throttle(_) => "network: low bandwidth",
            Self::Crash(_) => "host: crash",
            Self::PowerLoss => "host: power loss",
            Self::Restart => "host: restart",
            Self::NewSetup => "host: new configuration",
            Self::EmptyStore => "host: empty store",
            Self::Twin => "host: twin",
            Self::Restore => "host: restored backup",
            Self::Removed => "host: node removed",
            Self::Pause(_) => "host: pause",
            Self::FailingDisk { lands: false, .. } => "host: failing disk",
            Self::FailingDisk { lands: true, .. } => "host: failed commit that landed",
            Self::SlowDisk(_) => "host: slow disk",
            Self::ClockJump(_) => "host: clock jump",
            Self::StoreCut { is_heard: false } => "store: leader cut off",
            Self::StoreCut { is_heard: true } => "store: replies lost",
            Self::StoreDown => "store: down",
            Self::Freeze => "store: leader frozen",
            Self::LeaseExpires => "store: clock jump",
            Self::Kill => "cli: killed",
            Self::Flawed(Flaw::SlowStart) => "cli: slow start",
            Self::Flawed(Flaw::ExitAtStart(_)) => "cli: exit during start-up",
            Self::Flawed(Flaw::DialogAtStart) => "cli: dialog at start-up",
            Self::Flawed(Flaw::LoggedOut) => "cli: logged out",
            Self::Flawed(Flaw::ToolsAnyway) => "cli: tools in a chat turn",
            Self::Flawed(Flaw::UsageNeverLoads) => "cli: usage never loads",
            Self::SpentQuota(_) => "cli: spent quota",
        }
    }

    pub fn keeps_program_down(self) -> bool {
        matches!(self, Self::Crash(_) | Self::PowerLoss | Self::Restart | Self::NewSetup | Self::EmptyStore)
    }

    /// Edges that share a store have one configuration, and are all stopped for a restore.
    pub fn meets_every_edge(self) -> bool {
        matches!(self, Self::NewSetup | Self::Restore | Self::StoreDown)
    }

    /// Whether it can keep a node and the edge from hearing each other in good time.
    pub fn disturbs_links(self) -> bool {
        use Trouble::*;
        !matches!(self, Throttle(_) | Restore | ClockJump(_) | Kill | Flawed(_) | SpentQuota(_))
    }
}

impl Flaw {
    pub fn spoil(self, script: Script, profile: Profile) -> Script {
        match self {
            // Quiet is all that tells a plain command's start-up from its first answer.
            Self::SlowStart if profile.ends_in_quiet() => Script { start_delay_ms: 200, ..script },
            Self::SlowStart => Script { start_delay_ms: 2500, ..script },
            // This is how a plain one-shot says that it has nothing to say.
            Self::ExitAtStart(0) if profile == Profile::Once => Script { exit_at_start: Some(1), ..script },
            Self::ExitAtStart(code) => Script { exit_at_start: Some(code), ..script },
            Self::DialogAtStart => Script { unknown_dialog: true, ..script },
            Self::LoggedOut | Self::ToolsAnyway if profile.agent().is_none() => script,
            Self::LoggedOut => Script { login: Login::LoggedOut, ..script },
            Self::ToolsAnyway => Script { tools_anyway: Some(ToolsAnyway::Lists), ..script },
            Self::UsageNeverLoads => {
                Script { no_usage_request: true, usage_screen: UsageScreen::NeverLoads, ..script }
            }
        }
    }

    pub fn can_fail_a_run(self) -> bool {
        !matches!(self, Self::SlowStart | Self::UsageNeverLoads)
    }
}

impl Quirk {
    fn kind(self) -> &'static str {
        match self {
            Self::SlowFirstOutput => "cli: slow first output",
            Self::Overdue | Self::LateOutput => "cli: late output",
            Self::Hang => "cli: hang",
            Self::Exit(_) => "cli: exit mid-turn",
            Self::SplitCharacters => "cli: split characters",
            Self::Garbage => "cli: garbage",
            Self::Flood(_) | Self::Huge(_) => "cli: flood",
            Self::LongPrompt(_) => "client: long prompt",
            Self::Dialog => "cli: dialog mid-turn",
            Self::BrokenStream => "cli: broken stream",
            Self::ApiError(_) => "cli: API error",
        }
    }

    pub fn marker(self) -> String {
        match self {
            Self::SlowFirstOutput => "[[wait 2]]".to_owned(),
            Self::Overdue => "[[wait 3.2]]".to_owned(),
            Self::LateOutput => "[[late 1.2]]".to_owned(),
            Self::Hang => "[[hang]]".to_owned(),
            Self::Exit(code) => format!("[[exit {code}]]"),
            Self::SplitCharacters => "[[split]]".to_owned(),
            Self::Garbage => "[[garbage]]".to_owned(),
            Self::Flood(deltas) => format!("[[flood {deltas}]]"),
            Self::Huge(bytes) => format!("[[bytes {bytes}]]"),
            Self::LongPrompt(bytes) => "x".repeat(bytes),
            Self::Dialog => "[[dialog]]".to_owned(),
            Self::BrokenStream => "[[drop]]".to_owned(),
            Self::ApiError(status) => format!("[[http {status}]]"),
        }
    }

    /// How much it makes a link carry.
    pub fn bytes(self) -> usize {
        match self {
            Self::Huge(bytes) => bytes,
            // The mock sends it back.
            Self::LongPrompt(bytes) => 2 * bytes,
            _ => 0,
        }
    }

    /// The time limit that keeps a turn with this quirk short.
    pub(super) fn time_limit(self) -> Option<Duration> {
        matches!(self, Self::Overdue | Self::Hang | Self::Dialog).then_some(Duration::from_secs(3))
    }

    /// Whether the promises cover this quirk on this run. Where only quiet ends a turn, they do
    /// not cover a long pause after its first output.
    pub(super) fn suits(self, planned: &PlannedRun) -> bool {
        let target = planned.target;
        if matches!(self, Self::LongPrompt(_)) || target == Target::One(Profile::Mock) {
            return matches!(self, Self::LongPrompt(_)) && target == Target::One(Profile::Mock);
        }
        if matches!(planned.work, Work::Fits(_) | Work::Stops) {
            return false;
        }
        let is_tui = matches!(target, Target::One(Profile::Tui(_))) && planned.is_plain();
        let fits = match self {
            Self::Hang | Self::LateOutput => !target.is(Profile::ends_in_quiet),
            Self::Dialog => is_tui,
            // This is how a plain one-shot says that it has finished.
            Self::Exit(0) => target != Target::One(Profile::Once),
            // These lines give no sign of a retry, so both texts end up in the answer.
            Self::BrokenStream => {
                !(target == Target::One(Profile::Lines(Agent::Gemini)) && planned.is_plain())
            }
            Self::Flood(_) => matches!(planned.work, Work::Quick | Work::Thinks),
            Self::Huge(_) => planned.work == Work::Quick && !is_tui && target != Target::One(Profile::Pty),
            Self::ApiError(_) => !target.is(Profile::is_raw_text),
            _ => true,
        };
        // A compatible route has no way to set a time limit.
        fits && !(planned.api.is_compatible() && self.time_limit().is_some())
    }
}
