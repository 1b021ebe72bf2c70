//! A run's artifacts within its report. A long text is there once, and is linked to after that.

use std::borrow::Cow;
use std::collections::HashSet;

use atlas_core::digest::Digest;
use atlas_core::run::{InputRecord, StepId, StepStart};
use atlas_core::step::{ReadArtifacts, Selections, images_in};
use atlas_core::text::{self, MIB, clip, variant_name};
use atlas_core::workflow::AgentKind;
use atlas_provider_sdk::agent::Turn;
use indexmap::IndexSet;

use super::html::{Fold, card};
use super::run::Run;
use crate::config;
use crate::render::{self, Format, escaped};

/// Past this a browser would labour, so further long texts are shown by their hash alone.
const CONTENT_BYTES_MAX: usize = 48 * MIB;
/// A shorter text is repeated, which spares the reader a jump.
const SHORT_BYTES_MAX: usize = 2048;
const EXCERPT_CHARS: usize = 160;

#[derive(Clone, Copy, PartialEq)]
pub enum View {
    /// Whichever suits its content.
    Suited,
    Plain,
    Turns,
    /// A script's report, which is HTML of our own making.
    Article,
}

pub struct Contents<'a> {
    run: &'a Run<'a>,
    anchored: HashSet<Digest>,
    long_ones: HashSet<Digest>,
    long_bytes: usize,
    selections: Selections,
    /// The lists whose table of items has been written.
    pub tabled: HashSet<StepId>,
    /// The artifacts that have changed on disk or are missing.
    pub damage: IndexSet<Digest>,
}

pub fn anchor(digest: Digest) -> String {
    format!("sha-{}", digest.short())
}

fn remark(class: &str, words: &str) -> String {
    format!("<p class=\"content {class}\">{words}</p>")
}

impl<'a> Contents<'a> {
    pub fn new(run: &'a Run<'a>) -> Self {
        Self {
            run,
            anchored: HashSet::new(),
            long_ones: HashSet::new(),
            long_bytes: 0,
            selections: Selections::default(),
            tabled: HashSet::new(),
            damage: IndexSet::new(),
        }
    }

    /// `title` is HTML.
    pub fn card(&mut self, title: &str, digest: Digest, view: View, fold: Fold) -> String {
        let body = self.body(digest, view);
        card(title, &format!("{body}<p class=\"hash\">SHA-256 {digest}</p>"), fold)
    }

    /// What a step was shown of an input, which is only a part if it has a pointer.
    pub fn input(&mut self, title: &str, input: &InputRecord, fold: Fold) -> String {
        let Some(whole) = input.sha256 else { return String::new() };
        let Some((_, pointer)) = input.name.split_once('#') else { return self.card(title, whole, View::Suited, fold) };
        let read = || self.run.artifacts.read_text(whole).map(Cow::from);
        let body = match self.selections.select(whole, pointer, read) {
            Ok(Ok(part)) => self.once(part.digest, |_| Ok(part.text.to_string()), View::Suited),
            Ok(Err(_)) => String::new(),
            Err(_) => self.note_damage(whole),
        };
        card(title, &format!("{body}<p class=\"hash\">A part of SHA-256 {whole}</p>"), fold)
    }

    /// For a table: a short text as it is, and a long one folded under its first words.
    pub fn cell(&mut self, digest: Digest) -> String {
        match self.text(digest) {
            Ok(text) if text.len() <= SHORT_BYTES_MAX => self.suited(&text).1,
            Ok(text) => {
                let excerpt = escaped(&clip(text.trim(), EXCERPT_CHARS));
                format!(
                    "<details class=\"fold\"><summary>{excerpt}</summary>{}</details>",
                    self.body(digest, View::Suited)
                )
            }
            Err(remark) => remark,
        }
    }

    /// What a step was sent. Its long pieces are stored apart, so items that share one share it here too.
    pub fn projection(&mut self, start: &StepStart) -> String {
        let pieces = String::from_iter(start.stored().iter().map(|&piece| self.body(piece, View::Plain)));
        card(
            "Its input, exactly as sent",
            &format!("{pieces}<p class=\"hash\">SHA-256 {}</p>", start.projection),
            Fold::Closed,
        )
    }

