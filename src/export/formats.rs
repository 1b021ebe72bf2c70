//! Writing an output as one file. A model's text stays text: no cell becomes a formula.

use std::io::{self, Write};

use atlas_core::text::{counted, quote};
use rust_xlsxwriter::{Format, Workbook, XlsxError};
use serde_json::json;

use super::cells::{self, Cell};
use super::destination::{Destination, FileFormat};
use super::exported::Exported;
use super::table::{Outputs, Table};
use crate::documents::table_row;
use crate::error::Result;

/// A spreadsheet rounds a number with more.
const DIGITS_MAX: usize = 15;
const COLUMN_CHARS: std::ops::RangeInclusive<usize> = 8..=60;
const ROWS_MEASURED: usize = 200;

pub fn write(outputs: &Outputs, format: FileFormat, destination: &Destination, exported: &mut Exported) -> Result<()> {
    let path = &destination.path;
    let is_whole_text =
        matches!(format, FileFormat::Json | FileFormat::Markdown | FileFormat::Text) && !outputs.is_list();
    if is_whole_text {
        let work = outputs.work()?;
        let (text, ending) = match work.typed_text() {
            _ if format == FileFormat::Json => (work.value.get().to_owned(), "\n"),
            Some(typed) => {
                exported.warnings.extend(work.left_out());
                (typed, "")
            }
            None => (work.text().as_deref().unwrap_or(work.value.get()).trim_end_matches('\n').to_owned(), "\n"),
        };
        return destination.put_in_place(destination.stage(path, |file| write!(file, "{text}{ending}"))?, path);
    }
    let table = outputs.table(!matches!(format, FileFormat::Json | FileFormat::JsonLines))?;
    exported.rows = Some(table.rows.len());
    exported.warnings.extend(
        (table.failed_count > 0)
            .then(|| format!("The last column has an error for {}.", counted(table.failed_count, "row"))),
    );
    let staged = destination.stage(path, |file| match format {
        FileFormat::Csv => csv(&table, file),
        FileFormat::Xlsx => xlsx(&table, file),
        FileFormat::JsonLines => objects(&table).try_for_each(|object| writeln!(file, "{object}")),
        FileFormat::Json => writeln!(file, "[\n{}\n]", Vec::from_iter(objects(&table)).join(",\n")),
        FileFormat::Markdown => markdown(&table, file),
        FileFormat::Text => labelled(&table, file),
    });
    destination.put_in_place(staged?, path)
}

fn texts(table: &Table) -> impl Iterator<Item = Vec<String>> {
    table.rows.iter().map(|row| table.cells(row).into_iter().map(|value| Cell::of(value).into_text()).collect())
}

fn objects(table: &Table) -> impl Iterator<Item = String> {
    table.rows.iter().map(|row| {
        let fields = table
            .columns
            .iter()
            .zip(table.cells(row))
            .map(|(name, value)| format!("{}:{}", json!(name), cells::one_line(value)));
        format!("{{{}}}", Vec::from_iter(fields).join(","))
    })
}

fn csv(table: &Table, mut file: impl Write) -> io::Result<()> {
    // Excel reads a file without this mark in the system's old encoding.
    let is_ascii =
        table.columns.iter().all(|name| name.is_ascii()) && texts(table).flatten().all(|text| text.is_ascii());
    file.write_all(if is_ascii { "" } else { "\u{feff}" }.as_bytes())?;
    let defused = |text: String| {
        let is_number = text.len() > 1 && text.chars().skip(1).all(|c| c.is_ascii_digit() || ".,% ".contains(c));
        let start = text.trim_start();
        let is_formula = start.starts_with(['=', '@'])
            || (start.starts_with(['+', '-']) && !is_number && text.parse::<f64>().is_err());
        if is_formula { format!("'{text}") } else { text }
    };
    let mut writer = csv::Writer::from_writer(file);
    for row in [Vec::from_iter(table.columns.iter().cloned())].into_iter().chain(texts(table)) {
        writer.write_record(row.into_iter().map(defused))?;
    }
    writer.flush()
}

