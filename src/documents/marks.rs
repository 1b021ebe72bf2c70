//! How every reader writes what plain text lacks.

const PLAIN: &str = "0123456789+-−=()";
const RAISED: &str = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾";
const LOWERED: &str = "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎";
/// These mean the same on the line.
const NEEDS_NO_MARK: [&str; 7] = ["", "st", "nd", "rd", "th", "®", "™"];

/// Without this, 10⁶ would read as 106.
pub fn raised(text: &str) -> String {
    shifted(text, RAISED, '^')
}

pub fn lowered(text: &str) -> String {
    shifted(text, LOWERED, '_')
}

fn shifted(text: &str, forms: &str, mark: char) -> String {
    if NEEDS_NO_MARK.contains(&text.trim()) || text.trim().starts_with('[') {
        return text.to_owned();
    }
    let form_of = |c: char| PLAIN.chars().zip(forms.chars()).chain([(' ', ' ')]).find(|(plain, _)| *plain == c);
    let own_forms: Option<String> = text.chars().map(|c| Some(form_of(c)?.1)).collect();
    own_forms.unwrap_or_else(|| format!("{mark}({text})"))
}

pub fn struck(text: &str) -> String {
    if text.trim().is_empty() { text.to_owned() } else { format!("~~{text}~~") }
}

/// A row of a Markdown table, with its line break.
pub fn table_row<T: AsRef<str>>(cells: impl IntoIterator<Item = T>) -> String {
    let mut row = "|".to_owned();
    for cell in cells {
        let lines = cell.as_ref().lines().map(str::trim).filter(|line| !line.is_empty());
        row += &format!(" {} |", Vec::from_iter(lines).join(" <br> ").replace('|', "\\|"));
    }
    row + "\n"
}
