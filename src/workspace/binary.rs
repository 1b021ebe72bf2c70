//! Files that are not UTF-8 text, as git writes them in a diff.

use std::fmt::Write as _;
use std::io::Write as _;

use atlas_core::step::BINARY_PATCH;
use atlas_core::text;
use flate2::write::ZlibEncoder;
use sha1::{Digest, Sha1};

const BASE85: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const LINE_BYTES: usize = 52;

pub(super) fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

/// Text in some other encoding, for a reviewer. Nothing is guessed: a byte that is not UTF-8 is spelled as `\xE9`.
pub(super) fn spelled_out(bytes: &[u8]) -> Option<String> {
    if let Some(decoded) = text::decode(bytes).filter(|decoded| !decoded.contains('\0')) {
        return Some(decoded.into_owned());
    }
    let mut spelled = String::new();
    for chunk in bytes.utf8_chunks() {
        spelled.push_str(chunk.valid());
        spelled.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02X}")));
    }
    Some(spelled).filter(|spelled| !spelled.contains('\0'))
}

/// What follows a file's modes. Git takes a binary change only with the ids of both contents.
pub(super) fn write_literal(patch: &mut String, before: Option<&[u8]>, after: Option<&[u8]>) {
    let content = after.unwrap_or_default();
    let _ = writeln!(patch, "index {}..{}\n{BINARY_PATCH}literal {}", blob_id(before), blob_id(after), content.len());
    let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    let deflated = encoder.write_all(content).and_then(|()| encoder.finish()).unwrap_or_default();
    let counts = Vec::from_iter(('A'..='Z').chain('a'..='z'));
    for line in deflated.chunks(LINE_BYTES) {
        patch.push(counts[line.len() - 1]);
        for group in line.chunks(4) {
            let mut word = [0; 4];
            word[..group.len()].copy_from_slice(group);
            let number = u32::from_be_bytes(word);
            patch.extend((0..5).rev().map(|place| char::from(BASE85[(number / 85_u32.pow(place) % 85) as usize])));
        }
        patch.push('\n');
    }
    patch.push('\n');
}

fn blob_id(content: Option<&[u8]>) -> String {
    let hash =
        |content: &[u8]| Sha1::new_with_prefix(format!("blob {}\0", content.len())).chain_update(content).finalize();
    const_hex::encode(content.map(hash).unwrap_or_default())
}
