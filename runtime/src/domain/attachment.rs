//! Files that go with a prompt.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Artifact, Message, Part, Request, Role};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Attachment {
    Text {
        name: String,
        text: String,
    },
    Image {
        name: String,
        /// A `data:` URL in base64.
        url: String,
    },
}

impl Attachment {
    pub fn name(&self) -> &str {
        let (Self::Text { name, .. } | Self::Image { name, .. }) = self;
        name
    }

    pub fn is_image(&self) -> bool {
        matches!(self, Self::Image { .. })
    }

    pub(super) fn size_bytes(&self) -> usize {
        let (Self::Text { name, text: content } | Self::Image { name, url: content }) = self;
        name.len() + content.len()
    }
}

/// The media type and the base64 of a `data:` URL.
pub fn split_data_url(url: &str) -> Option<(&str, &str)> {
    url.strip_prefix("data:")?.split_once(";base64,")
}

/// The media type of an image that models take, by how its file begins.
pub fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        _ if bytes.starts_with(b"GIF87a") || bytes.starts_with(b"GIF89a") => Some("image/gif"),
        _ if bytes.get(8..15) == Some(b"WEBPVP8") => Some("image/webp"),
        _ => None,
    }
}

/// A task's attachments. They are stored apart, since a task's record is written often.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attached {
    /// A JSON list of [`Attachment`].
    pub artifact: Artifact,
    pub has_images: bool,
}

impl Request {
    /// As an adapter takes it: texts are part of the prompt, and images are a message before it.
    pub fn with_attachments_inlined(mut self: Arc<Self>) -> Arc<Self> {
        if self.attachments.is_empty() {
            return self;
        }
        let (request, mut images) = (Arc::make_mut(&mut self), Vec::new());
        for attachment in std::mem::take(&mut request.attachments) {
            match attachment {
                Attachment::Image { url, .. } => images.push(Part::Image { url }),
                Attachment::Text { name, text } => {
                    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
                    let fence = "`".repeat(longest.max(2) + 1);
                    let text = text.strip_suffix('\n').unwrap_or(&text);
                    request.prompt += &format!("\n\nThe attached file {name}:\n{fence}\n{text}\n{fence}");
                }
            }
        }
        request.history.extend((!images.is_empty()).then_some(Message { role: Role::User, parts: images }));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_cannot_close_its_own_fence() {
        let attachments = vec![Attachment::Text { name: "a.md".into(), text: "```\nb\n".into() }];
        let request = Arc::new(Request { attachments, ..Request::new("claude", "read") });
        let prompt = &request.with_attachments_inlined().prompt;
        assert_eq!(prompt, "read\n\nThe attached file a.md:\n````\n```\nb\n````");
    }
}
