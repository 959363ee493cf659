//! A model's calls of the caller's functions, put together from the fragments of a stream.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use super::state::CallState;

/// What one event says of a call. What it lacks is empty.
#[derive(Default)]
pub struct Fragment<'a> {
    pub index: Option<u64>,
    pub id: &'a str,
    pub name: &'a str,
    pub arguments: &'a str,
}

#[derive(Default)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: String,
    pub state: CallState,
}

/// `index` alone does not tell calls apart: Gemini leaves it out, and Ollama gives every call 0.
#[derive(Default)]
pub struct Calls {
    in_order: Vec<Call>,
    /// Places in `in_order`.
    latest_by_index: BTreeMap<u64, usize>,
    by_index_and_id: BTreeMap<(Option<u64>, String), usize>,
}

impl Calls {
    /// Returns the call that the fragment began or continued.
    pub fn add(&mut self, fragment: &Fragment<'_>) -> &mut Call {
        let place = self.continued_by(fragment).unwrap_or_else(|| {
            self.in_order.push(Call::default());
            self.in_order.len() - 1
        });
        if let Some(index) = fragment.index {
            self.latest_by_index.insert(index, place);
        }
        let call = &mut self.in_order[place];
        if call.id.is_empty() && !fragment.id.is_empty() {
            call.id.push_str(fragment.id);
            self.by_index_and_id.insert((fragment.index, call.id.clone()), place);
        }
        if call.name.is_empty() {
            call.name.push_str(fragment.name);
        }
        call.arguments.push_str(fragment.arguments);
        call
    }

    fn continued_by(&self, fragment: &Fragment<'_>) -> Option<usize> {
        let same_id = self.by_index_and_id.get(&(fragment.index, fragment.id.to_owned()));
        let place = match (same_id, fragment.index) {
            (Some(place), _) => *place,
            (None, Some(index)) => *self.latest_by_index.get(&index)?,
            (None, None) => self.in_order.len().checked_sub(1)?,
        };
        if self.in_order[place].is_followed_by(fragment) { None } else { Some(place) }
    }

    pub fn count(&self) -> usize {
        self.in_order.len()
    }

    pub fn into_vec(self) -> Vec<Call> {
        self.in_order
    }
}

impl Call {
    /// Whether the fragment begins another call.
    fn is_followed_by(&self, fragment: &Fragment<'_>) -> bool {
        // Some servers give each fragment of the arguments an id of its own.
        if fragment.name.is_empty() && !fragment.arguments.is_empty() {
            return false;
        }
        let differs = |old: &str, new: &str| !old.is_empty() && !new.is_empty() && old != new;
        // Others give no ids at all, and send each call whole.
        let starts_again = fragment.arguments.starts_with('{')
            && self.arguments.ends_with('}')
            && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok();
        differs(&self.id, fragment.id) || differs(&self.name, fragment.name) || starts_again
    }
}
