//! Cutting a long text into items. They tile it exactly, so nothing is lost or said twice.

use super::images::image_markers;

/// An image takes about as much of a context as this many characters do.
const IMAGE_CHARS: usize = 4000;
/// Where to cut after, best first. A heading is better than all of these.
pub const SEAMS: [&[&str]; 5] = [
    &["\n\n", "\n\r\n"],
    &[".\n", ".\r\n", "。", "！", "？", ". ", "! ", "? "],
    &["\n", "\r"],
    &["；", "，", "; ", ", "],
    &[" ", "\t", ","],
];

pub fn split(mut text: &str, chars_max: usize) -> Vec<&str> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let (piece, rest) = text.split_at(first_length(text, chars_max));
        pieces.push(piece);
        text = rest;
    }
    pieces.retain(|piece| !piece.trim().is_empty());
    pieces
}

fn first_length(text: &str, chars_max: usize) -> usize {
    let window = &text[..window_length(text, chars_max)];
    if window.len() == text.len() {
        return text.len();
    }
    let heading = window.rfind("\n#").map(|at| at + 1);
    let last = |seams: &&[&str]| seams.iter().filter_map(|seam| Some(window.rfind(seam)? + seam.len())).max();
    let is_outside_markers = |end: &usize| {
        let near = text.floor_char_boundary(end.saturating_sub(100));
        let around = &text[near..text.ceil_char_boundary(end + 100)];
        image_markers(around).all(|(place, _)| near + place.start >= *end || near + place.end <= *end)
    };
    let [paragraphs, sentences, lines, clauses, words] = SEAMS;
    // A table's row and a line of code stay whole, even if they hold several sentences.
    let seams = [paragraphs, &[".\n", ".\r\n", "。\n"], lines, sentences, clauses, words];
    let mut ends = heading.into_iter().chain(seams.iter().filter_map(last));
    // A cut that would leave the piece less than a third full is a last resort.
    ends.find(|end| *end > window.len() / 3 && is_outside_markers(end)).unwrap_or(window.len())
}

/// The most that fits, in bytes. It never ends within an image's marker.
fn window_length(text: &str, chars_max: usize) -> usize {
    let end = text.char_indices().nth(chars_max).map_or(text.len(), |(at, _)| at);
    let around = &text[..text.ceil_char_boundary(end + 100)];
    let images_max = (chars_max / IMAGE_CHARS).max(1);
    let mut markers = image_markers(around).map(|(place, _)| place).enumerate();
    let first_left_out = markers.find(|(index, place)| place.end > end || *index >= images_max);
    first_left_out.map_or(end, |(_, place)| place.start.min(end)).max(text.ceil_char_boundary(1))
}

#[cfg(test)]
mod tests {
    use super::super::images::image_marker;
    use super::*;
    use crate::digest::Digest;

    #[test]
    fn a_text_is_cut_at_a_heading_or_else_a_paragraph() {
        let words = |count| "word ".repeat(count);
        let text = format!("# A\n\n{}\n\n# B\n\nShort.\n\n{}\n\n{}", words(12), words(12), words(12));
        let starts = Vec::from_iter(split(&text, 100).into_iter().map(|piece| &piece[..4]));
        assert_eq!(starts, ["# A\n", "# B\n", "word"]);
    }

    #[test]
    fn any_text_is_tiled_within_the_limit_with_its_images_whole() {
        let marker = image_marker(Digest::of("picture"));
        let parts = ["长江", "word", " ", "\n\n", ". ", "\n# T", &marker, "🦉"];
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text = String::from_iter((0..400).map(|_| parts[random.usize(..parts.len())]));
            let chars_max = random.usize(100..9000);
            let pieces = split(&text, chars_max);
            let without_space = |text: &str| text.replace([' ', '\n'], "");
            assert_eq!(without_space(&pieces.concat()), without_space(&text));
            assert!(pieces.iter().all(|piece| piece.chars().count() <= chars_max), "{seed}");
            let counts = Vec::from_iter(pieces.iter().map(|piece| image_markers(piece).count()));
            assert!(
                counts.iter().sum::<usize>() == text.matches(&marker).count() && counts.iter().all(|count| *count <= 2),
                "{seed}"
            );
        }
    }
}
