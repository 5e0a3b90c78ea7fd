//! Mesos's mapping of its messages to JSON.
//!
//! A call or an event is `{"type": "X", "x": PAYLOAD}`. Here it is an enum whose variants are named in snake case.

mod lenient;
#[cfg(test)]
mod tests;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tender_protocol::Reason;

use crate::limits::MESOS_CALL_VALUES;
use lenient::Lenient;

/// Reads a call: the fields beside its payload, and the payload.
pub fn read_call<Head: DeserializeOwned, Call: DeserializeOwned>(
    body: &[u8],
) -> Result<(Head, Call), String> {
    // A value of two bytes takes many times that in memory.
    if body.iter().filter(|byte| b",[{".contains(byte)).count() > MESOS_CALL_VALUES {
        return Err(format!("a call can hold at most {MESOS_CALL_VALUES} values"));
    }
    let mut fields: Map<String, Value> = serde_json::from_slice(body)
        .map_err(|error| Reason::text(format!("the body is not a JSON object: {error}")))?;
    let kind = fields.get("type").and_then(Value::as_str).ok_or("the call has no `type`")?;
    if kind.contains(char::is_lowercase) {
        return Err("a call's `type` is written in capitals".into());
    }
    let key = kind.to_lowercase();
    let payload = fields.remove(&key).unwrap_or_default();
    let call = read(Map::from_iter([(key, payload)]).into())
        .map_err(|why| format!("in the call's payload, {why}"))?;
    Ok((read(fields.into())?, call))
}

/// Reads a message leniently. An error names the field.
pub fn read<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    serde_path_to_error::deserialize(Lenient(value)).map_err(Reason::text)
}

/// Writes a message, without the fields that are unset or empty lists.
pub fn write(message: &impl Serialize) -> Value {
    let mut value = serde_json::to_value(message).expect("the keys of every map are text");
    prune(&mut value);
    value
}

fn prune(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                prune(item);
            }
        }
        Value::Object(fields) => fields.retain(|_, field| {
            prune(field);
            !field.is_null() && field.as_array().is_none_or(|list| !list.is_empty())
        }),
        _ => {}
    }
}

/// Writes an event, with the `type` that names its payload.
pub fn write_event(event: &impl Serialize) -> Value {
    let (kind, mut fields) = match write(event) {
        Value::Object(fields) => (fields.keys().next().cloned(), fields),
        without_payload => (without_payload.as_str().map(String::from), Map::new()),
    };
    fields.insert("type".into(), kind.map(|kind| kind.to_uppercase()).into());
    fields.into()
}

/// Whether a field that is kept as JSON holds nothing but defaults.
pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.iter().all(is_blank),
        Value::Object(fields) => fields.values().all(is_blank),
        Value::String(text) => text.is_empty() || text == "false",
        _ => false,
    }
}
