//! The words of a text. Chinese, Japanese, Korean, Thai and Lao are taken as overlapping pairs of characters, which needs no dictionary.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

const QUERY_TERMS_MAX: usize = 48;
const SNIPPET_CHARS: usize = 200;
const STOP_WORDS: &str = "a an and are as at be by can do does for from how i if in is it its me my of on or that the this to was we what when where \
which who why will with you 什么 怎么 如何 哪些 是否 可以";

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Word,
    Unspaced,
    Gap,
}

fn class(c: char) -> Class {
    match c {
        '\u{e01}'..='\u{eff}'
        | '\u{3040}'..='\u{30fa}'
        | '\u{30fc}'
        | '\u{3400}'..='\u{9fff}'
        | '\u{ac00}'..='\u{d7af}'
        | '\u{f900}'..='\u{faff}'
        | '\u{2e80}'..='\u{2fdf}'
        | '\u{20000}'..='\u{3ffff}' => Class::Unspaced,
        c if c.is_alphanumeric() || (!c.is_ascii() && is_combining_mark(c)) => Class::Word,
        _ => Class::Gap,
    }
}

/// Full-width letters, ligatures and the look-alike radicals that PDFs use become their ordinary selves.
fn folded(chars: &[(usize, char)]) -> String {
    let chars = || chars.iter().map(|(_, c)| *c);
    if chars().all(|c| c.is_ascii()) {
        chars().map(|c| c.to_ascii_lowercase()).collect()
    } else {
        chars().nfkc().filter(|c| class(*c) != Class::Gap).flat_map(char::to_lowercase).collect()
    }
}

/// Each character and its place. JSON often spells Chinese as `\uXXXX`.
fn unescaped(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut chars = text.char_indices().enumerate();
    std::iter::from_fn(move || {
        let (at, (byte, c)) = chars.next()?;
        let spelled = text[byte..]
            .strip_prefix("\\u")
            .and_then(|rest| char::from_u32(u32::from_str_radix(rest.get(..4)?, 16).ok()?));
        Some((at, spelled.inspect(|_| _ = chars.nth(4)).unwrap_or(c)))
    })
}

/// The parts of a name such as `iPhone15` or `parseXMLDocument`. A hash has too many to be a name.
fn parts(word: &[(usize, char)]) -> Vec<&[(usize, char)]> {
    let mut parts = Vec::from_iter(word.chunk_by(|one, next| one.1.is_numeric() == next.1.is_numeric()));
    if parts.len() > 3 {
        return Vec::new();
    }
    for letters in parts.clone() {
        let is = |at: usize, case: fn(char) -> bool| letters.get(at).is_some_and(|(_, c)| case(*c));
        let starts = |at: &usize| {
            is(*at, char::is_uppercase)
                && (is(at - 1, char::is_lowercase)
                    || (is(at + 1, char::is_lowercase) && is(at + 2, char::is_lowercase)))
        };
        let seams = Vec::from_iter([0].into_iter().chain((1..letters.len()).filter(starts)).chain([letters.len()]));
        parts.extend(seams.windows(2).map(|ends| &letters[ends[0]..ends[1]]).filter(|part| part.len() < letters.len()));
    }
    parts.retain(|part| part.len() < word.len());
    parts
}

/// Each term, with the character at which it starts.
fn terms(text: &str, is_query: bool) -> Vec<(usize, String)> {
    let mut chars = Vec::<(usize, char)>::new();
    let mut terms = Vec::new();
    for (at, c) in unescaped(text) {
        // A line may be broken in the middle of an unspaced word.
        if class(c) == Class::Unspaced {
            let breaks = chars.iter().rev().take(2).take_while(|(_, before)| matches!(before, '\n' | '\r')).count();
            if chars.len() > breaks && class(chars[chars.len() - breaks - 1].1) == Class::Unspaced {
                chars.truncate(chars.len() - breaks);
            }
        }
        chars.push((at, c));
    }
    let mut before = ' ';
    for run in chars.chunk_by(|one, next| class(one.1) == class(next.1)) {
        let mut add = |part: &[(usize, char)]| terms.push((part[0].0, folded(part)));
        match class(run[0].1) {
            Class::Gap => {}
            Class::Unspaced => {
                run.windows(2).for_each(&mut add);
                // A query of one character matches the pairs that it starts, and the last starts none.
                if !is_query || run.len() == 1 {
                    add(&run[run.len() - 1..]);
                }
            }
            Class::Word => {
                add(run);
                // In `one\ntwo` the `n` is an escape, and in `C:\new` it is not.
                if before == '\\' && run.len() > 1 && matches!(run[0].1, 'n' | 't' | 'r') {
                    add(&run[1..]);
                }
                // Someone who asks for `utf8` does not mean every `8`.
                parts(run).into_iter().filter(|_| !is_query || run.iter().all(|(_, c)| !c.is_numeric())).for_each(add);
            }
        }
        before = run[run.len() - 1].1;
    }
    terms.retain(|(_, term)| !term.is_empty());
    terms
}

