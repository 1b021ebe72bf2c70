//! Which reader a file needs.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    /// Source code, JSON and anything else that is text.
    Plain,
    Markdown,
    Html,
    Csv,
    Tsv,
    JsonLines,
    Pdf,
    Word,
    Slides,
    Workbook,
    Image,
}

impl Format {
    pub fn of_name(name: &str) -> Self {
        match name.rsplit_once('.').map(|(_, extension)| extension.to_lowercase()).as_deref() {
            Some("md" | "markdown" | "mdx") => Self::Markdown,
            Some("html" | "htm" | "xhtml") => Self::Html,
            Some("csv") => Self::Csv,
            Some("tsv" | "tab") => Self::Tsv,
            Some("jsonl" | "ndjson") => Self::JsonLines,
            Some("pdf") => Self::Pdf,
            Some("docx" | "docm" | "doc") => Self::Word,
            Some("pptx" | "pptm" | "ppt") => Self::Slides,
            Some("xlsx" | "xlsm" | "xls") => Self::Workbook,
            // The last five cannot be read, but a photo that is passed over in silence would be missed.
            Some("png" | "jpg" | "jpeg" | "webp" | "heic" | "heif" | "tif" | "tiff" | "bmp") => Self::Image,
            _ => Self::Plain,
        }
    }

    /// By its name, unless that says nothing and its first bytes do.
    pub fn of_file(name: &str, bytes: &[u8]) -> Self {
        let is_image = || {
            use image::ImageFormat::{Jpeg, Png, WebP};
            matches!(image::guess_format(bytes), Ok(Png | Jpeg | WebP))
        };
        match Self::of_name(name) {
            Self::Plain if bytes.starts_with(b"%PDF-") => Self::Pdf,
            Self::Plain if is_image() => Self::Image,
            format => format,
        }
    }

    pub fn of_media_type(media_type: &str) -> Option<Self> {
        let office = media_type.strip_prefix("application/vnd.openxmlformats-officedocument.");
        match (media_type, office.and_then(|rest| rest.split('.').next())) {
            ("text/html" | "application/xhtml+xml", _) => Some(Self::Html),
            ("text/markdown", _) => Some(Self::Markdown),
            ("application/pdf", _) => Some(Self::Pdf),
            (_, Some("wordprocessingml")) => Some(Self::Word),
            (_, Some("presentationml")) => Some(Self::Slides),
            (_, Some("spreadsheetml")) => Some(Self::Workbook),
            _ => None,
        }
    }

    /// Whether its bytes are its text.
    pub fn is_text(self) -> bool {
        !matches!(self, Self::Pdf | Self::Word | Self::Slides | Self::Workbook | Self::Image)
    }

    pub fn is_table(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv | Self::JsonLines | Self::Workbook)
    }
}
