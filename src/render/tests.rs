use std::sync::LazyLock;

use atlas_core::digest::Digest;
use regex::Regex;
use scraper::{Html, Selector};
use serde_json::{Value, json};

use super::*;

const PIECES: [&str; 78] = [
    "<script>",
    "</script>",
    "<img src=x onerror=y>",
    "![a](http://e/i)",
    "[a](javascript:x \"t\")",
    "<http://e>",
    "[a]: http://e\n",
    "[a]",
    "```\"><b>\n",
    "```diff\n",
    "```\n",
    "~~~\n",
    "\n",
    "\n",
    "\n",
    "\n\n",
    "\r\n",
    "\r",
    "|a|\n|:-:|\n",
    "|a|b|\n|-|-:|\n",
    "a|b\n-|-\n",
    "|",
    "\\|",
    "# ",
    "## x #",
    "`",
    "``",
    "\"",
    "'",
    "<!--",
    "&lt;",
    "&#35;",
    "diff --git a/<b> b/<b>\n",
    "--- <b>\n",
    "+++ \n",
    "@@ -1 +1 @@\n",
    "+",
    "-",
    "+ ",
    "- ",
    "* ",
    "*",
    "**",
    "**b**",
    "_",
    "~~",
    "{",
    "}",
    ":",
    "中",
    "：",
    "\u{202e}",
    "\0",
    "1. ",
    "3. ",
    "12) ",
    "> ",
    ">",
    "    ",
    "  ",
    " ",
    "\t",
    "===\n",
    "---\n",
    "\\",
    "m[i](x)",
    "5 mg",
    "x",
    "7",
    "%",
    "[^1]",
    "[^1]: ",
    "- [x] ",
    "<details open>",
    "http://e/\"x",
    "<br>",
    "\u{a0}",
    "\u{c}",
];

fn random_texts(count: usize) -> impl Iterator<Item = String> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(move |_| (0..random.usize(0..14)).map(|_| PIECES[random.usize(..PIECES.len())]).collect())
}

fn shown(text: &str) -> (Format, String) {
    material(text, &Logs::new())
}

/// What a browser's parser makes of it.
fn seen(html: &str) -> String {
    Html::parse_fragment(html).root_element().text().collect()
}

fn count(html: &str, selector: &str) -> usize {
    Html::parse_fragment(html).select(&Selector::parse(selector).unwrap()).count()
}

fn marks(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|c| !c.is_whitespace() && !c.is_control() && *c != '\u{202e}')
}

/// The marks of `source` that are not in `seen`, taken in order.
fn dropped(source: &str, seen: &str) -> String {
    // The longest common subsequence, so that a frame's mark is not matched with a later mark of the text.
    let (source, seen) = (Vec::from_iter(marks(source)), Vec::from_iter(marks(seen)));
    let changes = similar::capture_diff_slices(similar::Algorithm::Lcs, &source, &seen);
    let lost = changes.iter().filter(|change| change.tag() != similar::DiffTag::Equal);
    lost.flat_map(|change| &source[change.old_range()]).collect()
}

#[test]
fn every_letter_digit_and_sign_of_a_text_is_seen_in_order_but_for_frames() {
    static RULE_UNDER_HEADER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^[ \t|:-]*-[ \t|:-]*\r?$").unwrap());
    let mut tables = 0;
    for source in random_texts(30_000) {
        let html = prose(&source);
        let lost = dropped(&source, &seen(&html));
        let tally = |wanted: &str| lost.chars().filter(|c| wanted.contains(*c)).count();
        let fault = format!("{lost:?} of {source:?} is not in {html}");
        assert_eq!(tally("*`~|:-"), lost.chars().count(), "{fault}");
        assert_eq!(tally("*"), 4 * html.matches("<strong>").count(), "{fault}");
        if !source.contains("```") && !source.contains("~~~") {
            assert_eq!(tally("`~"), 2 * html.matches("<code>").count(), "{fault}");
        }
        if html.contains("<table>") {
            tables += 1;
            let in_rules = RULE_UNDER_HEADER.find_iter(&source).map(|rule| rule.as_str().matches([':', '-']).count());
            assert!(tally(":-") <= in_rules.sum(), "{fault}");
        } else {
            assert_eq!(tally("|:-"), 0, "{fault}");
        }
        assert_eq!(dropped(&source, &seen(&diff::diff(&source))), "", "{source:?} as a diff");
    }
    assert!(tables > 300, "only {tables} texts held a table");
}

