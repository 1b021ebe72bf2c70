//! Tables, forms and the results of batches.

use atlas_core::workflow::{Form, check_values, values_bytes_max};
use atlas_provider_http::read_batch_results;
use atlas_provider_sdk::{Billing, Transport};
use futures_util::FutureExt;
use serde_json::{Map, Value};

use crate::documents::{Format, rows_of_text};

/// What is read is an array, whose rows all have the same keys, and is the same with either kind of line end.
pub fn rows(text: &str) {
    for format in [Format::Csv, Format::Tsv, Format::JsonLines] {
        let read = |text: &str| rows_of_text(text, format, &mut Vec::new());
        let found = read(text);
        if !text.contains('\r') {
            assert_eq!(read(&text.replace('\n', "\r\n")), found);
        }
        let Ok(array) = found else { continue };
        if format == Format::JsonLines {
            serde_json::from_str::<Vec<serde::de::IgnoredAny>>(&array).unwrap();
            continue;
        }
        let rows: Vec<Map<String, Value>> = serde_json::from_str(&array).unwrap();
        assert!(rows.windows(2).all(|pair| pair[0].keys().eq(pair[1].keys())));
        // Two columns with one key would leave one field, and so a shorter text.
        let lines = array.lines().skip(1).map(|line| line.trim_end_matches(','));
        assert!(lines.zip(rows).all(|(line, row)| serde_json::to_string(&row).unwrap() == line));
    }
}

/// The first line is a form and the second an answer. Values that pass are whole, stay as they are, and fit their bound.
pub fn form(text: &str) {
    let (form, answer) = text.split_once('\n').unwrap_or((text, ""));
    let Ok(form) = serde_json::from_str::<Form>(form) else { return };
    // Validation refuses any other.
    if form.values().any(|field| field.kind().is_none()) {
        return;
    }
    let prefilled = form.iter().filter_map(|(name, field)| Some((name.clone(), field.value_of(answer)?)));
    for given in [prefilled.collect(), serde_json::from_str(answer).unwrap_or_default()] {
        let Ok(values) = check_values(&form, given, true) else { continue };
        assert!(values.keys().eq(form.keys()));
        assert_eq!(check_values(&form, values.clone(), true).as_ref(), Ok(&values));
        assert!(form.is_empty() || Value::from(values).to_string().len() as u64 <= values_bytes_max(&form));
    }
}

/// Whatever a batch says that it has used is charged at the batch's price.
pub fn batch(bytes: &[u8]) {
    for transport in [Transport::Openai, Transport::Anthropic] {
        let results = read_batch_results(bytes, transport).now_or_never().unwrap();
        for result in results.unwrap_or_default().into_values() {
            let billing = result.map_or_else(|failure| failure.billing, |reply| reply.usage.into());
            if let Billing::Used(usage) = billing {
                assert!(usage.batched && usage.reported_nanousd.is_none());
            }
        }
    }
}
