//! A table's rows as JSON objects, keyed by its header. Every cell stays text, so an id keeps its zeros and its digits.

use std::collections::{BTreeMap, HashSet};

use atlas_core::text::{clip, quote};
use csv::StringRecord;
use serde_json::json;
use serde_json::value::RawValue;

use super::format::Format;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many rows are looked at to find the separator and the header.
const SAMPLE_ROWS: usize = 100;
/// A line of its own after the last. If it is not read as one, a quotation mark was left open.
const END_MARK: &str = "\u{1}";

/// A row that is not blank.
#[derive(Clone)]
pub struct Record {
    /// From 1.
    pub line: u64,
    pub cells: StringRecord,
}

impl Record {
    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(str::trim).filter(|cell| !cell.is_empty())
    }
}

/// A JSON array, or why the table is ambiguous.
pub fn rows_of_text(text: &str, format: Format, notes: &mut Vec<String>) -> Result<String, String> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if format == Format::JsonLines {
        return rows_of_json_lines(&text);
    }
    // Windows PowerShell's Export-Csv puts the rows' type above the header.
    let text = if text.starts_with("#TYPE ") { text.trim_start_matches(|c| c != '\n') } else { &text };
    // Excel's way of stating the separator. Its line is left blank, so that the others keep their numbers.
    let stated = text.strip_prefix("sep=").filter(|rest| rest.as_bytes().get(1) == Some(&b'\n'));
    let (separator, text) = match stated {
        Some(rest) => (rest.as_bytes()[0], &rest[1..]),
        None if format == Format::Tsv && text.contains('\t') => (b'\t', text),
        None => (separator_of(text)?, text),
    };
    if separator == b'\t' && has_even_tabs(text) {
        return rows_of(|| unquoted_records(text), notes);
    }
    if let Some(open) =
        records(&format!("{text}\n{END_MARK}"), separator).last().filter(|last| last.cells != [END_MARK][..])
    {
        return Err(format!("a quotation mark in the row at line {} is never closed", open.line));
    }
    rows_of(|| records(text, separator), notes)
}

fn rows_of_json_lines(text: &str) -> Result<String, String> {
    let mut rows = Vec::new();
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let row: &RawValue = serde_json::from_str(line).map_err(|_| format!("line {number} is not one JSON value"))?;
        rows.push(row.get());
    }
    Ok(format!("[\n{}\n]", rows.join(",\n")))
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = Record> {
    let reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let records = reader.into_records().flatten().map(|cells| {
        // A record's position is that of the blank lines before it.
        let position = cells.position().cloned().unwrap_or_else(csv::Position::new);
        let blank_lines = text.bytes().skip(position.byte() as usize).take_while(|byte| *byte == b'\n').count();
        Record { line: position.line() + blank_lines as u64, cells }
    });
    records.filter(|record| record.filled().next().is_some())
}

/// Most programs write a TSV with no quoting. If every line has as many tabs, a quotation mark joins no lines.
fn has_even_tabs(text: &str) -> bool {
    let mut counts = text.lines().filter(|line| !line.trim().is_empty()).map(|line| line.matches('\t').count());
    counts.next().is_some_and(|first| first > 0 && counts.all(|count| count == first))
}

fn unquoted_records(text: &str) -> impl Iterator<Item = Record> {
    let cell = |text: &str| {
        let inner = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let quoted = inner.filter(|inner| !inner.replace("\"\"", "").contains('"'));
        quoted.map_or_else(|| text.to_owned(), |inner| inner.replace("\"\"", "\""))
    };
    let record = move |(line, text): (u64, &str)| Record { line, cells: text.split('\t').map(cell).collect() };
    (1..).zip(text.lines()).map(record).filter(|record| record.filled().next().is_some())
}

/// The one that gives the most rows the same number of cells.
fn separator_of(text: &str) -> Result<u8, String> {
    let fit = |separator: u8| {
        let lengths = Vec::from_iter(records(text, separator).take(SAMPLE_ROWS).map(|record| record.cells.len()));
        let (count, length) = commonest(lengths.iter().copied());
        (length > 1).then_some(((1000 * count / lengths.len().max(1), length), separator))
    };
    let mut fits = Vec::from_iter(SEPARATORS.into_iter().filter_map(fit));
    fits.sort_unstable_by(|one, other| other.cmp(one));
    match fits[..] {
        [(best, one), (next, other), ..] if best == next => Err(format!(
            "both {:?} and {:?} could be its separator; state it on a first line, such as `sep=;`",
            char::from(one),
            char::from(other)
        )),
        [(_, separator), ..] => Ok(separator),
        [] => Ok(b','),
    }
}