    /// The error is what to show in its place.
    fn text(&mut self, digest: Digest) -> Result<String, String> {
        let bytes = self.run.artifacts.read(digest).map_err(|_| self.note_damage(digest))?;
        text::decode(&bytes).map(String::from).ok_or_else(|| remark("quiet", "This is not text."))
    }

    /// Gives what to show in the artifact's place.
    fn note_damage(&mut self, digest: Digest) -> String {
        let id = if self.damage.insert(digest) { format!(" id=\"damaged-{}\"", digest.short()) } else { String::new() };
        format!("<p class=\"content alert\"{id}>This has changed on disk, or is missing.</p>")
    }

    fn body(&mut self, digest: Digest, view: View) -> String {
        self.once(digest, |contents| contents.text(digest), view)
    }

    fn once(&mut self, digest: Digest, read: impl FnOnce(&mut Self) -> Result<String, String>, view: View) -> String {
        if self.long_ones.contains(&digest) {
            return remark(
                "quiet",
                &format!("<a href=\"#{}\">This text is shown once, in full, here.</a>", anchor(digest)),
            );
        }
        let text = match read(self) {
            Ok(text) => text,
            Err(remark) => return remark,
        };
        let is_long = text.len() > SHORT_BYTES_MAX;
        if is_long && self.long_bytes + text.len() > CONTENT_BYTES_MAX {
            return remark(
                "quiet",
                &format!(
                    "Left out to keep this file small. To read it: <code>atlas cat {} {digest}</code>",
                    self.run.state.header.run_id
                ),
            );
        }
        let html = self.view(&text, view);
        if is_long {
            self.long_ones.insert(digest);
            self.long_bytes += html.len();
        }
        if self.anchored.insert(digest) { format!("<div id=\"{}\">{html}</div>", anchor(digest)) } else { html }
    }

    fn suited(&self, text: &str) -> (Format, String) {
        let (format, html) = render::material(text, &self.run.marks.logs);
        (format, format!("<div class=\"content {}\">{html}</div>", variant_name(&format)))
    }

    fn view(&mut self, text: &str, view: View) -> String {
        let plain = || format!("<div class=\"content plain\">{}</div>", render::plain(text));
        let source = || format!("<details class=\"fold source\"><summary>Source</summary>{}</details>", plain());
        match view {
            View::Plain => plain(),
            View::Article => render::body_of_article(text).unwrap_or_else(plain),
            View::Turns => match Vec::from_iter(text.lines().flat_map(turns_in)) {
                turns if turns.is_empty() => plain(),
                turns => format!("<div class=\"content\">{}</div>{}", render::turns(&turns), source()),
            },
            View::Suited => {
                let (format, html) = self.suited(text);
                let is_as_written = match format {
                    Format::Diff | Format::Plain => true,
                    Format::Markdown => !text.contains(['*', '`', '|', '~']),
                    Format::Json | Format::Log => false,
                };
                html + &self.images(text) + &if is_as_written { String::new() } else { source() }
            }
        }
    }

    fn images(&mut self, text: &str) -> String {
        let mut html = String::new();
        for digest in images_in(text, self.run.plan) {
            if self.long_ones.contains(&digest) {
                html +=
                    &remark("quiet", &format!("<a href=\"#{}\">This image is shown once, here.</a>", anchor(digest)));
                continue;
            }
            match self.run.artifacts.image(digest) {
                // Pictures must leave room for the texts that follow them.
                Ok(image) if 2 * (self.long_bytes + image.base64.len()) > CONTENT_BYTES_MAX => {
                    html += &remark("quiet", "This image is left out, to keep this file small.");
                }
                Ok(image) => {
                    self.long_ones.insert(digest);
                    self.long_bytes += image.base64.len();
                    let data = format!("data:{};base64,{}", image.media_type, image.base64);
                    html += &format!(
                        "<img class=\"picture\" id=\"{}\" alt=\"An image that the run was given\" src=\"{data}\">",
                        anchor(digest)
                    );
                }
                Err(_) => html += &self.note_damage(digest),
            }
        }
        html
    }
}

/// No agent makes anything of another's lines.
fn turns_in(line: &str) -> Vec<Turn> {
    AgentKind::ALL.into_iter().flat_map(|kind| config::agent(kind).turns(line.as_bytes())).collect()
}
