//! Finding the agent's JSON answer, and holding it to a schema.
//!
//! Models are given the strict schema. Answers are held to a looser one, in which keys may be
//! missing or extra, because not every agent is a model that a schema can bind.

use serde_json::Value;

pub(super) fn find(structured: Option<Value>, message: &str, schema: &Value) -> Option<Value> {
    let mut answer = structured.or_else(|| last_object(message.trim()))?;
    // A line of JSON logging is no answer, and has none of the keys that were asked for.
    if !schema["properties"].as_object().is_none_or(|known| known.keys().any(|key| answer.get(key).is_some()))
    {
        return None;
    }
    drop_misfits(&mut answer, schema);
    fits_loosely(&answer, schema).then_some(answer)
}

fn fits_loosely(value: &Value, schema: &Value) -> bool {
    let mut schema = schema.clone();
    loosen(&mut schema);
    jsonschema::validator_for(&schema).is_ok_and(|validator| validator.is_valid(value))
}

/// Finds the last JSON object in the message that has a line, or a run of lines, to itself.
fn last_object(message: &str) -> Option<Value> {
    if let Ok(whole @ Value::Object(_)) = serde_json::from_str(message) {
        return Some(whole);
    }
    let mut last = None;
    let mut rest = message;
    while !rest.is_empty() {
        let start = rest.trim_start();
        let mut used = 0;
        if start.starts_with('{') {
            let mut values = serde_json::Deserializer::from_str(start).into_iter::<Value>();
            if let Some(Ok(object)) = values.next() {
                used = values.byte_offset();
                if start[used..].lines().next().is_none_or(|after| after.trim().is_empty()) {
                    last = Some(object);
                }
            }
        }
        rest = start[used..].split_once('\n').map_or("", |(_, next)| next);
    }
    last
}

/// Makes the schema's optional keys required, because Codex's API accepts no schema with optional keys.
pub(super) fn all_required(mut schema: Value) -> Value {
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.values_mut().for_each(|property| *property = all_required(property.take()));
        schema["required"] = properties.keys().cloned().collect();
    }
    if let Some(items) = schema.get_mut("items") {
        *items = all_required(items.take());
    }
    schema
}

fn loosen(schema: &mut Value) {
    match schema {
        Value::Object(keywords) => {
            // A property may have the same name as one of these keywords, so the type of the value tells them apart.
            keywords.retain(|key, value| match key.as_str() {
                "required" => !value.is_array(),
                "additionalProperties" => !value.is_boolean(),
                _ => true,
            });
            keywords.values_mut().for_each(loosen);
        }
        Value::Array(items) => items.iter_mut().for_each(loosen),
        _ => {}
    }
}

/// Drops a key whose value is `null` where the schema wants one other type. An optional key whose value has the wrong
/// shape is dropped too, so that a custom agent's slip in a side remark does not cost its whole answer.
fn drop_misfits(answer: &mut Value, schema: &Value) {
    match answer {
        Value::Object(fields) => fields.retain(|key, value| {
            let is_required =
                schema["required"].as_array().is_some_and(|keys| keys.iter().any(|it| it == key));
            let Some(schema) = schema["properties"].get(key) else { return true };
            drop_misfits(value, schema);
            let is_stray_null = value.is_null() && schema["type"].as_str().is_some_and(|kind| kind != "null");
            !is_stray_null && (is_required || fits_loosely(value, schema))
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| drop_misfits(item, &schema["items"])),
        _ => {}
    }
}

/// Hides the lines of a JSON answer among an agent's own words, because the code that asked for the answer reports it.
#[derive(Default)]
pub(super) struct AnswerFilter {
    is_inside: bool,
}

impl AnswerFilter {
    pub fn hides(&mut self, line: &str) -> bool {
        let text = line.trim();
        let starts =
            text == "{" || text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));
        let goes_on =
            self.is_inside && (text.starts_with(['"', '[', ']', '}']) || line.starts_with([' ', '\t']));
        self.is_inside = starts || goes_on;
        self.is_inside || text.starts_with("```")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_last_object_is_the_answer_if_it_fits() {
        let schema = json!({
            "type": "object",
            "properties": {"status": {"enum": ["done", "blocked"]}, "note": {"type": "string"}, "tags": {"type": "array"}},
            "required": ["status", "note"],
            "additionalProperties": false,
        });
        let done = Some(json!({"status": "done"}));
        let nested = Some(json!({"status": "done", "more": [{"status": "blocked"}]}));
        for (message, expected) in [
            (r#"{"status":"done"}"#, &done),
            ("```json\n{\n  \"status\": \"done\"\n}\n```", &done),
            ("{\"status\":\"blocked\"}\r\nwait\r\n  {\"status\":\"done\"}\r\nbye", &done),
            ("{ broken\n{\"status\":\"done\",\"note\":null}", &done),
            ("So:\n{\"status\": \"done\", \"more\": [\n{\"status\": \"blocked\"}\n]}\nBye", &nested),
            ("{\"status\":\"done\"}\n{\"status\":\"maybe\"}", &None),
            ("{\"status\":\"done\"} is what I would say", &None),
            (r#"{"status":"done","note":7}"#, &None),
            (r#"{"status":"done","tags":"none"}"#, &done),
            (r#"{"level":"info"}"#, &None),
            ("[1]\n한{", &None),
            ("", &None),
        ] {
            assert_eq!(&find(None, message, &schema), expected, "{message}");
        }
        assert_eq!(find(done.clone(), r#"{"status":"blocked"}"#, &schema), done);
    }
}
