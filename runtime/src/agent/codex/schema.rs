//! The schemas that Codex can be given. It sends each as `strict`, and the API refuses a loose one.

use serde_json::Value;

use crate::agent::json::Lenient;
use crate::agent::launch::Spec;

pub(super) fn of(spec: &Spec) -> Option<Value> {
    let schema = spec.schema.as_ref()?.to_value();
    (schema["type"] == "object" && schema["anyOf"].is_null() && is_strict(&schema)).then_some(schema)
}

/// An unknown keyword counts as loose, since the schema is then only asked for in words.
fn is_strict(schema: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return false };
    let has_type = |name: &str| schema["type"] == name || schema["type"].items().contains(&name.into());
    let is_closed = || {
        let properties = schema["properties"].as_object();
        schema["additionalProperties"] == false
            && properties.is_some_and(|all| all.len() == schema["required"].items().len())
    };
    let is_taken = |(keyword, value): (&String, &Value)| match keyword.as_str() {
        "properties" | "$defs" | "definitions" => {
            value.as_object().is_some_and(|all| all.values().all(is_strict))
        }
        "anyOf" => value.items().iter().all(is_strict),
        "items" => is_strict(value),
        "$ref" => keywords.len() == 1,
        "$schema"
        | "type"
        | "title"
        | "description"
        | "required"
        | "additionalProperties"
        | "enum"
        | "const" => true,
        _ => false,
    };
    ["type", "anyOf", "$ref"].iter().any(|keyword| keywords.contains_key(*keyword))
        && (!has_type("object") || is_closed())
        && (!has_type("array") || keywords.contains_key("items"))
        && keywords.iter().all(is_taken)
}

#[test]
fn only_a_closed_object_with_every_property_required_is_strict() {
    use serde_json::json;
    let with = |property: Value, required: &[&str]| {
        is_strict(
            &json!({"type": "object", "properties": {"a": property}, "required": required, "additionalProperties": false}),
        )
    };
    assert!(with(json!({"type": "array", "items": {"type": "string"}}), &["a"]));
    assert!(!with(json!({"type": "string"}), &[]));
    for loose in [
        json!({}),
        json!({"type": ["object", "null"]}),
        json!({"type": "array"}),
        json!({"type": "string", "not": {}}),
    ] {
        assert!(!with(loose.clone(), &["a"]), "{loose}");
    }
}