/// How often it occurs, and the value. Of equally common ones, the largest.
fn commonest(values: impl Iterator<Item = usize>) -> (usize, usize) {
    let mut counts = BTreeMap::<usize, usize>::new();
    for value in values {
        *counts.entry(value).or_default() += 1;
    }
    counts.into_iter().map(|(value, count)| (count, value)).max().unwrap_or_default()
}

/// It goes over the records several times, so that a long table's are never all in memory.
pub fn rows_of<I: Iterator<Item = Record>>(records: impl Fn() -> I, notes: &mut Vec<String>) -> Result<String, String> {
    let sample = Vec::from_iter(records().take(SAMPLE_ROWS));
    let (titles, table) = sample.split_at(title_count(&sample));
    let header = table.first().ok_or("it has no header")?;
    let rows = || records().skip(titles.len() + 1);
    if header.filled().all(is_number) {
        return Err(format!("line {} has only numbers, so the table seems to lack a header; add one", header.line));
    }
    if let Some(title) = titles.first() {
        let words = quote(title.filled().next().unwrap_or_default());
        notes.push(format!(
            "line {} is taken for its header, and what is above that ({words}) for a title",
            header.line
        ));
    }
    let width = header.cells.len();
    let mut is_used = vec![false; width];
    let mut last = None;
    for row in rows() {
        for (column, _) in row.cells.iter().enumerate().filter(|(_, cell)| !cell.trim().is_empty()) {
            let Some(is_used) = is_used.get_mut(column) else {
                let counts = format!("line {} has {} cells, and the header has {width}", row.line, row.cells.len());
                return Err(format!("{counts}; put quotation marks round a cell that holds the separator"));
            };
            *is_used = true;
        }
        last = Some(row);
    }
    if let Some(total) = last.filter(is_total) {
        notes.push(format!("line {} looks like a total, and is taken as a row like the others", total.line));
    }
    let keys = keys(header, &is_used);
    if keys.iter().any(|(column, _)| *column > 0 && header.cells[*column].trim().is_empty()) {
        notes.push(format!("line {} is taken for its header, though it leaves a column with no heading", header.line));
    }
    let mut array = "[".to_owned();
    for (index, row) in rows().enumerate() {
        let fields = keys
            .iter()
            .map(|(column, key)| format!("{key}:{}", json!(row.cells.get(*column).unwrap_or_default().trim())));
        array += &format!("{}\n{{{}}}", if index == 0 { "" } else { "," }, Vec::from_iter(fields).join(","));
    }
    Ok(array + "\n]")
}

/// The rows at the top that are much emptier than the table, if a row that could be a header follows them.
fn title_count(sample: &[Record]) -> usize {
    let fullest = sample.iter().map(|record| record.filled().count()).max().unwrap_or(0);
    let (_, usually_filled) = commonest(sample.iter().map(|record| record.filled().count()));
    let (_, usual_length) = commonest(sample.iter().map(|record| record.cells.len()));
    let is_title = |pair: &&[Record]| {
        let [record, next] = pair else { return false };
        let filled = record.filled().count();
        let is_set_apart = next.line > record.line + 1 || record.cells.len() < usual_length;
        // A header may lack its first heading, as one that pandas wrote does.
        let is_alone = filled == 1 && (fullest > 2 || !record.cells[0].trim().is_empty());
        // Such as a title on the left and a date on the right.
        let has_gap = record.cells.iter().skip(1).any(|cell| cell.trim().is_empty());
        let is_above_headings = has_gap && next.filled().count() == fullest && heads_numbers(next, sample);
        filled < usually_filled && (is_alone || is_above_headings || (is_set_apart && 2 * filled <= fullest))
    };
    let count = sample.windows(2).take_while(is_title).count();
    let is_data = |record: &Record| record.filled().next().is_some_and(is_number);
    if sample.get(count).is_some_and(is_data) { 0 } else { count }
}

/// Whether it is all words, above a column of numbers.
fn heads_numbers(header: &Record, sample: &[Record]) -> bool {
    let below = || sample.iter().filter(|record| record.line > header.line);
    let is_numbers = |column| below().all(|record| record.cells.get(column).is_some_and(is_number));
    !header.filled().any(is_number) && below().next().is_some() && (0..header.cells.len()).any(is_numbers)
}

fn is_total(row: &Record) -> bool {
    let first = row.filled().next().unwrap_or_default().trim_end_matches([':', '：']).to_lowercase();
    ["total", "totals", "grand total", "sum", "summe", "gesamt", "合计", "总计", "合計"].contains(&first.as_str())
}

fn is_number(cell: &str) -> bool {
    cell.contains(|c: char| c.is_ascii_digit()) && !cell.contains(char::is_alphabetic)
}

