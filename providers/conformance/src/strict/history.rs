//! Reading a request in the same way on each protocol.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Chat,
    Responses,
    Messages,
}

pub struct Call<'a> {
    pub vendor: &'a str,
    pub protocol: Protocol,
    pub model: &'a str,
    pub body: &'a Value,
}

/// A call to a tool, or its result.
pub enum Exchange<'a> {
    Asked(&'a str),
    Answered(&'a str, &'a Value),
}

impl Protocol {
    pub fn at(path: &str) -> Option<Self> {
        let ends =
            [("/chat/completions", Self::Chat), ("/responses", Self::Responses), ("/v1/messages", Self::Messages)];
        ends.into_iter().find(|(end, _)| path.ends_with(end)).map(|(_, protocol)| protocol)
    }
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().or_else(|| list(value).last()?["text"].as_str()).unwrap_or_default()
}

impl<'a> Call<'a> {
    pub fn has(&self, field: &str) -> bool {
        self.body.get(field).is_some()
    }

    pub fn is_one_of(&self, families: &[&str]) -> bool {
        families.iter().any(|family| self.model.contains(family))
    }

    pub fn history(&self) -> &'a [Value] {
        list(&self.body[if self.protocol == Protocol::Responses { "input" } else { "messages" }])
    }

    pub fn replies(&self) -> impl Iterator<Item = &'a Value> {
        self.history().iter().filter(|message| message["role"] == "assistant")
    }

    pub fn prompt(&self) -> String {
        let first = self.history().iter().find(|message| message["role"] == "user");
        let content = first.map_or(&self.body["input"], |message| &message["content"]);
        content.as_str().into_iter().chain(list(content).iter().map(|part| text(&part["text"]))).collect()
    }

    /// Each image, with its message's role.
    pub fn images(&self) -> impl Iterator<Item = (&'a str, &'a Value)> {
        let parts = |message: &'a Value| list(&message["content"]).iter().map(|part| (text(&message["role"]), part));
        self.history().iter().flat_map(parts).filter(|(_, part)| text(&part["type"]).contains("image"))
    }

    pub fn effort(&self) -> Option<&'a str> {
        let places = ["/reasoning_effort", "/reasoning/effort", "/output_config/effort"];
        places.into_iter().find_map(|place| self.body.pointer(place)?.as_str())
    }

    /// Each tool's name and the schema of its arguments.
    pub fn tools(&self) -> impl Iterator<Item = (&'a str, &'a Value)> {
        let schema = if self.protocol == Protocol::Messages { "input_schema" } else { "parameters" };
        let definitions = list(&self.body["tools"]).iter().map(|tool| tool.get("function").unwrap_or(tool));
        definitions.map(move |tool| (text(&tool["name"]), &tool[schema]))
    }

    /// The schema that the server is asked to enforce.
    pub fn enforced_schema(&self) -> Option<&'a Value> {
        let places = ["/response_format/json_schema/schema", "/text/format/schema", "/output_config/format/schema"];
        places.into_iter().find_map(|place| self.body.pointer(place))
    }

    pub fn exchanges(&self) -> Vec<Exchange<'a>> {
        let mut exchanges = Vec::new();
        for message in self.history() {
            exchanges.extend(list(&message["tool_calls"]).iter().map(|call| Exchange::Asked(text(&call["id"]))));
            if message["role"] == "tool" {
                exchanges.push(Exchange::Answered(text(&message["tool_call_id"]), &message["content"]));
            }
            exchanges.extend([message].into_iter().chain(list(&message["content"])).filter_map(|part| {
                Some(match text(&part["type"]) {
                    "function_call" => Exchange::Asked(text(&part["call_id"])),
                    "function_call_output" => Exchange::Answered(text(&part["call_id"]), &part["output"]),
                    "tool_use" => Exchange::Asked(text(&part["id"])),
                    "tool_result" => Exchange::Answered(text(&part["tool_use_id"]), &part["content"]),
                    _ => return None,
                })
            }));
        }
        exchanges
    }

    /// How many replies have called tools so far.
    pub fn turn(&self) -> usize {
        let exchanges = self.exchanges();
        exchanges.windows(2).filter(|pair| matches!(pair, [Exchange::Asked(_), Exchange::Answered(..)])).count()
    }
}
