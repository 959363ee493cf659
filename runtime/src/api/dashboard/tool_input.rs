//! A tool's input as a person reads it: a command as it is typed, an edit as a diff, and the rest by name.
//!
//! An approval is for all of the input, so no field with a value is hidden without a word.

use maud::{Markup, html};
use serde_json::{Map, Value};

use crate::display::text::{self, safe};

/// What each CLI calls the text before an edit, and after it.
const EDITS: [(&str, &str); 4] = [
    ("old_string", "new_string"),
    ("oldString", "newString"),
    ("oldText", "newText"),
    ("old_text", "new_text"),
];
/// What a field or a line counts for beside its text.
const MARKUP_BYTES: usize = 32;

pub fn show(input: &Value, bytes_max: usize) -> Markup {
    let mut room = Room { bytes: bytes_max, is_exceeded: false };
    html! { .input {
        (room.value("", input))
        @if room.is_exceeded { p.callout.warn { "This is only the start. The rest is too long to show here." } }
    } }
}

struct Room {
    bytes: usize,
    is_exceeded: bool,
}

impl Room {
    /// As much of the text as fits.
    fn take<'a>(&mut self, text: &'a str) -> Option<&'a str> {
        let kept = (self.bytes > 0).then(|| &text[..text.floor_char_boundary(self.bytes)]);
        self.is_exceeded |= kept.is_none_or(|kept| kept.len() < text.len());
        self.bytes = self.bytes.saturating_sub(text.len() + MARKUP_BYTES);
        kept
    }

    fn value(&mut self, name: &str, value: &Value) -> Markup {
        match (name, value) {
            (_, Value::Object(fields)) => self.fields(fields),
            (_, Value::Array(items)) => html! {
                @for item in items { @if self.take("").is_some() { (self.value(name, item)) } }
            },
            ("diff" | "patch" | "patchText", Value::String(patch)) => self.lines(patch.lines().map(|line| {
                line.split_at_checked(1).filter(|(sign, _)| "+-".contains(sign)).unwrap_or(("", line))
            })),
            (_, value) => {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                let shown = safe(&self.take(&text).unwrap_or_default().replace('\r', "␍"));
                let is_block = name == "command" || shown.contains('\n');
                html! { @if is_block { pre.command[name == "command"] { (shown) } } @else { p { (shown) } } }
            }
        }
    }

    fn fields(&mut self, fields: &Map<String, Value>) -> Markup {
        let text = |name: &str| match fields.get(name) {
            None | Some(Value::Null) => Some(""),
            Some(value) => value.as_str(),
        };
        let edit = EDITS.into_iter().filter(|(_, new)| fields.contains_key(*new));
        let edit = edit.filter_map(|(old, new)| Some(([old, new], text(old)?, text(new)?))).next();
        let is_plain = |(name, value): &(&String, &Value)| {
            !value.is_null()
                && *name != "command"
                && edit.is_none_or(|(names, ..)| !names.contains(&name.as_str()))
        };
        html! {
            @if let Some(command) = fields.get("command") { (self.value("command", command)) }
            @if fields.iter().any(|field| is_plain(&field)) { dl {
                @for (name, value) in fields.iter().filter(is_plain) {
                    @if let Some(shown) = self.take(name) {
                        dt { (text::name(&shown.replace('_', " "))) } dd { (self.value(name, value)) }
                    }
                }
            } }
            @if let Some((_, old, new)) = edit { (self.lines(edited(old, new).into_iter())) }
        }
    }

    fn lines<'a>(&mut self, lines: impl Iterator<Item = (&'a str, &'a str)>) -> Markup {
        let lines = lines.map_while(|(sign, line)| Some((sign, self.take(line)?)));
        html! { .edit { @for (sign, line) in lines {
            div.add[sign == "+"].del[sign == "-"] { (sign) (text::name(line)) }
        } } }
    }
}

/// Some CLIs send the whole file, so of the lines that both ends share only the nearest few are kept.
fn edited<'a>(old: &'a str, new: &'a str) -> Vec<(&'static str, &'a str)> {
    const CONTEXT: usize = 3;
    let (old, new) = (Vec::from_iter(old.split_terminator('\n')), Vec::from_iter(new.split_terminator('\n')));
    let start = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
    let end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    let (old_end, new_end) = (old.len() - end, new.len() - end);
    let parts = [
        (" ", &old[start.saturating_sub(CONTEXT)..start]),
        ("-", &old[start..old_end]),
        ("+", &new[start..new_end]),
        (" ", &old[old_end..old_end + end.min(CONTEXT)]),
    ];
    parts.into_iter().flat_map(|(sign, lines)| lines.iter().map(move |line| (sign, *line))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_edit_is_a_diff_and_no_other_field_is_hidden() {
        let edit = json!({"file_path": "a.rs", "old_string": "a\nb\nc", "new_string": "a\n<B>\nc", "replace_all": true});
        let shown = show(&edit, 1000).into_string();
        for part in [
            "<dt>file path</dt><dd><p>a.rs</p>",
            "<dt>replace all</dt><dd><p>true",
            r#"del">-b<"#,
            r#"add">+&lt;B&gt;<"#,
        ] {
            assert!(shown.contains(part), "{part} in {shown}");
        }
    }

    #[test]
    fn what_does_not_fit_is_said_to_be_left_out() {
        let long = "x".repeat(500);
        for input in [json!({"command": long}), json!([long[..90], "rm"]), json!({"diff": "+\n".repeat(500)})]
        {
            assert!(show(&input, 100).into_string().contains("only the start"), "{input}");
            assert!(!show(&input, 100_000).into_string().contains("only the start"), "{input}");
        }
    }
}