fn xlsx(table: &Table, file: impl Write + Send) -> io::Result<()> {
    let unfit = |place: String| {
        move |error: XlsxError| match error {
            XlsxError::IoError(error) => error,
            XlsxError::MaxStringLengthExceeded => io::Error::new(
                io::ErrorKind::InvalidData,
                format!("{place} is over the 32,767 characters that a cell holds"),
            ),
            error => io::Error::new(io::ErrorKind::InvalidData, format!("{place} does not fit a sheet: {error}")),
        }
    };
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet_with_constant_memory().map_err(unfit("the table".to_owned()))?;
    let measured = Vec::from_iter(texts(table).take(ROWS_MEASURED));
    for (place, name) in table.columns.iter().enumerate() {
        let column = u16::try_from(place).unwrap_or(u16::MAX);
        let widest =
            measured.iter().map(|row| &row[place]).chain([name]).map(|text| console::measure_text_width(text)).max();
        let width = (widest.unwrap_or(0) + 2).clamp(*COLUMN_CHARS.start(), *COLUMN_CHARS.end());
        let written = sheet.write_string_with_format(0, column, name, &Format::new().set_bold());
        written
            .and_then(|sheet| sheet.set_column_width(column, width as f64))
            .map_err(unfit(format!("the heading {}", quote(name))))?;
    }
    sheet.set_freeze_panes(1, 0).map_err(unfit("the header".to_owned()))?;
    let has_numbers = columns_of_numbers(table);
    for (number, row) in (1..).zip(&table.rows) {
        for (column, value) in (0..=u16::MAX).zip(table.cells(row)) {
            let written = match Cell::of(value) {
                Cell::Empty => continue,
                Cell::Boolean(is_true) => sheet.write_boolean(number, column, is_true),
                Cell::Number(spelled) if let Some(exact) = exact_number(spelled) => {
                    sheet.write_number(number, column, exact)
                }
                Cell::Text(text) if text.is_empty() => continue,
                Cell::Text(text)
                    if has_numbers.get(usize::from(column)) == Some(&true)
                        && let Ok(exact) = text.parse::<f64>() =>
                {
                    let decimals = text.split_once('.').map(|(_, decimals)| format!(".{}", "0".repeat(decimals.len())));
                    let as_written = Format::new().set_num_format(format!("0{}", decimals.unwrap_or_default()));
                    sheet.write_number_with_format(number, column, exact, &as_written)
                }
                cell => sheet.write_string(number, column, cell.into_text()),
            };
            written.map_err(|error| {
                unfit(format!("{} in row {number}", quote(&table.columns[usize::from(column)])))(error)
            })?;
        }
    }
    workbook.save_to_writer(file).map_err(unfit("the table".to_owned()))
}

/// For each column of an attached table, whether all its cells are numbers that would look the same as numbers.
fn columns_of_numbers(table: &Table) -> Vec<bool> {
    let is_plain = |text: &str| {
        let has_only_digits = text.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
        text.is_empty() || (has_only_digits && text.len() <= DIGITS_MAX && text.parse::<serde_json::Number>().is_ok())
    };
    let mut columns = vec![true; table.attached_count];
    for (column, value) in table.rows.iter().flatten().filter(|(column, _)| *column < table.attached_count) {
        columns[*column] &= is_plain(&Cell::of(value).into_text());
    }
    columns
}

/// `None` for a whole number that a spreadsheet would round, such as a long id.
fn exact_number(spelled: &str) -> Option<f64> {
    let is_long_id = !spelled.contains(['.', 'e', 'E']) && spelled.trim_start_matches('-').len() > DIGITS_MAX;
    spelled.parse().ok().filter(|number: &f64| number.is_finite() && !is_long_id)
}

fn markdown(table: &Table, mut file: impl Write) -> io::Result<()> {
    write!(file, "{}{}", table_row(&table.columns), table_row(table.columns.iter().map(|_| "---")))?;
    texts(table).try_for_each(|row| write!(file, "{}", table_row(row)))
}

fn labelled(table: &Table, mut file: impl Write) -> io::Result<()> {
    for row in texts(table) {
        for (name, text) in table.columns.iter().zip(row).filter(|(_, text)| !text.is_empty()) {
            writeln!(file, "{name}:{}{text}", if text.contains('\n') { '\n' } else { ' ' })?;
        }
        writeln!(file)?;
    }
    Ok(())
}
