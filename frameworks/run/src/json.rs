//! A job as JSON. Its keys are read off the fields of [`JobSpec`], and its values go through their flags' parsers.
//!
//! So a new flag is a new key, with the same default, checks and description.

use std::any::TypeId;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Arg, ArgAction, Args, Command, FromArgMatches};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tender_framework_base::detach;
use tender_sdk::{Amount, ImageName};

use crate::setup::Setup;
use crate::spec::JobSpec;
use crate::sweep::{self, Sweep};

/// The keys that hold what `tender run` reads from a file or from its standard input, with their types and descriptions.
const CONTENT_KEYS: [(&str, &str, &str); 3] = [
    (
        "each",
        "array",
        "Run a task for each of these items. The item replaces {} in the command, and is in TENDER_ITEM",
    ),
    (
        "each_row",
        "string",
        "Run a task for each row of this CSV text. Each cell replaces {COLUMN} in the command, and is in TENDER_ITEM_COLUMN",
    ),
    ("stdin", "string", "The standard input of the first task"),
];

impl Setup {
    /// Reads a job that names no file of this machine.
    pub fn from_json(mut object: Map<String, Value>) -> Result<Self> {
        let items: Option<Vec<String>> = take(&mut object, "each")?;
        let (rows, input): (Option<String>, Option<String>) =
            (take(&mut object, "each_row")?, take(&mut object, "stdin")?);
        let spec = JobSpec::from_json(&object)?;
        let sweep = match (items, rows) {
            (Some(_), Some(_)) => bail!("give only one of `each` and `each_row`"),
            (Some(items), None) => {
                Some(Sweep::of_items(items.iter().map(String::as_str), &spec.command).context("each")?)
            }
            (None, Some(rows)) => Some(
                sweep::decode(rows.as_bytes())
                    .and_then(|rows| Sweep::of_rows(&rows, &spec.command))
                    .context("each_row")?
                    .0,
            ),
            (None, None) => None,
        };
        Ok(Setup { stored_input: input.unwrap_or_default().into(), ..Setup::new(spec, sweep)? })
    }

    /// The JSON Schema of what [`Setup::from_json`] reads.
    pub fn schema() -> Value {
        let of_flag = |flag: &Arg| {
            let default =
                flag.get_default_values().first().map(|value| format!(" [default: {}]", value.display()));
            let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
            property(flag.get_id().as_str(), json_type(flag), &(help + &default.unwrap_or_default()))
        };
        let of_content = CONTENT_KEYS.map(|(key, kind, description)| property(key, kind, description));
        json!({
            "type": "object",
            "description": "Each key means what its flag does for `tender run`. Sizes are in MiB.",
            "properties": Map::from_iter(flags().get_arguments().map(of_flag).chain(of_content)),
            "additionalProperties": false,
            "examples": [{"command": ["sh", "-c", "echo $TENDER_TASK_INDEX"], "count": 2}],
        })
    }
}

fn take<T: DeserializeOwned>(object: &mut Map<String, Value>, key: &'static str) -> Result<Option<T>> {
    serde_json::from_value(object.remove(key).unwrap_or_default()).context(key)
}

/// The schema of one key.
fn property(key: &str, kind: &str, description: &str) -> (String, Value) {
    let mut schema = match kind {
        "array" => json!({"type": "array", "items": {"type": "string"}}),
        "object" => json!({"type": "object", "additionalProperties": {"type": "string"}}),
        other => json!({"type": other}),
    };
    schema["description"] = description.into();
    (key.into(), schema)
}

impl JobSpec {
    fn from_json(object: &Map<String, Value>) -> Result<Self> {
        let flags = flags();
        let mut named = Vec::new();
        let mut positional = Vec::new();
        for (key, value) in object {
            let flag = flags.get_arguments().find(|flag| flag.get_id() == key);
            let flag = flag.with_context(|| format!("unknown field `{key}`"))?;
            let values = values_of(flag, value).with_context(|| key.clone())?;
            match flag.get_long() {
                Some(long) if value == true => named.push(format!("--{long}")),
                Some(long) => named.extend(values.iter().map(|value| format!("--{long}={value}"))),
                None => positional = values,
            }
        }
        // An image's flag would take a relative path to be in this process's directory, and name that in its errors.
        let image = object.get("image").and_then(Value::as_str).map(str::parse::<ImageName>).transpose()?;
        ensure!(image.is_some() || !positional.is_empty(), "a job needs a `command`, or an `image`");

        let words = named.into_iter().chain(["--".into()]).chain(positional);
        let matches = flags.try_get_matches_from(words).map_err(|error| brief(&error))?;
        Ok(JobSpec::from_arg_matches(&matches)?)
    }
}

