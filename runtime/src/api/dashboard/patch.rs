//! A patch of git's, as files and numbered lines.

use crate::display::LineKind;

pub struct File<'a> {
    pub path: String,
    pub renamed_from: Option<String>,
    /// Such as `new` or `binary`.
    pub remarks: Vec<&'static str>,
    pub lines: Vec<Line<'a>>,
}

#[derive(Debug, PartialEq)]
pub struct Line<'a> {
    pub kind: LineKind,
    /// Its number before the change, and after it.
    pub old: Option<u64>,
    pub new: Option<u64>,
    /// With its sign.
    pub text: &'a str,
}

const REMARKS: [(&str, &str); 6] = [
    ("new file mode", "new"),
    ("new file mode 100755", "executable"),
    ("new file mode 120000", "symbolic link"),
    ("deleted file mode", "deleted"),
    ("new mode", "mode changed"),
    ("GIT binary patch", "binary"),
];

pub fn parse(patch: &str) -> Vec<File<'_>> {
    let (mut files, mut kind, mut numbers) = (Vec::<File>::new(), LineKind::Header, [0, 0]);
    for text in patch.split_terminator('\n') {
        kind = LineKind::of(text, kind);
        if let Some(paths) = text.strip_prefix("diff --git ") {
            files.push(File {
                path: second_path(paths),
                renamed_from: None,
                remarks: Vec::new(),
                lines: Vec::new(),
            });
        }
        let Some(file) = files.last_mut() else { continue };
        let mut next = |side: usize| {
            let number: u64 = numbers[side];
            numbers[side] = number.saturating_add(1);
            Some(number)
        };
        let (old, new) = match kind {
            LineKind::Header | LineKind::BinaryStart => {
                if let Some(path) = text.strip_prefix("rename from ") {
                    file.renamed_from = Some(unquote(path));
                } else if let Some(path) = text.strip_prefix("rename to ") {
                    file.path = unquote(path);
                }
                file.remarks
                    .extend(REMARKS.iter().filter(|(start, _)| text.starts_with(start)).map(|it| it.1));
                continue;
            }
            LineKind::Binary => continue,
            LineKind::HunkStart => {
                let start = |sign| text.split_once(sign)?.1.split([',', ' ']).next()?.parse().ok();
                numbers = ['-', '+'].map(|sign| start(sign).unwrap_or(0));
                (None, None)
            }
            LineKind::Context if text.starts_with('\\') => (None, None),
            LineKind::Context => (next(0), next(1)),
            LineKind::Removed => (next(0), None),
            LineKind::Added => (None, next(1)),
        };
        file.lines.push(Line { kind, old, new, text });
    }
    files
}

/// Of `a/PATH b/PATH`. The two are equally long but in a rename, whose next lines name them.
fn second_path(both: &str) -> String {
    let path = unquote(both.get(both.len() / 2 + 1..).unwrap_or(both));
    path.strip_prefix("b/").unwrap_or(&path).to_owned()
}

/// git quotes an odd name as C does, with each byte that is not ASCII in octal.
fn unquote(name: &str) -> String {
    let Some(quoted) = name.strip_prefix('"').and_then(|it| it.strip_suffix('"')) else {
        return name.to_owned();
    };
    let (mut bytes, mut rest) = (Vec::new(), quoted.as_bytes());
    while let [first, after @ ..] = rest {
        let (byte, after) = match (first, after) {
            (b'\\', [a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..]) => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), after)
            }
            (b'\\', [letter, after @ ..]) => (
                b"abtnvfr".iter().position(|it| it == letter).map_or(*letter, |place| 7 + place as u8),
                after,
            ),
            _ => (*first, after),
        };
        bytes.push(byte);
        rest = after;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_numbered_on_both_sides_and_names_are_unquoted() {
        let patch = concat!(
            "diff --git a/a b/c b/a b/c\n--- a/a b/c\n+++ b/a b/c\n@@ -7,2 +9,2 @@ fn f(-1)\n x\n--- y\n\\ No newline\n+z\r\n",
            "diff --git \"a/\\355\\225\\234\\n\\\"\" \"b/\\355\\225\\234\\n\\\"\"\nnew file mode 100755\nGIT binary patch\n@@\n",
            "diff --git a/old b/much newer\nrename from old\nrename to much newer\n",
        );
        let [text, binary, renamed] = &parse(patch)[..] else { panic!("there are three files") };
        assert_eq!((renamed.renamed_from.as_deref(), renamed.path.as_str()), (Some("old"), "much newer"));
        assert_eq!((text.path.as_str(), binary.path.as_str()), ("a b/c", "한\n\""));
        assert_eq!((&binary.remarks[..], binary.lines.len()), (&["new", "executable", "binary"][..], 0));
        let numbers = Vec::from_iter(text.lines.iter().map(|line| (line.old, line.new)));
        assert_eq!(
            numbers,
            [(None, None), (Some(7), Some(9)), (Some(8), None), (None, None), (None, Some(10))]
        );
        assert_eq!(text.lines[4].text, "+z\r");
    }
}
