//! Typed values from the tree, with problems that know their key and line.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::Secret;
use super::yaml::Tree;
use crate::limits::NAME_BYTES_MAX;

pub const NO_TILDE: &str = "`~` is not expanded on a node; write the full path";

const YEAR_SEC: u32 = 365 * 24 * 3600;
const HOUR_MS: u32 = 3_600_000;

/// Reads a map that may have the listed keys and no others, into a struct with a [`Field`] for each.
/// A key that is listed and never read is then a compiler warning.
macro_rules! keys {
    ($map:ident: $($key:ident),+ $(,)?) => {{
        struct Keys<'a> {
            $($key: Field<'a>),+
        }
        $map.keys([$(stringify!($key)),+]).map(|[$($key),+]| Keys { $($key),+ })
    }};
}
pub(super) use keys;

#[derive(Debug)]
pub struct Problem {
    /// The path from the top of the file, such as `nodes[0].token`.
    pub key: String,
    pub offset: Option<usize>,
    pub message: String,
}

/// A place in the file. A key that is absent and one left empty both read as `None`.
#[derive(Clone)]
pub struct Field<'a> {
    tree: &'a Tree,
    path: String,
    offset: Option<usize>,
    /// The key is there, if only with no value.
    pub written: bool,
}

impl<'a> Field<'a> {
    pub fn root(tree: &'a Tree) -> Self {
        Self { tree, path: String::new(), offset: None, written: true }
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { key: self.path.clone(), offset: self.offset, message: message.into() }
    }

    pub fn missing(&self, fix: &str) -> Problem {
        self.problem(format!("is missing; {fix}"))
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn is_empty(&self) -> bool {
        matches!(self.tree, Tree::Null)
    }

    pub fn is_scalar(&self) -> bool {
        matches!(self.tree, Tree::Scalar(_))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.tree, Tree::Map(_))
    }

    pub fn has(&self, key: &str) -> bool {
        matches!(self.tree, Tree::Map(entries) if entries.iter().any(|entry| entry.key == key))
    }

    fn child(&self, key: &str, tree: &'a Tree, offset: Option<usize>) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        let path = format!("{}{dot}{}", self.path, key.escape_debug());
        Self { tree, path, offset: offset.or(self.offset), written: true }
    }