/// The flags of [`JobSpec`], as a command of their own.
fn flags() -> Command {
    JobSpec::augment_args(Command::new("").no_binary_name(true).group(detach::group()))
}

/// The JSON Schema type of a flag's key.
fn json_type(flag: &Arg) -> &'static str {
    let parsed = flag.get_value_parser().type_id();
    match flag.get_action() {
        ArgAction::SetTrue => "boolean",
        ArgAction::Append if parsed == TypeId::of::<(String, String)>() => "object",
        ArgAction::Append => "array",
        _ if parsed == TypeId::of::<u64>() || parsed == TypeId::of::<u32>() => "integer",
        _ if parsed == TypeId::of::<Amount>() => "number",
        _ => "string",
    }
}

/// The text of each value that a key gives its flag.
fn values_of(flag: &Arg, value: &Value) -> Result<Vec<String>> {
    let text = |value: &Value| value.as_str().map(String::from).context("expected a string");
    let pair = |(name, value): (&String, &Value)| {
        ensure!(!name.contains('='), "{name:?} cannot be the name of a variable or a label");
        Ok(format!("{name}={}", text(value)?))
    };
    match (json_type(flag), value) {
        (_, Value::Null) | ("boolean", Value::Bool(_)) => Ok(Vec::new()),
        // A float is written out in full, since no flag takes an exponent.
        ("number", Value::Number(number)) => Ok(number.as_f64().iter().map(f64::to_string).collect()),
        ("integer", Value::Number(number)) => Ok(vec![number.to_string()]),
        ("string", Value::String(string)) => Ok(vec![string.clone()]),
        ("array", Value::Array(items)) => items.iter().map(text).collect(),
        ("object", Value::Object(pairs)) => pairs.iter().map(pair).collect(),
        (expected, _) => bail!("expected a JSON {expected}"),
    }
}

/// Keeps only the cause of one of clap's errors. What follows the cause is advice for the command line.
fn brief(error: &clap::Error) -> anyhow::Error {
    let text = error.render().to_string();
    anyhow!("{}", text.split("\n\n").next().unwrap_or_default().trim().trim_start_matches("error: "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(job: Value) -> Result<Value, String> {
        let spec = JobSpec::from_json(job.as_object().unwrap()).map_err(|error| format!("{error:#}"))?;
        Ok(serde_json::to_value(spec).unwrap())
    }

    #[test]
    fn keys_give_the_job_that_their_flags_do() {
        let words =
            "--count 3 --cpus 0.5 --gang --env A=b=c --name=--gang --prefer a1 --prefer a2 -- --count 1";
        let typed = JobSpec::from_arg_matches(&flags().get_matches_from(words.split(' '))).unwrap();
        let job = json!({
            "count": 3, "cpus": 0.5, "gang": true, "no_entrypoint": false, "env": {"A": "b=c"}, "name": "--gang",
            "prefer": ["a1", "a2"], "pool": null, "command": ["--count", "1"],
        });
        assert_eq!(read(job), Ok(serde_json::to_value(typed).unwrap()));
    }

    #[test]
    fn a_relative_image_is_refused_as_it_was_written() {
        let here = std::env::current_dir().unwrap().display().to_string();
        for image in ["./app", "oci:app", "./\u{1}"] {
            let error = read(json!({"image": image})).unwrap_err();
            assert!(error.contains("is not an image") && !error.contains(&here), "{error}");
        }
    }

    #[test]
    fn a_value_of_the_wrong_type_is_named() {
        assert_eq!(read(json!({"count": "3"})).unwrap_err(), "count: expected a JSON integer");
        assert_eq!(read(json!({"name": true})).unwrap_err(), "name: expected a JSON string");
        assert_eq!(read(json!({"command": [1]})).unwrap_err(), "command: expected a string");
        assert_eq!(read(json!({"registry_auth": "/x"})).unwrap_err(), "unknown field `registry_auth`");
    }
}
