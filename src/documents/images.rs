//! Making a picture one that every vendor takes: upright, of a common format, and no larger than any of them uses.

use std::io::{Cursor, Write};
use std::path::Path;

use atlas_core::digest::Digest;
use atlas_core::step::image_marker;
use image::codecs::jpeg::JpegEncoder;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Rgb, RgbImage};

use super::reading::Document;

/// Anthropic takes no more in a request with over 20 images.
pub const SIDE_PIXELS_MAX: u32 = 2000;
/// OpenAI shrinks whatever has over 2,500 patches of 32 by 32.
const AREA_PIXELS_MAX: f64 = 2_500_000.0;
/// Several must fit in a request of 20 MB.
const BYTES_MAX: usize = 1_000_000;
const JPEG_QUALITY: u8 = 85;

pub fn read(bytes: &[u8], folder: &Path) -> Result<Document, String> {
    let mut document = Document::default();
    document.text = add_file(bytes, folder, &mut document.images)?;
    Ok(document)
}

/// Stores an image file, and gives the marker that stands for it.
pub fn add_file(bytes: &[u8], folder: &Path, images: &mut Vec<Digest>) -> Result<String, String> {
    let unreadable = |error: image::ImageError| match error {
        image::ImageError::Unsupported(_) => "it is not a PNG, JPEG or WebP image; save it as one".to_owned(),
        error => format!("the image is damaged, or too large: {error}"),
    };
    let format = image::guess_format(bytes).map_err(unreadable)?;
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder().map_err(unreadable)?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut picture = DynamicImage::from_decoder(decoder).map_err(unreadable)?;
    let is_as_wanted = format != ImageFormat::WebP
        && orientation == Orientation::NoTransforms
        && bytes.len() <= BYTES_MAX
        && scale_of(&picture) >= 1.0
        && !picture.color().has_alpha();
    if is_as_wanted {
        return store(bytes, folder, images);
    }
    picture = shrunk(picture);
    picture.apply_orientation(orientation);
    store(&encoded(&picture, format == ImageFormat::Png)?, folder, images)
}

/// As `add_file`, for a page that was drawn here.
pub fn add_drawn(picture: DynamicImage, folder: &Path, images: &mut Vec<Digest>) -> Result<String, String> {
    store(&encoded(&shrunk(picture), false)?, folder, images)
}

fn scale_of(picture: &DynamicImage) -> f64 {
    let [width, height] = [picture.width(), picture.height()].map(f64::from);
    (f64::from(SIDE_PIXELS_MAX) / width.max(height)).min((AREA_PIXELS_MAX / (width * height)).sqrt())
}

fn shrunk(picture: DynamicImage) -> DynamicImage {
    let scale = scale_of(&picture);
    let scaled = |side: u32| ((f64::from(side) * scale) as u32).max(1);
    if scale < 1.0 { picture.thumbnail_exact(scaled(picture.width()), scaled(picture.height())) } else { picture }
}

/// On white, since vendors differ in what they put behind a transparent part, and black text on black is lost.
fn encoded(picture: &DynamicImage, prefers_png: bool) -> Result<Vec<u8>, String> {
    let source = picture.to_rgba8();
    let opaque = DynamicImage::from(RgbImage::from_fn(source.width(), source.height(), |x, y| {
        let [red, green, blue, alpha] = source.get_pixel(x, y).0.map(u32::from);
        Rgb([red, green, blue].map(|colour| ((colour * alpha + 255 * (255 - alpha)) / 255) as u8))
    }));
    let mut bytes = Vec::new();
    if prefers_png {
        opaque.write_to(Cursor::new(&mut bytes), ImageFormat::Png).map_err(|error| error.to_string())?;
    }
    if !prefers_png || bytes.len() > BYTES_MAX {
        bytes.clear();
        let encoder = JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY);
        opaque.write_with_encoder(encoder).map_err(|error| error.to_string())?;
    }
    Ok(bytes)
}

fn store(bytes: &[u8], folder: &Path, images: &mut Vec<Digest>) -> Result<String, String> {
    let digest = Digest::of(bytes);
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        std::io::Result::Ok(file.persist(folder.join(digest.to_string()))?)
    };
    write().map_err(|error| format!("its image could not be stored in {}: {error}", folder.display()))?;
    images.push(digest);
    Ok(image_marker(digest))
}
