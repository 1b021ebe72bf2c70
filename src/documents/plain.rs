//! Bytes to text, in the encoding that was stated. Nothing is guessed.

use std::sync::LazyLock;

use atlas_core::text::quote;
use encoding_rs::{Encoding, UTF_8};
use regex::bytes::Regex;

use super::format::Format;

/// How far into a web page browsers look for its encoding.
const DECLARATION_BYTES_MAX: usize = 1024;

pub fn encoding_named(label: &str) -> Result<&'static Encoding, String> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or_else(|| format!("{} is not an encoding, as gbk, shift_jis and windows-1252 are", quote(label)))
}

/// `stated` wins over a web page's own declaration, and a byte order mark over both. The default is UTF-8.
pub fn decode(bytes: &[u8], format: Format, stated: Option<&str>) -> Result<String, String> {
    // A page that was saved again as UTF-8 often keeps its old declaration.
    let declared = || declared_encoding(bytes).filter(|_| format == Format::Html && str::from_utf8(bytes).is_err());
    let encoding = stated.map(encoding_named).transpose()?.or_else(declared).unwrap_or(UTF_8);
    let (text, encoding, is_malformed) = encoding.decode(bytes);
    if is_malformed || text.contains('\0') {
        let name = encoding.name();
        return Err(format!(
            "it is neither {name} text nor a supported kind of document; other text needs its `encoding`"
        ));
    }
    Ok(text.into_owned())
}

fn declared_encoding(page: &[u8]) -> Option<&'static Encoding> {
    static DECLARATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?i-u)<meta[^>]+charset\s*=\s*["']?([\w-]+)"#).expect("a test uses it"));
    let found = DECLARATION.captures(&page[..page.len().min(DECLARATION_BYTES_MAX)])?;
    Encoding::for_label_no_replacement(&found[1])
}
