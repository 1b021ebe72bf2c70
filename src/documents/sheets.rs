//! Workbooks: each cell as its sheet shows it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{self, Cursor};

use atlas_core::text::{self, counted, quote};
use calamine::{
    DataRef, Dimensions, ExcelDateTime, ExcelDateTimeType, Reader, SheetType, SheetVisible, Xlsx, XlsxError,
};
use csv::StringRecord;
use ssfmt::{FormatOptions, NumberFormat};

use super::marks;
use super::office::{damaged, unpack};
use super::reading::{Document, ReadRequest};
use super::rows::{self, Record};

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;
/// By row: each cell's column and text.
type Rows = BTreeMap<u32, Vec<(u32, Box<str>)>>;

/// A longer text that is merged down a sheet is a note, and not a value of each row.
const REPEATED_BYTES_MAX: usize = 200;

/// How a style shows a number.
enum Look {
    Plain,
    /// A date or a time of day. It is written as in ISO 8601, since 03/04 is a different day in each country.
    Moment,
    Formatted(NumberFormat),
}

pub fn read(bytes: &[u8], request: &ReadRequest) -> Result<Document, String> {
    unpack(bytes, |_, content| io::copy(content, &mut io::sink()))?;
    let mut workbook = Workbook::new(Cursor::new(bytes)).map_err(damaged)?;
    let mut sheets = workbook.sheets_metadata().to_vec();
    if let Some(wanted) = request.sheet.as_deref() {
        let advice = text::suggest(wanted, sheets.iter().map(|sheet| &sheet.name));
        sheets.retain(|sheet| sheet.name.trim().to_lowercase() == wanted.trim().to_lowercase());
        if sheets.is_empty() {
            return Err(format!("it has no sheet {}. {}", quote(wanted), advice.trim_end_matches('.')));
        }
    }
    let mut document = Document::default();
    let mut tables = Vec::new();
    for sheet in sheets {
        let records = match sheet.typ {
            SheetType::WorkSheet => {
                records(&mut workbook, &sheet.name, &mut document.notes).map_err(|error| error.to_string())
            }
            _ => Err("it is a chart or a macro".to_owned()),
        };
        match records {
            Err(reason) => document.notes.push(format!("the sheet {} could not be read: {reason}", quote(&sheet.name))),
            Ok(records) if records.is_empty() => {}
            Ok(records) => {
                let is_visible = sheet.visible == SheetVisible::Visible;
                document.text += &format!("# {}{}\n\n", sheet.name, if is_visible { "" } else { " (hidden)" });
                document.text.extend(records.iter().map(|record| marks::table_row(&record.cells)));
                document.text.push('\n');
                tables.extend((is_visible || request.sheet.is_some()).then_some((sheet.name, records)));
            }
        }
    }
    if document.text.is_empty()
        && let Some(note) = document.notes.pop()
    {
        return Err(note);
    }
    document.rows = request.wants_rows.then(|| match &tables[..] {
        [(_, records)] => rows::rows_of(|| records.iter().cloned(), &mut document.notes),
        _ => {
            let names = text::list(tables.iter().map(|(name, _)| name));
            Err(format!("it has several sheets, so name one as `sheet`: {names}"))
        }
    });
    Ok(document)
}

/// The rows and columns that hold anything.
fn records(workbook: &mut Workbook<'_>, sheet: &str, notes: &mut Vec<String>) -> Result<Vec<Record>, XlsxError> {
    let is_1904 = workbook.has_1904_epoch();
    let mut rows = Rows::new();
    let mut blanks = HashSet::new();
    let mut reader = workbook.worksheet_cells_reader(sheet)?;
    let looks = Vec::from_iter(reader.styles().iter().map(|style| look_of(style.number_format.as_ref())));
    while let Some((cell, style)) = reader.next_cell_with_style_id()? {
        let (row, column) = cell.get_position();
        match shown(cell.get_value(), looks.get(style).unwrap_or(&Look::Plain), is_1904) {
            _ if *cell.get_value() == DataRef::Empty => drop(blanks.insert((row, column))),
            text if text.trim().is_empty() => {}
            text => rows.entry(row).or_default().push((column, text.into())),
        }
    }
    drop(reader);
    if !blanks.is_empty() {
        // A program that writes formulas leaves their results to a spreadsheet.
        let mut reader = workbook.worksheet_cells_reader(sheet)?;
        let mut count = 0;
        while let Some(cell) = reader.next_formula()? {
            let (row, column) = cell.get_position();
            if !cell.get_value().is_empty() && blanks.contains(&(row, column)) {
                rows.entry(row).or_default().push((column, format!("={}", cell.get_value()).into()));
                count += 1;
            }
        }
        let advice = "open it in a spreadsheet and save it";
        notes.extend(
            (count > 0)
                .then(|| format!("{} has {} with no saved result; {advice}", quote(sheet), counted(count, "formula"))),
        );
    }
    for merged in workbook.merge_cells_by_sheet_name(sheet)? {
        fill_down(&mut rows, merged);
    }
    let columns: BTreeSet<u32> = rows.values().flatten().map(|(column, _)| *column).collect();
    let record = |(row, mut cells): (u32, Vec<(u32, Box<str>)>)| {
        cells.sort_by_key(|(column, _)| *column);
        let text_at = |column: &u32| cells.binary_search_by_key(column, |cell| cell.0).map_or("", |at| &cells[at].1);
        Record { line: u64::from(row) + 1, cells: StringRecord::from_iter(columns.iter().map(text_at)) }
    };
    Ok(rows.into_iter().map(record).collect())
}

