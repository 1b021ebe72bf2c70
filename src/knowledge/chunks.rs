//! Cutting a text into passages. They tile it exactly, so the text is stored only as its chunks.

use atlas_core::step::SEAMS;
use atlas_core::text::clip;

/// Bytes weigh scripts fairly: this is some 150 English words, or 300 Chinese characters.
const BYTES_MAX: usize = 900;
/// A cut that would leave less is a last resort.
const BYTES_MIN: usize = 300;
/// No cut leaves less than this after it.
const TAIL_BYTES_MIN: usize = 80;
const HEADING_CHARS_MAX: usize = 80;

#[derive(Debug, PartialEq, Eq)]
pub struct Chunk {
    /// In characters.
    pub offset: usize,
    pub text: String,
    /// The headings above it, outermost first.
    pub heading: String,
}

pub fn chunks(text: &str, has_headings: bool) -> Vec<Chunk> {
    let mut chunks = Vec::new();
    let mut offset = 0;
    for (mut rest, heading) in sections(text, has_headings) {
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(cut(rest));
            chunks.push(Chunk { offset, text: piece.to_owned(), heading: heading.clone() });
            offset += piece.chars().count();
            rest = after;
        }
    }
    chunks
}

fn sections(text: &str, has_headings: bool) -> Vec<(&str, String)> {
    let mut sections = Vec::new();
    let mut path = Vec::<(usize, String)>::new();
    let mut start = 0;
    let mut at = 0;
    let mut fence = None::<&str>;
    let mut has_body = false;
    let joined =
        |path: &[(usize, String)]| path.iter().map(|(_, title)| title.as_str()).collect::<Vec<_>>().join(" > ");
    for line in text.split_inclusive('\n').filter(|_| has_headings) {
        let marks = &line.trim_start()[..line.trim_start().bytes().take_while(|byte| b"`~".contains(byte)).count()];
        fence = fence.map_or(Some(marks).filter(|marks| marks.len() >= 3), |open| {
            Some(open).filter(|open| !marks.starts_with(open))
        });
        let level = line.bytes().take_while(|byte| *byte == b'#').count();
        if fence.is_none() && (1..=6).contains(&level) && line[level..].starts_with([' ', '\t']) {
            // A heading with nothing under it joins the next.
            if std::mem::take(&mut has_body) {
                sections.push((&text[start..at], joined(&path)));
                start = at;
            }
            path.retain(|(outer, _)| *outer < level);
            path.push((level, clip(line[level..].trim(), HEADING_CHARS_MAX)));
        } else {
            has_body |= !line.trim().is_empty();
        }
        at += line.len();
    }
    sections.push((&text[start..], joined(&path)));
    sections
}

/// The length of the first chunk of `text`.
fn cut(text: &str) -> usize {
    if text.len() <= BYTES_MAX {
        return text.len();
    }
    let window = &text[..text.floor_char_boundary(BYTES_MAX.min(text.len() - TAIL_BYTES_MIN))];
    let last = |seams: &&[&str]| seams.iter().filter_map(|seam| Some(window.rfind(seam)? + seam.len())).max();
    SEAMS.iter().filter_map(last).find(|end| *end >= BYTES_MIN).unwrap_or(window.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_tile_any_text_and_stay_small() {
        let pieces = ["word ", "中文。", "\n", "\n\n", "\r\n", "# Title\n", "```\n", "🙂", &"x".repeat(700)];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let text: String = (0..random.usize(0..300)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let mut whole = String::new();
            for chunk in chunks(&text, random.bool()) {
                assert!(chunk.offset == whole.chars().count() && (1..=BYTES_MAX).contains(&chunk.text.len()));
                whole += &chunk.text;
            }
            assert_eq!(whole, text);
        }
    }

    #[test]
    fn a_short_section_keeps_its_own_heading() {
        let found = chunks("# Page 1\nzebra\n````\n```\n# code\n````\n# Page 2\ngiraffe", true);
        assert_eq!(Vec::from_iter(found.iter().map(|chunk| chunk.heading.as_str())), ["Page 1", "Page 2"]);
    }

    #[test]
    fn a_chunk_ends_at_a_heading_a_paragraph_or_a_sentence() {
        let english = "A short sentence. ".repeat(30);
        let chinese = "这是一个句子。".repeat(60);
        let text = format!("# Guide\n\n## Set-up\n\n{english}\n\n```\n# a comment\n```\n{english}\n## 用法\n{chinese}");
        let found = chunks(&text, true);
        assert_eq!(
            Vec::from_iter(found.iter().map(|chunk| chunk.heading.as_str())),
            ["Guide > Set-up", "Guide > Set-up", "Guide > 用法", "Guide > 用法"]
        );
        assert!(
            found[1].text.starts_with("```") && found[2].text.starts_with("## 用法") && found[2].text.ends_with('。')
        );
    }
}