/// Each column's place, and its key as JSON. A column with no heading and no cells is left out.
fn keys(header: &Record, is_used: &[bool]) -> Vec<(usize, String)> {
    let headings = Vec::from_iter(header.cells.iter().map(|cell| Vec::from_iter(cell.split_whitespace()).join(" ")));
    let mut taken: HashSet<String> = headings.iter().cloned().collect();
    let mut seen = HashSet::new();
    let mut keys = Vec::new();
    for (column, heading) in
        headings.iter().enumerate().filter(|(column, heading)| !heading.is_empty() || is_used[*column])
    {
        let (stem, first) =
            if heading.is_empty() { ("column".to_owned(), column + 1) } else { (clip(heading, 200), 2) };
        let key = if !heading.is_empty() && seen.insert(heading) {
            Some(heading.clone())
        } else {
            (first..).map(|number| format!("{stem}_{number}")).find(|key| taken.insert(key.clone()))
        };
        keys.extend(key.map(|key| (column, json!(key).to_string())));
    }
    keys
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn rows(text: &str) -> Result<Value, String> {
        rows_of_text(text, Format::Csv, &mut Vec::new()).map(|rows| serde_json::from_str(&rows).unwrap())
    }

    #[test]
    fn a_table_gives_the_same_rows_however_it_was_saved() {
        let clean = json!([{"zip": "02134", "note": "a, b\nc"}, {"zip": "7304512398765432109", "note": ""}]);
        for text in [
            "zip,note\n02134,\"a, b\nc\"\n7304512398765432109,\n",
            "zip;note\r\n02134;\"a, b\r\nc\"\r\n7304512398765432109\r\n",
            "zip\tnote\n\n02134\t\"a, b\nc\"\n\t\n7304512398765432109\t",
            "#TYPE System.Management.Automation.PSCustomObject\r\nzip,note\n02134,\"a, b\nc\"\n7304512398765432109,",
            "sep=|\nzip|note\n02134|\"a, b\nc\"\n7304512398765432109|",
            "Harbour list\n\n zip ,note,\n02134 ,\"a, b\nc\",\n7304512398765432109,,\n,,\n",
            "Harbour list,\nzip,note\n02134,\"a, b\nc\"\n7304512398765432109,",
        ] {
            assert_eq!(rows(text), Ok(clean.clone()), "{text:?}");
        }
        assert_eq!(rows("a;b\n1,5;2,5\n3,5;4,5"), Ok(json!([{"a": "1,5", "b": "2,5"}, {"a": "3,5", "b": "4,5"}])));
        assert_eq!(rows("List,,Dec 2026\nid,a,b\n1,x,y"), Ok(json!([{"id": "1", "a": "x", "b": "y"}])));
        let quotes = json!([{"n": "1", "a": "\"open"}, {"n": "2", "a": "5\""}, {"n": "3", "a": "\"Hi\" he said"}, {"n": "4", "a": "6\""}]);
        assert_eq!(rows("n\ta\n1\t\"open\n2\t5\"\n3\t\"Hi\" he said\n4\t\"6\"\"\""), Ok(quotes));
        assert_eq!(rows("name\nAda\nBo"), Ok(json!([{"name": "Ada"}, {"name": "Bo"}])));
    }

    #[test]
    fn a_last_row_that_a_sum_would_count_twice_is_pointed_out() {
        let mut notes = Vec::new();
        rows_of_text("item,fee\npaint,2\nTotal:,2", Format::Csv, &mut notes).unwrap();
        assert_eq!(notes, ["line 3 looks like a total, and is taken as a row like the others"]);
    }

    #[test]
    fn repeated_and_empty_headings_get_names_of_their_own() {
        assert_eq!(rows(",a,a,a_2\n0,x,y,z"), Ok(json!([{"column_1": "0", "a": "x", "a_3": "y", "a_2": "z"}])));
        assert_eq!(rows(",name\n0,Ada"), Ok(json!([{"column_1": "0", "name": "Ada"}])));
    }

    #[test]
    fn what_is_ambiguous_is_named_with_its_line() {
        for (text, words) in [
            ("a,b\n1,2\n\n1,2,3\n4,5", "line 4 has 3 cells"),
            ("a,b\n1,2\n3,\"x\n4,5", "at line 3 is never closed"),
            ("comment\nGood, but slow\nBad\nFine", "line 2 has 2 cells"),
            ("1,2\n3,4", "lack a header"),
            ("a,b;c\n1,2;3", "could be its separator"),
        ] {
            assert!(rows(text).unwrap_err().contains(words), "{text:?}: {:?}", rows(text));
        }
        assert_eq!(rows_of_json_lines("{}\n\n{\"a\":"), Err("line 3 is not one JSON value".to_owned()));
    }
}