#[test]
fn every_key_and_value_of_json_is_seen() {
    fn made_up(random: &mut fastrand::Rng, depth: usize, words: &mut Vec<String>) -> Value {
        let count = random.usize(0..4);
        match random.usize(0..if depth == 0 { 2 } else { 5 }) {
            0 | 1 => {
                words.push(format!("-{}.5", words.len() + 1000));
                words.last().map(|word| if random.bool() { json!(word) } else { word.parse().unwrap() }).unwrap()
            }
            2 => (0..count).map(|_| made_up(random, depth - 1, words)).collect(),
            _ => {
                let keys = ["k1", "k2", "k1.k2"].into_iter().take(count);
                words.extend(keys.clone().map(str::to_owned));
                keys.map(|key| (key, made_up(random, depth - 1, words))).collect()
            }
        }
    }
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..3000 {
        let mut words = Vec::new();
        let source = json!([made_up(&mut random, 7, &mut words), made_up(&mut random, 2, &mut words)]).to_string();
        let seen = seen(&shown(&source).1);
        assert!(words.iter().all(|word| seen.contains(word)), "{source} became {seen}");
    }
}

#[test]
fn no_text_can_add_what_loads_or_runs() {
    let tags = "html p pre code em strong del ins ul ol li blockquote table thead tbody tr th td h1 h2 h3 h4 h5 h6 summary span \
                div details br hr dl dt dd a sup input b";
    for text in random_texts(5_000) {
        let as_json = shown(&json!([{&text: [&text]}, {&text: &text}]).to_string()).1;
        for html in [prose(&text), diff::diff(&text), as_json, article::body(&text)] {
            for element in
                Html::parse_fragment(&html).root_element().descendent_elements().map(|element| element.value())
            {
                let is_harmless = |(name, value): (&str, &str)| match name {
                    "href" => ["#", "http://", "mailto:"].iter().any(|start| value.starts_with(start)),
                    "style" => value.starts_with("text-align"),
                    _ => "class id data-old data-new data-word open start rel type disabled checked"
                        .split(' ')
                        .any(|known| known == name),
                };
                let is_known = tags.split_whitespace().any(|known| known == element.name());
                assert!(is_known && element.attrs().all(is_harmless), "{element:?} from {text:?}");
            }
        }
        assert!(!prose(&text).contains('\u{202e}') && !prose(&text).contains("<a "), "{text:?}");
    }
}

#[test]
fn numbers_signs_and_code_outside_a_fence_stay_as_they_were_written() {
    for source in [
        "3. Term\n7. Notice\n12. Law",
        "+ 12%\n- 8%",
        "- 1,500.00 EUR",
        "> 5 mg",
        "# of items: 5",
        "m[i](x) ![five](http://six \"seven\")\n\n[//]: # (eight)\n\n<!-- nine -->",
        "12\n--\n24",
        "| a | b |\n|---|---|\n| `x|y` | 2 |",
        "| a | b |\n|---|---|\n| `x|y` |",
        "rm -rf build/*/cache/* a/**/b/**/c **/d/**",
        "def __init__(self, *args, x=2*3*4, y=2**3**4, z=a **2 + b**2)",
        r"grep '\.\*' C:\\dir ~~a~~ _b_ &lt;",
    ] {
        assert_eq!(String::from_iter(marks(&seen(&prose(source)))), String::from_iter(marks(source)));
    }
    assert_eq!(seen(&prose("- a:\n  env:\n    DRY: 1\n  run: x")), "-a:\nenv:\n  DRY: 1\nrun: x");
    assert_eq!(seen(&prose("\u{e0041}")), "U+E0041");
    assert_eq!(count(&prose(&"> ".repeat(10_000)), "blockquote"), 0);
}

#[test]
fn prose_is_laid_out() {
    let html = prose(
        "## Plan\n\n**时间：**3月14日, `a`\n\n1. one\n   - two\n\n| a | b |\n|---|--:|\n| 1 | 2 |\n\n```sh\nls\n```",
    );
    let counts =
        ["h4", "strong", "code", ".item .item", "td.right", ".verbatim"].map(|selector| count(&html, selector));
    assert_eq!(counts, [1; 6], "{html}");
}

#[test]
fn source_code_is_not_taken_for_prose() {
    for code in ["#!/bin/sh\n# clean up", "import os\n\n# tidy\ndef f(x):\n    return x", "int f() {\n  return 1;\n}"] {
        assert_eq!(shown(code).0, Format::Plain, "{code}");
    }
    assert_eq!(shown("Use this:\n\n```c\nint f() {\n  return 1;\n}\n```").0, Format::Markdown);
}

