//! Shapes that both vendors' requests have.
//!
//! No request type is a tagged enum, or holds a `Value`. Either would build a tree of all that is in
//! it, which for a body of small items takes a hundred times its size.

use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde_json::json;

use crate::domain::{Part, RawJson};
use crate::limits::STOPS_MAX;

/// A list of words, such as stop sequences. No vendor takes this many.
pub type Words = TextOrList<String, STOPS_MAX>;

/// A list, for which a lone string may stand. Unlike an untagged enum, it says which item is wrong.
pub struct TextOrList<T, const ITEMS_MAX: usize = { usize::MAX }>(pub Vec<T>);

impl<T, const ITEMS_MAX: usize> Default for TextOrList<T, ITEMS_MAX> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de> + From<String>, const ITEMS_MAX: usize> Deserialize<'de>
    for TextOrList<T, ITEMS_MAX>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Items { items_max: ITEMS_MAX, item: PhantomData }).map(Self)
    }
}

struct Items<T> {
    items_max: usize,
    item: PhantomData<T>,
}

impl<'de, T: Deserialize<'de> + From<String>> Visitor<'de> for Items<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a string or a list")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Vec<T>, E> {
        Ok(Vec::new())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        Ok(vec![text.to_owned().into()])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element()? {
            if list.len() == self.items_max {
                return Err(de::Error::custom(format!(
                    "the list is over the limit of {} items",
                    self.items_max
                )));
            }
            list.push(item);
        }
        list.shrink_to_fit();
        Ok(list)
    }
}

/// For a field that may be null, but whose absence matters.
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// For a field that only some kinds of an object need.
pub fn required<T>(field: Option<T>, name: &str) -> Result<T, String> {
    field.ok_or_else(|| format!("missing field `{name}`"))
}

/// The text of content in which nothing else may stand.
pub fn only_text(parts: impl IntoIterator<Item = Part>) -> Result<String, String> {
    let texts = parts.into_iter().map(|part| match part {
        Part::Text { text } => Ok(text),
        _ => Err("a system prompt may hold only text".to_owned()),
    });
    Ok(texts.collect::<Result<Vec<_>, _>>()?.join("\n"))
}

/// What the call `id` gave, which is text and images.
pub fn result(id: String, content: impl IntoIterator<Item = Part>, failed: bool) -> Result<Part, String> {
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    for part in content {
        match part {
            Part::Text { text } => texts.push(text),
            Part::Image { url } => images.push(url),
            _ => return Err("a tool's result may hold only text and images".to_owned()),
        }
    }
    Ok(Part::Result { id, output: texts.join("\n"), failed, images })
}

/// A model may write arguments that are no JSON object, and a client then keeps them in its history
/// for good. Most APIs take only an object, so such text is put in one.
pub fn input_of(arguments: &str) -> RawJson {
    match serde_json::from_str::<RawJson>(arguments) {
        Ok(input) if input.is_object() => input,
        _ if arguments.trim().is_empty() => json!({}).into(),
        _ => json!({"unparsed_arguments": arguments}).into(),
    }
}

/// The schema of a function that names none.
pub fn no_parameters() -> RawJson {
    json!({"type": "object", "properties": {}}).into()
}
