//! The options that `iop run` and `iop task` share, and values that people type.

use std::io::Read;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

use super::Stop;
use crate::domain::{Attachment, image_type};
use crate::limits::{ATTACHMENTS_MAX, MIB, PROMPT_BYTES_MAX, WAIT_SEC_MAX};

#[derive(clap::Args, Default)]
pub struct AgentOptions {
    /// The model, by the agent's own name for it [default: the agent's]
    #[arg(long)]
    pub model: Option<String>,
    /// How hard the model thinks, such as low, medium or high [default: the agent's]
    #[arg(long, value_name = "LEVEL")]
    pub effort: Option<String>,
    /// An image or a text file that goes with the prompt. Repeatable
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
}

impl AgentOptions {
    pub fn attachments(&self) -> Result<Vec<Attachment>, Stop> {
        if self.attach.len() > ATTACHMENTS_MAX {
            return Err(Stop::Usage(format!("at most {ATTACHMENTS_MAX} files can be attached")));
        }
        // Base64 makes an image a third larger.
        let mut room = PROMPT_BYTES_MAX / 4 * 3;
        let read = |path: &PathBuf| {
            attachment(path, &mut room)
                .map_err(|why| Stop::Usage(format!("cannot attach {}: {why}", path.display())))
        };
        self.attach.iter().map(read).collect()
    }
}

fn attachment(path: &Path, room: &mut usize) -> Result<Attachment, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(*room as u64 + 1).read_to_end(&mut bytes));
    *room = room.checked_sub(read.map_err(|error| error.to_string())?).ok_or_else(|| {
        format!("attachments may have {} MiB in all; make it smaller", PROMPT_BYTES_MAX / 4 * 3 / MIB)
    })?;
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    if let Some(kind) = image_type(&bytes) {
        return Ok(Attachment::Image {
            name,
            url: format!("data:{kind};base64,{}", BASE64_STANDARD.encode(bytes)),
        });
    }
    match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => {
            Ok(Attachment::Text { name, text: text.trim_start_matches('\u{feff}').to_owned() })
        }
        _ => Err("it is neither text in UTF-8 nor a PNG, JPEG, GIF or WebP image; save it as one of those"
            .to_owned()),
    }
}

/// Seconds, or such as `90m`, `8h` or `2d`.
fn duration(text: &str) -> Option<SignedDuration> {
    let with_units =
        || text.trim().parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
    text.trim().parse().map(SignedDuration::from_secs).ok().or_else(with_units)
}

pub fn wait_sec(text: &str) -> Result<u32, String> {
    let seconds = duration(text).and_then(|duration| u32::try_from(duration.as_secs()).ok());
    let advice = || format!("give a time of up to {}d, such as 90s, 30m or 8h", WAIT_SEC_MAX / 86_400);
    seconds.filter(|seconds| *seconds <= WAIT_SEC_MAX).ok_or_else(advice)
}

/// So long ago, or a date with or without a time. With no zone, that is on the local clock.
pub fn past_time(text: &str) -> Result<Timestamp, &'static str> {
    let local = || TimeZone::system().to_timestamp(text.trim().parse::<DateTime>().ok()?).ok();
    let ago = || Timestamp::now().checked_sub(duration(text)?.unsigned_abs()).ok();
    text.trim()
        .parse()
        .ok()
        .or_else(local)
        .or_else(ago)
        .ok_or("give a time such as 8h, 2d, 2026-12-24 or \"2026-12-24 18:00\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_read_as_people_type_it() {
        assert_eq!(
            ["0", "90", "30m", "1h30m", "8 hours", "2d"].map(|it| wait_sec(it).unwrap()),
            [0, 90, 1800, 5400, 28_800, 172_800]
        );
        assert!(["", "-1", "8d", "soon", "1 month"].iter().all(|it| wait_sec(it).is_err()));
    }

    #[test]
    fn a_past_time_is_a_date_or_an_age() {
        assert_eq!(past_time("2026-12-24T18:00:00Z").unwrap().as_second(), 1_798_135_200);
        let (day, evening) = (past_time("2026-12-24").unwrap(), past_time("2026-12-24 18:00").unwrap());
        assert_eq!(evening.duration_since(day), SignedDuration::from_hours(18));
        assert!(past_time("2h").unwrap() < past_time("1h ago").unwrap() && past_time("lately").is_err());
    }
}
