//! The size of a text that holds images, in bytes of plain text that would cost as much.

use atlas_core::step::image_markers;

/// Some 1,500 tokens, which is what vendors count for a page or a photo.
pub const IMAGE_BYTES_TYPICAL: u64 = 4500;

pub fn weight(text: &str) -> u64 {
    text.len() as u64 + image_markers(text).count() as u64 * IMAGE_BYTES_TYPICAL
}
