//! A run that a client asks for, and what the client then does.

use std::time::Duration;

use super::Profile;

#[derive(Clone, Debug)]
pub struct PlannedRun {
    pub at: Duration,
    pub target: Target,
    pub node: Option<usize>,
    /// It is for a guest: a node that its client adds, that never dials, and that is removed after this long.
    pub guest_stays: Option<Duration>,
    pub api: ApiKind,
    pub work: Work,
    pub chat: bool,
    /// Its system prompt has its word.
    pub has_system: bool,
    pub depth: u32,
    pub conversation: Option<usize>,
    pub time_limit: Duration,
    /// How long it may be queued, where that is not its time limit. A task always has this.
    pub wait: Option<Duration>,
    /// How many requests carry its idempotency key at once. With none, the client never asks again
    /// unless it knows that nothing was accepted.
    pub keyed_requests: usize,
    /// From when the run is accepted. At a compatible route, the client hangs up.
    pub cancel_after: Option<Duration>,
    /// Those beside the client itself, which reads all events at once.
    pub readers: Vec<Reader>,
    /// For each client that answers an approval: after how long, and whether it allows.
    pub answers: Vec<(Duration, bool)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    One(Profile),
    Pool,
    /// In order of preference. Both are [pooled](Profile::is_pooled).
    Either(Profile, Profile),
}

/// The route by which a client asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiKind {
    Runs,
    OpenAi { streamed: bool },
    Anthropic { streamed: bool },
    Responses { streamed: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Quick,
    Thinks,
    /// Four deltas, with this pause after each.
    Paced(Duration),
    /// Runs a command, which needs permission.
    Command,
    /// Goes on until it is stopped.
    Endless,
    /// A call with a schema. Its model fits that at this try: the first, the second, or never.
    Fits(Option<u8>),
    /// A call whose answer has its stop sequence in the middle.
    Stops,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Reader {
    pub joins_after: Duration,
    /// It asks for what follows this event, once the run has one.
    pub cursor: u64,
    /// It hangs up and resumes after every so many events.
    pub resumes_every: Option<usize>,
    /// It reads nothing for this long after its first event.
    pub stall: Duration,
}

impl Reader {
    /// In place of a cursor into the feed: it asks for what happens from now on.
    pub const NOW: u64 = u64::MAX;
}

impl PlannedRun {
    const WORD: &str = "job";
    pub const STOP: &str = " STOP";

    pub fn new(at: Duration, target: Target, work: Work) -> Self {
        Self {
            at,
            target,
            node: None,
            guest_stays: None,
            api: ApiKind::Runs,
            work,
            chat: false,
            has_system: false,
            depth: 0,
            conversation: None,
            time_limit: Duration::from_secs(if work == Work::Endless { 1000 } else { 60 }),
            wait: None,
            keyed_requests: 1,
            cancel_after: None,
            readers: Vec::new(),
            answers: Vec::new(),
        }
    }

    /// Whether a profile's shared process or one-shot command serves it, where there is one.
    pub fn is_plain(&self) -> bool {
        !self.chat && self.conversation.is_none()
    }

    /// The word that is in this run's prompt, and so in its answer, and in no other.
    pub fn word(number: usize) -> String {
        format!("{}{number:03}", Self::WORD)
    }

    /// The one answer that fits this run's schema.
    pub fn fitting_answer(number: usize) -> String {
        format!("{:?}", Self::word(number))
    }

    /// The alias of this run's guest.
    pub fn guest(number: usize) -> String {
        format!("guest-{number}")
    }

    /// The runs whose words are in a text.
    pub fn named_in(text: &str) -> impl Iterator<Item = usize> {
        text.split(Self::WORD).skip(1).filter_map(|rest| rest.get(..3)?.parse().ok())
    }
}

impl Target {
    /// At least one.
    pub fn names(self) -> Vec<String> {
        match self {
            Self::One(profile) => vec![profile.target()],
            Self::Pool => vec![Profile::POOL.to_owned()],
            Self::Either(first, second) => vec![first.target(), second.target()],
        }
    }

    pub fn of(request: &iop::domain::Request) -> Self {
        let named = |name: &String| Profile::all().into_iter().find(|profile| profile.target() == *name);
        match Vec::from_iter(request.targets().filter_map(named))[..] {
            [] => Self::Pool,
            [only] => Self::One(only),
            [first, second, ..] => Self::Either(first, second),
        }
    }

    pub fn includes(self, profile: Profile) -> bool {
        match self {
            Self::One(only) => profile == only,
            Self::Pool => profile.is_pooled(),
            Self::Either(first, second) => [first, second].contains(&profile),
        }
    }

    /// Whether every profile behind this target passes.
    pub fn is(self, test: impl Fn(Profile) -> bool) -> bool {
        Profile::all().into_iter().filter(|profile| self.includes(*profile)).all(test)
    }
}

impl ApiKind {
    pub fn is_compatible(self) -> bool {
        self != Self::Runs
    }
}

impl Work {
    pub(super) fn marker(self, target: Target, number: usize) -> String {
        match self {
            Self::Quick | Self::Fits(None) => String::new(),
            Self::Fits(Some(1)) => format!("[[say {}]]", PlannedRun::fitting_answer(number)),
            Self::Fits(Some(_)) => format!("[[mend {}]]", PlannedRun::fitting_answer(number)),
            Self::Stops => {
                format!("[[pace 0.1]] [[say {}{} and more]]", PlannedRun::word(number), PlannedRun::STOP)
            }
            Self::Thinks => "[[think]]".to_owned(),
            Self::Paced(pause) => format!("[[pace {}]]", pause.as_secs_f32()),
            Self::Command => "[[tool make]]".to_owned(),
            Self::Endless if target.is(Profile::ends_in_quiet) => "[[wait 9999]]".to_owned(),
            Self::Endless => "[[slow 9999]]".to_owned(),
        }
    }
}

impl From<Profile> for Target {
    fn from(profile: Profile) -> Self {
        Self::One(profile)
    }
}
