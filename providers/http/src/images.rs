//! A message that has images, on each protocol.

use atlas_provider_sdk::{Image, Message};
use serde_json::{Value, json};

/// Without it, OpenAI's newest models take an image at its full size, for up to twelve times the tokens.
const DETAIL: &str = "high";

fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.media_type, image.base64)
}

/// The images come first, as vendors advise, each after its name if there are several.
fn parts(message: &Message, text_type: &str, part: impl Fn(&Image) -> Value) -> Vec<Value> {
    let text = |text: &str| json!({"type": text_type, "text": text});
    let mut parts = Vec::new();
    for (number, image) in (1..).zip(&message.images) {
        parts.extend((message.images.len() > 1).then(|| text(&format!("[image {number}]"))));
        parts.push(part(image));
    }
    parts.push(text(&message.text));
    parts
}

pub(crate) fn for_chat(message: &Message) -> Vec<Value> {
    parts(
        message,
        "text",
        |image| json!({"type": "image_url", "image_url": {"url": data_url(image), "detail": DETAIL}}),
    )
}

pub(crate) fn for_responses(message: &Message) -> Vec<Value> {
    parts(message, "input_text", |image| json!({"type": "input_image", "image_url": data_url(image), "detail": DETAIL}))
}

pub(crate) fn for_messages(message: &Message) -> Vec<Value> {
    let source = |image: &Image| json!({"type": "base64", "media_type": image.media_type, "data": image.base64});
    parts(message, "text", |image| json!({"type": "image", "source": source(image)}))
}
