//! A schema or a forced call: how it is asked for in words, and whether an answer meets it.

use std::collections::BTreeMap;

use jsonschema::Validator;
use serde_json::Value;

use crate::domain::{Body, ErrorKind, Failure, Function, RawJson, Request, ToolChoice};
use crate::host::Random;

/// How much of a refused answer the model is shown again.
const QUOTED_BYTES_MAX: usize = 64 << 10;
/// A fault quotes the value that it is about.
const FAULT_CHARS_MAX: usize = 500;

pub struct Demand<'a> {
    request: &'a Request,
    kind: Kind<'a>,
}

enum Kind<'a> {
    /// The text fits, unless the model calls a function first.
    Text(&'a RawJson, Validator),
    /// The model calls one of these, by name, and its input fits.
    Call(BTreeMap<&'a str, Validator>),
    /// For a target that takes no functions: the text is the input of a call with this id.
    TextAsCall(&'a Function, Validator, String),
}

impl<'a> Demand<'a> {
    pub fn of(
        request: &'a Request,
        takes_functions: bool,
        random: &dyn Random,
    ) -> Result<Option<Self>, Failure> {
        let of_input =
            |function: &Function| validator(&function.parameters, &format!("the tool {}", function.name));
        let kind = match (request.only_call(), &request.response_schema) {
            (Some(only), _) if !takes_functions => {
                Kind::TextAsCall(only, of_input(only)?, format!("call_{:.24}", random.token()))
            }
            (only, _) if request.tool_choice.forces_call() => {
                let offered = only.map_or(&request.functions[..], std::slice::from_ref).iter();
                Kind::Call(
                    offered
                        .map(|it| Ok((it.name.as_str(), of_input(it)?)))
                        .collect::<Result<_, Failure>>()?,
                )
            }
            (_, Some(schema)) => Kind::Text(schema, validator(schema, "the answer")?),
            (_, None) => return Ok(None),
        };
        Ok(Some(Self { request, kind }))
    }

    /// Its `response_schema` is for an agent that has a way of its own to be given one.
    pub fn first_request(&self) -> Request {
        let fits = |schema: &RawJson| {
            format!(
                "Give your final answer as one JSON value that fits the schema below: through your tool for \
                 structured output if you have one, and otherwise as text, with no prose and no code fence.\n{schema}"
            )
        };
        let mut request =
            Request { tool_choice: ToolChoice::Auto, response_schema: None, ..self.request.clone() };
        let instruction = match &self.kind {
            Kind::Text(schema, _) => {
                request.response_schema = Some((*schema).clone());
                fits(schema)
            }
            Kind::Call(offered) => {
                request.functions.retain(|function| offered.contains_key(function.name.as_str()));
                let names = Vec::from_iter(offered.keys().copied()).join(" or ");
                format!(
                    "You must answer the last message by calling the tool {names}. Do not answer in text."
                )
            }
            Kind::TextAsCall(Function { name, description, parameters }, ..) => {
                request.functions.clear();
                format!("Your answer is the input of a call of `{name}`. {description}\n{}", fits(parameters))
            }
        };
        with_instruction(request, &instruction)
    }

    /// The agent's own tools are off, so that nothing it did the first time is done again.
    pub fn second_request(&self, said: &str, fault: &str) -> Request {
        let said = Value::from(&said[..said.floor_char_boundary(QUOTED_BYTES_MAX)]);
        let instruction = format!(
            "You have answered the last message once already, with this text: {said}\n\
             That was refused, because {fault}. Answer again, as is asked above."
        );
        with_instruction(
            Request { agentic: false, response_schema: None, ..self.first_request() },
            &instruction,
        )
    }

    /// The text and the calls to hand over, or else what is wrong.
    pub fn check(&self, text: &str, calls: &[Body]) -> Result<(String, Vec<Body>), String> {
        match &self.kind {
            Kind::Text(..) if !calls.is_empty() => Ok((String::new(), calls.to_vec())),
            Kind::Text(_, schema) => read(text, schema).map(|(json, _)| (json.to_owned(), Vec::new())),
            Kind::Call(_) if calls.is_empty() => {
                Err("it made no call, though `tool_choice` demands one".to_owned())
            }
            Kind::Call(offered) => {
                for call in calls {
                    let Body::ToolCall { name, input, .. } = call else { continue };
                    let schema = offered
                        .get(name.as_str())
                        .ok_or_else(|| format!("it called {name}, which is not offered"))?;
                    fit(input, schema, &format!("its input for {name}"))?;
                }
                Ok((String::new(), calls.to_vec()))
            }
            Kind::TextAsCall(function, schema, id) => {
                let (_, input) = read(text, schema)?;
                if !input.is_object() {
                    return Err("its answer is no JSON object".to_owned());
                }
                let (id, name) = (id.clone(), function.name.clone());
                Ok((
                    String::new(),
                    vec![Body::ToolCall { id, name, input, caller: true, provider_state: None }],
                ))
            }
        }
    }
}

fn with_instruction(request: Request, instruction: &str) -> Request {
    let system = Vec::from_iter(request.system.as_deref().into_iter().chain([instruction])).join("\n\n");
    Request { system: Some(system), ..request }
}

fn validator(schema: &RawJson, of_what: &str) -> Result<Validator, Failure> {
    jsonschema::validator_for(&schema.to_value()).map_err(|error| {
        let message = format!(
            "the schema of {of_what} cannot be used: {:.FAULT_CHARS_MAX$}; mend it, and let no `$ref` point outside it",
            error.to_string()
        );
        Failure::new(ErrorKind::Invalid, message)
    })
}

/// The JSON of a text, which may stand in a code fence.
fn read<'t>(text: &'t str, schema: &Validator) -> Result<(&'t str, Value), String> {
    let text = text.trim();
    let fenced = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let json = fenced.map_or(text, |inside| inside.strip_prefix("json").unwrap_or(inside).trim());
    let value = serde_json::from_str(json).map_err(|error| format!("its answer is not JSON ({error})"))?;
    fit(&value, schema, "its answer").map(|()| (json, value))
}

fn fit(value: &Value, schema: &Validator, what: &str) -> Result<(), String> {
    schema.validate(value).map_err(|error| {
        let fault = format!("at `#{}`, {error}", error.instance_path());
        format!("{what} does not fit the schema ({fault:.FAULT_CHARS_MAX$})")
    })
}