/// A cell that is merged over several rows belongs to each of them.
fn fill_down(rows: &mut Rows, Dimensions { start: (top, column), end: (bottom, _) }: Dimensions) {
    let first = rows.get(&top).and_then(|cells| cells.iter().find(|cell| cell.0 == column)).cloned();
    let Some(first) = first.filter(|(_, text)| top < bottom && text.len() <= REPEATED_BYTES_MAX) else { return };
    for (_, cells) in rows.range_mut(top + 1..=bottom).filter(|(_, cells)| cells.iter().all(|cell| cell.0 != column)) {
        cells.push(first.clone());
    }
}

fn look_of(format: Option<&calamine::NumberFormat>) -> Look {
    let Some(format) = format else { return Look::Plain };
    let parsed = NumberFormat::parse(&format.format_code).ok();
    let is_elapsed = ["[h", "[m", "[s"].iter().any(|unit| format.format_code.to_lowercase().starts_with(unit));
    // A comma after the last digit shows the number in thousands.
    let is_scaled = format.format_code.split("0,").skip(1).any(|after| !after.starts_with(['0', '#']));
    match (format.format_id, parsed) {
        // Chinese, Japanese and Korean dates, whose codes a file leaves out.
        (Some(27..=36 | 50..=58), _) => Look::Moment,
        (_, Some(parsed)) if parsed.is_date_format() && !is_elapsed => Look::Moment,
        _ if is_scaled || ["general", "@", ""].contains(&format.format_code.to_lowercase().as_str()) => Look::Plain,
        (_, parsed) => parsed.map_or(Look::Plain, Look::Formatted),
    }
}

fn shown(value: &DataRef<'_>, look: &Look, is_1904: bool) -> String {
    let number = match value {
        DataRef::Int(number) => *number as f64,
        DataRef::Float(number) => *number,
        DataRef::DateTime(moment) => moment.as_f64(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => return text.clone(),
        DataRef::SharedString(text) => return (*text).to_owned(),
        DataRef::Bool(is_true) => return if *is_true { "TRUE" } else { "FALSE" }.to_owned(),
        DataRef::Error(error) => return error.to_string(),
        DataRef::Empty => return String::new(),
    };
    // A spreadsheet works to 15 digits, and shows 0.1 + 0.2 as 0.3. A longer whole number is an id.
    let rounded = if number.fract() == 0.0 { number } else { format!("{number:.14e}").parse().unwrap_or(number) };
    let exact = rounded.to_string();
    match look {
        Look::Moment if (0.0..3e6).contains(&number) => moment(number, is_1904),
        Look::Plain | Look::Moment => exact,
        Look::Formatted(format) => {
            let formatted = format.format(number, &FormatOptions::default()).trim().to_owned();
            let digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "");
            let is_whole = digits(&formatted).contains(digits(&exact).trim_matches('0')) && number != 0.0;
            // A format may show the sign by colour alone.
            let has_sign = number > 0.0 || formatted.contains(['-', '−', '(']);
            if (is_whole && has_sign) || format.is_date_format() { formatted } else { exact }
        }
    }
}

fn moment(serial: f64, is_1904: bool) -> String {
    let moment = ExcelDateTime::new(serial, ExcelDateTimeType::DateTime, is_1904);
    let (year, month, day, hour, minute, second, millisecond) = moment.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    let time = match (second, millisecond) {
        (0, 0) => format!("{hour:02}:{minute:02}"),
        (_, 0) => format!("{hour:02}:{minute:02}:{second:02}"),
        _ => format!("{hour:02}:{minute:02}:{second:02}.{millisecond:03}"),
    };
    match (serial < 1.0, time == "00:00") {
        (true, _) => time,
        (false, true) => date,
        (false, false) => format!("{date} {time}"),
    }
}
