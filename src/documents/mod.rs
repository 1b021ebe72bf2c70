//! Reading people's files: text, documents, tables and images. Attachments and the knowledge base both read through here.

mod apart;
mod blocks;
mod cache;
mod format;
mod html;
mod images;
mod marks;
mod office;
mod pdf;
mod pdf_layout;
mod plain;
mod reading;
mod rows;
mod sheets;

pub use apart::{EXTRACT, extract_here, read_apart};
pub use cache::DocumentCache;
pub use format::Format;
pub use marks::table_row;
pub use plain::{decode, encoding_named};
pub use reading::{Document, FILE_BYTES_MAX, ReadRequest, Unread};
pub use rows::rows_of_text;
