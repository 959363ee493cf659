//! Which target a person means.

use crate::domain::{NodeStatus, Target, TargetName};

/// `name` is `adapter/model`, or the model alone.
pub fn is_named(target: &Target, name: &str) -> bool {
    target.answers_to(name)
        || std::iter::once(&target.name).chain(&target.serves).any(|it| TargetName::model_of(it) == name)
}

pub fn is_mock(target: &str) -> bool {
    TargetName::has_adapter(target, "mock")
}

/// The target for a prompt that names none: the first that can take it, the mock last of all.
///
/// An agent whose node is offline still comes before the mock, or a restart would send it real work.
pub fn default<'a>(nodes: &'a [NodeStatus], node: Option<&str>, agentic: bool) -> Option<&'a Target> {
    let nodes = nodes.iter().filter(|it| node.is_none_or(|alias| it.alias == alias));
    let offers = nodes.flat_map(|node| node.targets.iter().map(move |target| (node, target)));
    let rank = |(node, target): &(&NodeStatus, &Target)| {
        (is_mock(&target.name), target.error.is_some(), !agentic && !target.abilities.chat, !node.online)
    };
    offers.min_by_key(rank).map(|(_, target)| target)
}
