use atlas_provider_sdk::{Message, Role, Usage};
use serde_json::json;

use super::*;
use crate::step::spec::StepSpec;
use crate::workflow::{Node, Plan};

fn judge(schema: Value, whens: &[&str], text: &str) -> Result<(String, Vec<String>), FailureCode> {
    let node = Node { output_schema: Some(schema), ..Node::new("a".to_owned()) };
    let mut spec = StepSpec::alone(&Plan::default(), &node).unwrap();
    spec.routes = whens.iter().map(|when| (Trigger::named(when), (*when).to_owned())).collect();
    let mut reply = Reply::default();
    reply.text = text.to_owned();
    check(&spec, &Request::default(), &reply)
        .map(|answer| (answer.output.to_owned(), answer.route))
        .map_err(|(code, _)| code)
}

fn extract(text: &str) -> Result<String, FailureCode> {
    judge(json!({"type": "object", "required": ["code"]}), &[], text).map(|(output, _)| output)
}

#[test]
fn the_same_object_is_found_however_it_is_wrapped() {
    let object = r#"{"code": "```rust\nlet s = \"}\";\n```", "big": 12345678901234567890123}"#;
    for wrapped in [
        "OBJECT",
        "\n OBJECT \n",
        "```json\nOBJECT\n```",
        "```\r\nOBJECT\r\n```\nHope that helps [1].",
        "As asked {roughly}, see [the docs] and [0, 1): OBJECT",
        "<think>Perhaps {\"code\": \"decoy\"}</think>\nOBJECT",
        "<think>one</think> <think>two {</think>好的：OBJECT。",
        "See [the official book on the Rust language, in its latest edition, and its many appendices](x).\n```json\nOBJECT\n```",
        "Lines [100, 200, 300, 400, 500, 600, 700, 800, 900, 1000, 1100, 1200, 1300, 1400, 1500, 1600]: OBJECT",
        "Let me see.\n<think>{\"code\": \"decoy\"}</think>\nOBJECT",
        "Perhaps {\"code\": \"decoy\"}?\n</think>\n\nOBJECT",
        "Unlike {\"other\": 1}: OBJECT, or again: OBJECT",
    ] {
        assert_eq!(extract(&wrapped.replace("OBJECT", object)).as_deref(), Ok(object), "{wrapped}");
    }
}

#[test]
fn nothing_is_repaired_or_guessed() {
    for text in [
        "no JSON here",
        r#"{"code": 1,}"#,
        r#"{"items": [{"code": 1}"#,
        r#"{outer: {"code": 1}}"#,
        r#"{"outer": {"code": 1}}"#,
        r#"[{"code": 1}]"#,
        r#"Either {"code": 1} or {"code": 2}"#,
        r#"In the form {"code": 0}: {"code": "the real answer, cut"#,
    ] {
        assert_eq!(extract(text), Err(FailureCode::SchemaMismatch), "{text}");
    }
    for text in
        ["<think>{\"code\": 1}", "Let me see.\n<think>{\"code\": 1} but", "Maybe {\"code\": 1}? Unsure.</think>"]
    {
        assert_eq!(extract(text), Err(FailureCode::EmptyOutput), "{text}");
    }
}

#[test]
fn prose_that_quotes_the_thinking_tags_is_kept_whole() {
    for text in [
        "It ends at `</think>`.",
        "The tag </think> ends it.",
        "Split on `x</think>y` first.",
        r#"{"a": "say \"x.</think>y"}"#,
        "Use re.sub(r'.*</think>', '', s) to strip it.",
        "The closing tag is **</think>** in Qwen.",
        "Like so:\n<think>\nx\n</think>\nand on.",
        "```\n</think>\n```\nis the bug",
        "{\"a\": \"</think>\"}",
    ] {
        assert_eq!((after_thinking(text, false), after_thinking_within_line(text)), (Some(text), None));
    }
    assert_eq!(after_thinking("Only thinking.\n</think>\n", false), Some(""));
    for reply in [
        "So it is four. </think>Four",
        "a sum</think>Four",
        "Hmm.\n</think>Four",
        "所以是四。</think> Four",
        "They say \"sum\".</think>Four",
    ] {
        assert_eq!(after_thinking_within_line(reply), Some("Four"), "{reply}");
    }
}

#[test]
fn a_schema_may_ask_for_a_list_or_a_scalar() {
    assert_eq!(judge(json!({"type": "array"}), &[], "Here: [1, 2]").unwrap().0, "[1, 2]");
    assert_eq!(judge(json!({"type": "number"}), &[], "```json\n1.10\n```").unwrap().0, "1.10");
}

#[test]
fn any_mix_of_brackets_is_judged_without_a_panic() {
    let pieces =
        ["{", "}", "[", "]", "\"", "\\", ":", ",", "code", "中", "“", " ", "```", "\n", "<think>", "</think>", "1"];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let text: String = (0..random.usize(0..14)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        assert!(extract(&text).ok().is_none_or(|output| text.contains(&output)), "{text}");
    }
}

#[test]
fn routing_forgives_spelling_but_never_reaches_a_reserved_edge() {
    let route = |whens: &[&str], value: Value| {
        judge(json!({}), whens, &json!({"verdict": value}).to_string()).map(|(_, route)| route.join(" "))
    };
    let plain = ["Pass", "true", "2", "1.10"];
    for (value, expected) in [
        (json!(" PASS\n"), "pass"),
        (json!(true), "true"),
        (json!(2), "2"),
        (json!(1.1), "1.10"),
        (json!([2, "pass", "pass"]), "pass 2"),
        (json!(["pass", "other"]), "pass"),
    ] {
        assert_eq!(route(&plain, value).as_deref(), Ok(expected));
    }
    for value in [json!("other"), json!([]), json!(null), json!({"pass": 1}), json!("__failed__"), json!("__default__")]
    {
        assert_eq!(route(&plain, value.clone()), Err(FailureCode::NoRoute), "{value}");
        assert_eq!(route(&["pass", DEFAULT], value).as_deref(), Ok(DEFAULT));
    }
    assert_eq!(route(&["pass", DEFAULT], json!(["pass", "other"])).as_deref(), Ok("pass __default__"));
}

#[test]
fn text_that_compresses_well_is_not_taken_for_a_cut_prompt() {
    let delivered = |text: String, usage: Usage| {
        let mut request = Request::default();
        request.messages = vec![Message::new(Role::User, text)];
        check_delivery(&request, usage.input_tokens).is_ok()
    };
    assert!(delivered(format!("{}x\n", " ".repeat(200)).repeat(500), Usage::new(1500, 0)));
    assert!(delivered(format!("{}\n", "-".repeat(80)).repeat(500), Usage::new(1000, 0)));
    assert!(!delivered("今天天气很好，我们一起去公园散步。".repeat(700), Usage::new(2050, 0)));
    assert!(!delivered(r#"{"id":12,"v":345},"#.repeat(1200), Usage::new(2050, 0)));
    assert!(!delivered("lorem ipsum ".repeat(930), Usage::new(108, 0)));
}
