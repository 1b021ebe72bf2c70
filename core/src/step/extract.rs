//! Finding the answer in a reply: past the reasoning, and inside fences or prose. Nothing is repaired.

const THINKING_TAGS: [(&str, &str); 2] = [("<think>", "</think>"), ("<thinking>", "</thinking>")];

/// What follows a reply's reasoning. `None` if the reasoning never ends.
///
/// Prose may quote the tags, so a block counts only where it opens the reply; or, with `anywhere`, a line.
pub fn after_thinking(reply: &str, anywhere: bool) -> Option<&str> {
    let mut rest = reply;
    loop {
        let opens = |text: &str| {
            THINKING_TAGS.iter().find(|(open, _)| text.trim_start().starts_with(open)).map(|(_, close)| close)
        };
        let later = || unfenced_lines(rest).find_map(|(at, line)| Some((at, opens(line)?)));
        match opens(rest).map(|close| (0, close)).or_else(|| anywhere.then(later)?) {
            Some((at, close)) => rest = rest[at..].split_once(close)?.1.trim_start(),
            None if rest.len() < reply.len() => return Some(rest),
            None => return Some(after_unopened_thinking(reply).unwrap_or(reply)),
        }
    }
}

/// Some servers' templates write the opening tag, so the reply has only the closing one.
fn after_unopened_thinking(reply: &str) -> Option<&str> {
    let closes = |line: &str| THINKING_TAGS.iter().find(|(_, close)| line.trim_end().ends_with(close));
    let (end, (open, _)) = unfenced_lines(reply).find_map(|(at, line)| Some((at + line.len(), closes(line)?)))?;
    (!reply[..end].contains(open)).then(|| reply[end..].trim_start())
}

/// As `after_unopened_thinking`, where the answer goes on in the same line. The tag must follow a word or a sentence,
/// outside any quotation. Prose could still do that, so this is only for servers that may leave reasoning in a reply.
pub fn after_thinking_within_line(reply: &str) -> Option<&str> {
    let closes = |line: &str, close: &str| {
        let (before, after) = line.split_once(close)?;
        let is_in_quotes =
            ['`', '"', '\''].iter().any(|mark| before.matches(*mark).count() % 2 == 1 && after.contains(*mark));
        let follows_sentence = before.trim_end().ends_with(['.', '!', '?', '。', '！', '？']);
        let follows_word = before.is_empty() || before.ends_with(char::is_alphanumeric);
        (follows_sentence || (follows_word && !is_in_quotes)).then_some(before.len() + close.len())
    };
    let (end, open) = unfenced_lines(reply).find_map(|(at, line)| {
        THINKING_TAGS.iter().find_map(|(open, close)| Some((at + closes(line, close)?, open)))
    })?;
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(reply).is_ok();
    (!is_json && !reply[..end].contains(open)).then(|| reply[end..].trim_start())
}

/// The lines outside code fences, each with its offset.
fn unfenced_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut end = 0;
    let mut is_fenced = false;
    text.split_inclusive('\n').filter_map(move |line| {
        end += line.len();
        is_fenced ^= line.trim_start().starts_with("```");
        (!is_fenced).then_some((end - line.len(), line))
    })
}

/// The JSON texts in an answer, outermost only. One that starts like JSON but is broken is returned
/// too, whole, so that a valid piece of it is never mistaken for the answer.
pub fn json_candidates(answer: &str) -> Vec<&str> {
    let answer = answer.trim();
    let unfenced =
        answer.strip_prefix("```").and_then(|rest| rest.split_once('\n')?.1.strip_suffix("```")).map(str::trim);
    let is_json = |text: &&str| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    if let Some(whole) = Some(answer).filter(is_json).or(unfenced.filter(is_json)) {
        return vec![whole];
    }
    let mut candidates = Vec::new();
    let mut rest = answer;
    while let Some(start) = rest.find(['{', '[']) {
        rest = &rest[start..];
        let length = if starts_like_json(rest) { balanced_length(rest) } else { 0 };
        candidates.extend((length > 0).then(|| &rest[..length]));
        rest = &rest[length.max(1)..];
    }
    candidates
}

/// Tells `{"a"`, `{a:` and `[1, 2]` from brackets in prose.
fn starts_like_json(text: &str) -> bool {
    let inside = text[1..].trim_start();
    let after = |is_part: fn(char) -> bool| inside.trim_start_matches(is_part).chars().next();
    if text.starts_with('{') {
        inside.starts_with(['"', '\'', '“', '}', '/']) || after(|c| c.is_alphanumeric() || c == '_') == Some(':')
    } else {
        inside.starts_with(['{', '[', '"', '\''])
            || ["true", "false", "null"].iter().any(|word| inside.starts_with(word))
            || after(|c| c.is_ascii_digit() || c.is_whitespace() || "+-.,eE".contains(c)) == Some(']')
    }
}

/// Up to the bracket that closes the first, or everything if none does.
fn balanced_length(text: &str) -> usize {
    let mut depth = 0usize;
    let mut in_string = false;
    let mut escaped = false;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => {
                depth -= 1;
                if depth == 0 {
                    return at + 1;
                }
            }
            _ => {}
        }
    }
    text.len()
}
