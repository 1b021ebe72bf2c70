//! A whole HTML file that needs nothing else and runs no script.

use super::text::escaped_line;

const OPENING: &str = concat!(
    "<!doctype html>\n<html><head><meta charset=\"utf-8\">",
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">",
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'",
);

const STYLE: &str = concat!(
    include_str!("../../web/page.css"),
    include_str!("../../web/materials.css"),
    include_str!("../../web/graph.css"),
    include_str!("../../web/article.css"),
    include_str!("../../web/report.css")
);

/// `body` is HTML already.
pub fn document(title: &str, body: &str) -> String {
    let title = escaped_line(title);
    format!(
        "{OPENING}; img-src data:\"><title>{title}</title><style>{STYLE}</style></head><body><main>{body}</main></body></html>\n"
    )
}

/// Whether a file that starts so was written by Atlas.
pub fn is_document(start: &[u8]) -> bool {
    start.starts_with(OPENING.as_bytes())
}
