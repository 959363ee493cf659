//! The tools of a request, as plain functions. Each function remembers the tool that it stands for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::ApiError;
use crate::api::compatible::content::no_parameters;
use crate::domain::{Function, RawJson};

/// The one property of a custom tool's function, since such a tool takes a text.
pub const CUSTOM_INPUT: &str = "input";

#[derive(Deserialize)]
pub struct Tool {
    r#type: String,
    name: Option<String>,
    description: Option<String>,
    parameters: Option<RawJson>,
    format: Option<Grammar>,
    /// Those of a namespace.
    tools: Option<Vec<Tool>>,
}

#[derive(Deserialize)]
struct Grammar {
    syntax: Option<String>,
    definition: Option<String>,
}

/// A tool as its caller knows it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub name: String,
    pub namespace: Option<String>,
    pub is_custom: bool,
}

#[derive(Default)]
pub struct Tools {
    pub functions: Vec<Function>,
    /// By the function's name, for those that are in a namespace or custom.
    pub origins: BTreeMap<String, Origin>,
}

/// `functions` is the namespace of those that name none.
pub fn function_name(namespace: Option<&str>, name: &str) -> String {
    match namespace {
        None | Some("" | "functions") => name.to_owned(),
        Some(namespace) => format!("{namespace}__{name}"),
    }
}

impl Tools {
    pub fn add(&mut self, tools: Vec<Tool>, namespace: Option<&str>) -> Result<(), ApiError> {
        for Tool { r#type, name, description, parameters, format, tools } in tools {
            let (name, description) = (name.unwrap_or_default(), description.unwrap_or_default());
            let parameters = match r#type.as_str() {
                "function" => parameters.unwrap_or_else(no_parameters),
                "custom" => custom_parameters(format),
                "namespace" if namespace.is_none() => {
                    self.add(tools.unwrap_or_default(), Some(&name))?;
                    continue;
                }
                // Codex always offers these. A model is free not to search, and no function is deferred.
                "web_search" | "tool_search" => continue,
                other => {
                    let message =
                        format!("`tools` cannot hold the vendor's own `{other:.64}`; offer a function");
                    return Err(ApiError::unsupported(message).about("tools"));
                }
            };
            let (function, is_custom) = (function_name(namespace, &name), r#type == "custom");
            if is_custom || namespace.is_some() {
                let origin = Origin { name, namespace: namespace.map(str::to_owned), is_custom };
                self.origins.insert(function.clone(), origin);
            }
            self.functions.push(Function { name: function, description, parameters });
        }
        Ok(())
    }
}

fn custom_parameters(format: Option<Grammar>) -> RawJson {
    let description = match format {
        Some(Grammar { syntax: Some(syntax), definition: Some(definition) }) => {
            format!("The tool's whole input, in this {syntax} grammar:\n{definition}")
        }
        _ => "The tool's whole input.".to_owned(),
    };
    let input = json!({"type": "string", "description": description});
    json!({"type": "object", "properties": {CUSTOM_INPUT: input}, "required": [CUSTOM_INPUT]}).into()
}