#[test]
fn json_keeps_its_numbers_and_repeated_keys_and_like_items_make_a_table() {
    let (format, html) = shown(r#"{"a":1.10,"a" : [ ],"b":["\u4e2d\n\"x\"",123456789012345678901234567890]}"#);
    assert_eq!((format, seen(&html).as_str()), (Format::Json, "a1.10a[]b中\n\"x\"123456789012345678901234567890"));
    let (_, html) = shown(r#"[{"index": 0, "output": {"n": 1}}, {"index": 1, "error": "no"}]"#);
    assert_eq!((count(&html, "tr"), seen(&html).as_str()), (3, "indexoutput.nerror011no"));
}

#[test]
fn only_a_real_commands_output_is_shown_as_a_log_with_a_verdict() {
    let printed = "not ok 2 - rounds\n".to_owned() + &"line\n".repeat(400) + "\u{1b}[31mFAILED\u{1b}[0m";
    let log = json!({"verdict": "fail", "exit_code": 1, "stdout": printed, "stderr": ""}).to_string();
    let logs = Logs::from([Digest::of(&log)]);
    let (format, html) = material(&log, &logs);
    assert_eq!((format, count(&html, ".verdict.failed"), count(&html, "details")), (Format::Log, 1, 1));
    assert!(seen(&html).ends_with("line\nFAILED") && seen(&html).matches("line\n").count() == 400, "{html}");
    assert!(seen(&html).contains("a failurenot ok 2 - rounds\nFAILEDstdout"), "{html}");
    assert_eq!(count(&material(&format!("[{{\"output\": {log}}}]"), &logs).1, ".verdict.failed"), 1);
    assert_eq!(count(&shown(&log).1, ".verdict"), 0);
}

#[test]
fn a_diff_lists_its_files_and_a_removed_line_is_never_taken_for_a_header() {
    let (format, html) = shown(
        "--- a/one.sql\n+++ b/one.sql\n@@ -7,2 +7,2 @@\n--- old comment\n+++ new\n same\n--- a/two\n+++ /dev/null\n@@ -1 +0,0 @@\n-gone\n\
         diff --git a/a b/c.sh b/a b/c.sh\nold mode 100644\nnew mode 100755\n",
    );
    assert_eq!((format, count(&html, ".file")), (Format::Diff, 3));
    assert!(seen(&html).starts_with("3 files +1 −2one.sql +1 −1two +0 −1a b/c.sh +0 −0"), "{html}");
    assert!(html.contains(r#"<div class="removed" data-old="7" data-new=""><span>--- old comment"#), "{html}");
}

#[test]
fn an_article_has_githubs_markdown() {
    let html = article::body(
        "# One\n\n## One\n\n*Fix:* ~~x~~ &amp; **时间：**3月[^n] see https://e.org/a_b_c。好 [t](#one-1) ![p](http://e/p.png) [j](javascript:x)\n\n\
         - [x] done\n\n> [!NOTE]\n> Mind\n\n| a | b |\n|:-:|--:|\n| 1<br>2 | 3 | surplus |\n\n[^n]: Note",
    );
    for selector in [
        "h1#one",
        "h2#one-1",
        "em",
        "del",
        "strong",
        "sup a",
        "a[href='https://e.org/a_b_c']",
        "a[href='#one-1']",
        "a[href='http://e/p.png']",
        "input[checked]",
        ".markdown-alert-note",
        "td[style*=right]",
        "td br",
        ".footnote-definition",
    ] {
        assert_eq!(count(&html, selector), 1, "{selector} in {html}");
    }
    assert!(["x & 时间：3月", "surplus", "j javascript:x"].iter().all(|words| seen(&html).contains(words)), "{html}");
    assert_eq!(count(&html, "img"), 0);
}

#[test]
fn an_article_keeps_bold_beside_any_punctuation_and_a_tag_that_is_only_mentioned() {
    let html = article::body("增长了 **12%**。运行 **`cargo test`**，“**$5**”是**“上限”**吗 **done.**—ok");
    assert_eq!((count(&html, "strong"), html.contains('*')), (5, false), "{html}");
    let html = article::body("Wrap it in a <details> element.\n\nH<sub>2</sub>O");
    assert_eq!((count(&html, "details"), count(&html, "sub"), seen(&html).contains("<details>")), (0, 1, true));
    assert_eq!(count(&article::body("<details open><summary>a</summary>\n\nb\n\n</details>"), "details[open] p"), 1);
}
