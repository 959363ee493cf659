//! What an agent was not allowed to do, and how often.

use serde::{Deserialize, Serialize};

use crate::limits::{DENIAL_BYTES_MAX, DENIALS_MAX};

/// Something that an agent asked to do, and was not allowed to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denial {
    pub tool: String,
    /// The shell command, if it was one.
    pub command: Option<String>,
    /// How often it was denied.
    pub count: u32,
}

impl Denial {
    /// Ends a text that was cut short.
    pub const CUT: char = '…';
    /// The `tool` of the entry that counts whatever a full list has no room for.
    const OTHERS: &str = "other requests";

    /// One denial, with long texts cut short.
    pub fn new(tool: &str, command: Option<&str>) -> Self {
        let cut = |text: &str| {
            if text.len() <= DENIAL_BYTES_MAX {
                return text.to_owned();
            }
            let end = text.floor_char_boundary(DENIAL_BYTES_MAX - Self::CUT.len_utf8());
            format!("{}{}", &text[..end], Self::CUT)
        };
        Self { tool: cut(tool), command: command.map(cut), count: 1 }
    }

    /// Adds `more` to `list`, which keeps one entry for each tool and command, oldest first. The list
    /// stays within [`DENIALS_MAX`], and its counts add up to all that was added.
    pub fn merge<'a>(list: &mut Vec<Self>, more: impl IntoIterator<Item = &'a Self>) {
        for Self { tool, command, count } in more {
            let mut denial = Self::new(tool, command.as_deref());
            if list.len() + 1 >= DENIALS_MAX && !list.iter().any(|listed| listed.is_same(&denial)) {
                denial = Self::new(Self::OTHERS, None);
            }
            match list.iter_mut().find(|listed| listed.is_same(&denial)) {
                Some(listed) => listed.count = listed.count.saturating_add(*count),
                None => list.push(Self { count: *count, ..denial }),
            }
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.tool == other.tool && self.command == other.command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_is_counted_and_not_listed_again() {
        let (make, fetch) = (Denial::new("Bash", Some("make")), Denial::new("WebFetch", None));
        let mut list = Vec::new();
        Denial::merge(&mut list, [&make, &fetch, &Denial { count: 2, ..make.clone() }]);
        assert_eq!(list, [Denial { count: 3, ..make }, fetch]);
    }

    #[test]
    fn a_list_stays_small_and_loses_no_count() {
        let long = |n| Denial { tool: "é".repeat(9999), command: Some(format!("{n:<9999}")), count: 1 };
        let [mut first, mut second] = [Vec::new(), Vec::new()];
        Denial::merge(&mut first, &Vec::from_iter((0..100).map(long)));
        Denial::merge(&mut second, &Vec::from_iter((20..120).map(long)));
        Denial::merge(&mut first, &second);
        assert_eq!(first.len(), DENIALS_MAX);
        assert_eq!(first.iter().map(|denial| denial.count).sum::<u32>(), 200);
        assert_eq!((first[19].count, first[20].count), (1, 2));
        let mut texts = first.iter().flat_map(|denial| denial.command.iter().chain([&denial.tool]));
        assert!(texts.all(|text| text.len() <= DENIAL_BYTES_MAX));
    }
}
