//! An image travels as a marker in a text, so that lists, pointers, sub-workflows and scripts carry it with no more code.
//! It becomes part of a request only when a model is shown that text.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::digest::Digest;
use crate::workflow::Plan;

const OPENING: &str = "[image sha256:";

pub fn image_marker(image: Digest) -> String {
    format!("{OPENING}{image}]")
}

/// Where each marker stands in a text, and its image.
pub fn image_markers(text: &str) -> impl Iterator<Item = (std::ops::Range<usize>, Digest)> {
    text.match_indices(OPENING).filter_map(|(start, _)| {
        let hash = text.get(start + OPENING.len()..)?.get(..65)?.strip_suffix(']')?;
        Some((start..start + OPENING.len() + 65, hash.parse().ok()?))
    })
}

/// The images of a run that a text holds, each once.
pub fn images_in(text: &str, plan: &Plan) -> Vec<Digest> {
    let is_given = |image: &Digest| plan.given.values().any(|given| given.images.contains(image));
    let marked = image_markers(text).map(|(_, image)| image);
    indexmap::IndexSet::<Digest>::from_iter(marked.filter(is_given)).into_iter().collect()
}

/// Adds a text's images to `shown`, and calls each by its place there. A model never sees a marker, so it cannot pass one on.
/// Only images that the run was given count: any other marker is just text.
pub fn take_images<'a>(text: &'a str, given: &BTreeSet<Digest>, shown: &mut Vec<Digest>) -> Cow<'a, str> {
    let mut numbered = String::new();
    let mut done = 0;
    for (place, image) in
        image_markers(if given.is_empty() { "" } else { text }).filter(|(_, image)| given.contains(image))
    {
        let index = shown.iter().position(|known| *known == image).unwrap_or(shown.len());
        shown.extend((index == shown.len()).then_some(image));
        numbered += &format!("{}[image {}]", &text[done..place.start], index + 1);
        done = place.end;
    }
    if done == 0 { text.into() } else { (numbered + &text[done..]).into() }
}