    /// A map whose keys are the user's own names.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>, Problem> {
        let entries = match self.tree {
            Tree::Map(entries) => entries,
            Tree::Null => return Ok(Vec::new()),
            Tree::List(_) => return Err(self.problem("must be `key: value` lines, not a list; drop the `-`")),
            Tree::Scalar(_) => {
                return Err(self.problem("must be `key: value` lines, with a space after each colon"));
            }
        };
        let mut seen = BTreeSet::new();
        let fields = entries.iter().map(|entry| {
            let field = self.child(&entry.key, &entry.value, entry.offset);
            match seen.insert(&entry.key) {
                true => Ok((entry.key.as_str(), field)),
                false => Err(field.problem("is a duplicate key; keep one of the two")),
            }
        });
        fields.collect()
    }

    /// What [`keys!`] calls. A key that starts with `x-` is always allowed, as a place for anchors.
    pub fn keys<const N: usize>(&self, known: [&str; N]) -> Result<[Self; N], Problem> {
        let entries = self.entries()?;
        match entries.iter().find(|(key, _)| !known.contains(key) && !key.starts_with("x-")) {
            Some((key, field)) => Err(field.problem(format!("is an unknown key; {}", suggest(key, &known)))),
            None => Ok(known.map(|name| match entries.iter().find(|(key, _)| *key == name) {
                Some((_, field)) => field.clone(),
                None => Self { written: false, ..self.child(name, &Tree::Null, None) },
            })),
        }
    }

    /// A lone value is a list of one.
    pub fn items(&self) -> Vec<Self> {
        let items = match self.tree {
            Tree::List(items) => items,
            Tree::Null => return Vec::new(),
            Tree::Scalar(_) | Tree::Map(_) => return vec![self.clone()],
        };
        let item = |(index, tree): (usize, &'a Tree)| {
            let first_key = if let Tree::Map(entries) = tree { entries.first() } else { None };
            let offset = first_key.and_then(|entry| entry.offset).or(self.offset);
            Self { tree, path: format!("{}[{index}]", self.path), offset, written: true }
        };
        items.iter().enumerate().map(item).collect()
    }

    /// The value exactly as typed.
    pub fn verbatim(&self) -> Result<Option<&'a str>, Problem> {
        match self.tree {
            Tree::Null => Ok(None),
            Tree::Scalar(text) if text.contains('\0') => {
                Err(self.problem("holds a NUL character; remove it"))
            }
            Tree::Scalar(text) => Ok(Some(text)),
            Tree::List(_) | Tree::Map(_) => {
                Err(self.problem("must be one value; if it is text with `: `, `[` or `{`, put it in quotes"))
            }
        }
    }

    pub fn text(&self) -> Result<Option<String>, Problem> {
        Ok(self.verbatim()?.map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned))
    }

    /// One word, which can be typed at the console.
    pub fn name(&self) -> Result<Option<String>, Problem> {
        self.text()?.map(|name| self.check_name(&name).map(|()| name)).transpose()
    }

    pub fn check_name(&self, name: &str) -> Result<(), Problem> {
        if name.is_empty() || name.chars().any(|c| c.is_whitespace() || c.is_control()) {
            return Err(self.problem(format!("{name:?} must be one word; use `-` in place of spaces")));
        }
        if name.len() > NAME_BYTES_MAX {
            return Err(self.problem(format!("is longer than {NAME_BYTES_MAX} bytes; shorten it")));
        }
        Ok(())
    }

    pub fn secret(&self) -> Result<Option<Secret>, Problem> {
        let secret = |text: String| Secret::checked(&text).map_err(|why| self.problem(why));
        self.text()?.map(secret).transpose()
    }

    /// A path on a node, whose home folder the edge does not know.
    pub fn node_path(&self) -> Result<Option<String>, Problem> {
        match self.text()? {
            Some(path) if path.starts_with('~') => Err(self.problem(NO_TILDE)),
            path => Ok(path),
        }
    }

    pub fn flag(&self) -> Result<Option<bool>, Problem> {
        let flag = |text: String| match text.to_lowercase().as_str() {
            "true" | "yes" | "y" | "on" | "1" => Ok(true),
            "false" | "no" | "n" | "off" | "0" => Ok(false),
            _ => Err(self.problem(format!("{text:?} must be true or false"))),
        };
        self.text()?.map(flag).transpose()
    }

    pub fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> Result<Option<T>, Problem> {
        let Some(text) = self.text()? else { return Ok(None) };
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text)) {
            Some((_, value)) => Ok(Some(value.clone())),
            None => {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                Err(self.problem(format!("{text:?} is not known; {}", suggest(&text, &names))))
            }
        }
    }

    /// A whole number of any size or sign.
    pub fn integer(&self) -> Result<Option<i128>, Problem> {
        let integer = |text: String| {
            let digits = text.strip_suffix(".0").unwrap_or(&text).replace('_', "");
            let why = format!("{text:?} must be a whole number, in digits alone and with no unit");
            digits.parse().map_err(|_| self.problem(why))
        };
        self.text()?.map(integer).transpose()
    }

    pub fn number(&self, range: RangeInclusive<u32>) -> Result<Option<u32>, Problem> {
        let within = |number: i128| {
            let why = format!("{number} must be from {} to {}", range.start(), range.end());
            u32::try_from(number).ok().filter(|it| range.contains(it)).ok_or_else(|| self.problem(why))
        };
        self.integer()?.map(within).transpose()
    }

    pub fn seconds(&self, least: u32) -> Result<Option<Duration>, Problem> {
        Ok(self.number(least..=YEAR_SEC)?.map(|seconds| Duration::from_secs(seconds.into())))
    }

    pub fn milliseconds(&self, least: u32) -> Result<Option<Duration>, Problem> {
        Ok(self.number(least..=HOUR_MS)?.map(|milliseconds| Duration::from_millis(milliseconds.into())))
    }
}

/// The near word if there is one, else all of them.
pub fn suggest(word: &str, known: &[&str]) -> String {
    let word = word.to_lowercase();
    let likeness = |name: &&str| strsim::normalized_damerau_levenshtein(&word, name);
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let extends = |name: &&&str| word.len() >= 3 && name.starts_with(&word);
    match nearest.filter(|name| likeness(name) >= 0.6).or_else(|| known.iter().find(extends)) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("use one of `{}`", known.join("`, `")),
    }
}

impl Secret {
    /// A token must fit in a header, a join string and a node's first frame.
    pub(super) fn checked(text: &str) -> Result<Self, String> {
        if text.is_empty() || text.len() > NAME_BYTES_MAX || !text.bytes().all(|b| b.is_ascii_graphic()) {
            return Err(format!("a token is 1 to {NAME_BYTES_MAX} ASCII characters, with no spaces"));
        }
        Ok(Self(text.to_owned()))
    }
}