/// What the index is given in place of a text.
pub fn indexed(text: &str) -> String {
    terms(text, false).into_iter().map(|(_, term)| term).collect::<Vec<_>>().join(" ")
}

/// Letters and digits only, so that nothing in a query is syntax.
pub fn of_query(query: &str) -> Vec<String> {
    let all: indexmap::IndexSet<String> = terms(query, true).into_iter().map(|(_, term)| term).collect();
    // `IT` and `WHO` are names.
    let is_acronym = |term: &str| {
        term.len() > 1
            && query.contains(char::is_lowercase)
            && query.split(|c: char| !c.is_ascii_alphabetic()).any(|word| word == term.to_uppercase())
    };
    let is_stop_word = |term: &String| STOP_WORDS.split_whitespace().any(|word| word == term) && !is_acronym(term);
    let keeps_all = all.iter().all(is_stop_word);
    all.into_iter().filter(|term| keeps_all || !is_stop_word(term)).take(QUERY_TERMS_MAX).collect()
}

/// A term as the index's query language spells it.
pub fn phrase(term: &str) -> String {
    let is_one_character = term.chars().count() == 1 && term.chars().all(|c| class(c) == Class::Unspaced);
    format!("\"{term}\"{}", if is_one_character { "*" } else { "" })
}

/// Near enough to the index's own stemming to find where it matched.
fn stem(term: &str) -> String {
    let plain: String = term.nfd().filter(|c| !('\u{300}'..='\u{36f}').contains(c)).nfc().collect();
    let endings = ["ies", "ied", "ing", "ed", "es", "ly", "s", "e", "y"];
    let mut stem = endings
        .into_iter()
        .find_map(|ending| plain.strip_suffix(ending).filter(|stem| stem.len() > 1))
        .unwrap_or(&plain)
        .to_owned();
    if stem.is_ascii() && matches!(stem.as_bytes(), [.., one, other] if one == other && one.is_ascii_alphabetic()) {
        stem.pop();
    }
    stem
}

/// The stretch of `text` that holds the most of the query's terms, with those in its middle; and where it starts.
pub fn snippet(text: &str, query: &[String]) -> (usize, String) {
    let stems: Vec<String> = query.iter().map(|term| stem(term)).collect();
    let is_match = |term: &str, stem: &str| {
        term == stem
            || (term.starts_with(stem) && (stem.len() >= 4 || !stem.is_ascii()))
            || (term.len() >= 5 && stem.starts_with(term))
    };
    let matches: Vec<(usize, usize, usize)> = terms(text, false)
        .into_iter()
        .filter_map(|(at, term)| {
            let own = stem(&term);
            Some((at, at + term.chars().count(), stems.iter().position(|stem| is_match(&own, stem))?))
        })
        .collect();
    let stretches = (0..matches.len()).map(|first| {
        let mut seen = 0u64;
        let mut end = 0;
        for (_, last, which) in
            matches[first..].iter().take_while(|(_, last, _)| last - matches[first].0 <= SNIPPET_CHARS)
        {
            end = if seen & 1 << which == 0 { *last } else { end };
            seen |= 1 << which;
        }
        (
            seen.count_ones(),
            std::cmp::Reverse(end.saturating_sub(matches[first].0)),
            std::cmp::Reverse(usize::midpoint(matches[first].0, end.max(matches[first].0))),
        )
    });
    let middle = stretches.max().map_or(0, |(_, _, middle)| middle.0);
    let start = middle.saturating_sub(SNIPPET_CHARS / 2).min(text.chars().count().saturating_sub(SNIPPET_CHARS));
    (start, text.chars().skip(start).take(SNIPPET_CHARS).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_pairs_and_the_parts_of_names_are_terms() {
        assert_eq!(
            indexed("readFile(x_y) Ａｔｌａｓ ﬁle 知识\n库，好"),
            "readfile read file x y atlas file 知识 识库 库 好"
        );
        assert_eq!(
            of_query("What is \"NEAR\" OR* 预算cap? col:x -y 猫"),
            ["near", "or", "预算", "cap", "col", "x", "y", "猫"]
        );
        assert_eq!(of_query("to be"), ["to", "be"]);
        assert_eq!(
            indexed(r"parseXMLDoc iPhone15 URLs \u9000\u6b3e\nrefund"),
            "parsexmldoc parse xml doc iphone15 iphone 15 i phone urls 退款 款 nrefund refund"
        );
        for (word, query) in [("runs", "running"), ("use", "using"), ("café", "cafe"), ("berries", "berry")] {
            assert!(snippet(&format!("{}{word}", "filler ".repeat(90)), &of_query(query)).1.ends_with(word));
        }
    }

    #[test]
    fn a_snippet_is_centred_where_the_terms_come_together() {
        let text = format!("budget {0} the budgets were exceeded {0}", "日 ".repeat(150));
        let (start, found) = snippet(&text, &of_query("budget exceeding"));
        assert_eq!(found.split("budgets were exceeded").map(|side| side.chars().count()).collect::<Vec<_>>(), [90, 89]);
        assert!(text.chars().skip(start).collect::<String>().starts_with(&found));
    }
}
