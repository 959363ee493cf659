//! YAML to a tree that keeps every scalar as it was typed.
//!
//! A YAML library reads `1.10` as a number, which would reach a CLI as `1.1`. So the text is read
//! twice: once for its shape, and once more asking for each scalar as a string.

use std::fmt;

use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};

#[derive(Clone, Debug)]
pub enum Tree {
    Null,
    Scalar(String),
    List(Vec<Tree>),
    /// In the order written, with merge keys applied. Repeated keys are still there.
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    /// Where the key stands in the text.
    pub offset: Option<usize>,
    pub value: Tree,
}

pub fn parse(text: &str) -> Result<Tree, String> {
    let explain = |error: serde_yaml::Error| {
        let line = error.location().and_then(|at| text.lines().nth(at.line().saturating_sub(1)));
        let fix = match line.unwrap_or_default() {
            line if line.starts_with("```") => "; remove the ``` lines",
            line if line.contains('\t') => "; use spaces, not tabs",
            _ if text.contains('\u{a0}') => "; the file has no-break spaces (U+00A0), so type those again",
            _ => "",
        };
        format!("not valid YAML: {error}{fix}")
    };
    let mut found = Tree::Null;
    let documents = || serde_yaml::Deserializer::from_str(text);
    for (first, second) in documents().zip(documents()) {
        let shape = Shape::deserialize(first).map_err(explain)?;
        match (&found, Reader { shape: &shape, text }.deserialize(second).map_err(explain)?) {
            (_, Tree::Null) => {}
            (Tree::Null, tree) => found = tree,
            _ => return Err("holds two documents; remove the `---` between them".to_owned()),
        }
    }
    Ok(found)
}

enum Shape {
    Null,
    Scalar,
    List(Vec<Shape>),
    /// The shapes of the values.
    Map(Vec<Shape>),
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShapeVisitor)
    }
}

struct ShapeVisitor;

macro_rules! scalars {
    ($($visit:ident($kind:ty)),+) => {$(
        fn $visit<E>(self, _: $kind) -> Result<Shape, E> {
            Ok(Shape::Scalar)
        }
    )+};
}

impl<'de> Visitor<'de> for ShapeVisitor {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a plain value (put one that starts with `!` in quotes)")
    }

    scalars!(visit_bool(bool), visit_f64(f64), visit_str(&str));
    scalars!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    fn visit_unit<E>(self) -> Result<Shape, E> {
        Ok(Shape::Null)
    }

    fn visit_none<E>(self) -> Result<Shape, E> {
        Ok(Shape::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Shape, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Shape, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry::<IgnoredAny, Shape>().transpose());
        entries.map(|entry| Ok(entry?.1)).collect::<Result<_, _>>().map(Shape::Map)
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    shape: &'a Shape,
    text: &'a str,
}

impl<'a> Reader<'a> {
    fn children(self) -> impl Iterator<Item = Reader<'a>> {
        let shapes = match self.shape {
            Shape::List(shapes) | Shape::Map(shapes) => shapes.as_slice(),
            Shape::Null | Shape::Scalar => &[],
        };
        shapes.iter().map(move |shape| Reader { shape, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Tree;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Tree, D::Error> {
        match self.shape {
            Shape::Null => IgnoredAny::deserialize(deserializer).map(|_| Tree::Null),
            Shape::Scalar => String::deserialize(deserializer).map(Tree::Scalar),
            Shape::List(_) | Shape::Map(_) => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Tree, A::Error> {
        let items = self.children().map_while(|child| items.next_element_seed(child).transpose());
        items.collect::<Result<_, _>>().map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tree, A::Error> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        for child in self.children() {
            let Some((key, offset)) = map.next_key_seed(Key(self.text))? else { break };
            match (key.as_str(), map.next_value_seed(child)?) {
                ("<<", Tree::List(sources)) => merged.extend(sources),
                ("<<", source) => merged.push(source),
                (_, value) => entries.push(Entry { key, offset, value }),
            }
        }
        for source in merged {
            let Tree::Map(mut more) = source else {
                return Err(de::Error::custom("`<<` takes a map, such as `*name`, or a list of them"));
            };
            let present: std::collections::BTreeSet<_> = entries.iter().map(|entry| &entry.key).collect();
            more.retain(|entry| !present.contains(&entry.key));
            entries.extend(more);
        }
        Ok(Tree::Map(entries))
    }
}

/// Reads a key. One that is borrowed from the text tells its place by its address.
struct Key<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = (String, Option<usize>);

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'de> Visitor<'de> for Key<'_> {
    type Value = (String, Option<usize>);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok((key.to_owned(), None))
    }

    fn visit_borrowed_str<E>(self, key: &'de str) -> Result<Self::Value, E> {
        Ok((key.to_owned(), key.as_ptr().addr().checked_sub(self.0.as_ptr().addr())))
    }
}
