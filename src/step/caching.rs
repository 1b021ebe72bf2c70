//! Marking what a step's calls share with others.

use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::step::task::{CallTask, Prompt};
use atlas_core::step::{CACHED_BYTES_MIN, ConversationEntry, lossy_text};
use serde_json::json;

use super::active::{ActiveStep, Setback};
use super::openings::{self, Opening, Prospects};
use crate::blocking::blocking_if_large;

impl ActiveStep {
    /// Once for each model, so that every turn is cut in the same places.
    pub async fn find_openings(&mut self, task: &CallTask) -> Result<(), Setback> {
        let (id, spec) = (&self.step.id, &self.step.spec);
        let Prompt::Conversation(conversation) = &task.prompt else { return Ok(()) };
        let [ConversationEntry::Projection(stored), rest @ ..] = &conversation.entries[..] else { return Ok(()) };
        let settings = &conversation.settings;
        let system_bytes = settings.system.as_ref().map_or(0, String::len);
        let is_worth_it = spec.is_cached_on(&task.binding)
            && self.shown_bytes.saturating_add(system_bytes as u64) >= CACHED_BYTES_MIN as u64;
        if !is_worth_it || self.openings.as_ref().is_some_and(|(model, _)| *model == task.binding.model) {
            return Ok(());
        }
        let images = rest.first().filter(|entry| matches!(entry, ConversationEntry::Images(_)));
        let before_text = json!([
            task.binding.model,
            settings.system,
            settings.output_schema,
            settings.thinking,
            conversation.tools,
            images
        ]);
        let store = self.context.journal.artifacts.clone();
        let stored = stored.clone();
        let text =
            blocking_if_large(self.shown_bytes, move || store.artifacts.read_joined(&stored).map(lossy_text)).await?;
        let prompt = openings::Prompt { step: id.clone(), settings: Digest::of_json(before_text), system_bytes, text };

        let has_next_pass = spec.sharing.passes_max.is_some_and(|passes_max| id.pass < passes_max);
        let lasting_bytes =
            self.with_state(|state| Some(state.start.as_ref()?.lasting_bytes? as usize)).filter(|_| has_next_pass);
        let has_company = id.is_in_item() || !spec.sharing.with_siblings.is_empty() || self.context.steps.len() > 1;
        let prospects = Prospects { lasting_bytes, has_company, is_batched: task.is_batched };
        let found = self.unless_stopped(self.context.openings.of(prompt, prospects)).await?;
        self.openings = Some((task.binding.model.clone(), found));
        Ok(())
    }

    pub fn openings_for(&self, task: &CallTask) -> &[Arc<Opening>] {
        let own = self.openings.as_ref().filter(|(model, _)| *model == task.binding.model);
        own.map_or(&[], |(_, openings)| openings)
    }

    pub fn mark_openings(&self, task: &mut CallTask) {
        let openings = if task.binding.abilities.cache_marks.is_some() { self.openings_for(task) } else { &[] };
        if let Prompt::Conversation(conversation) = &mut task.prompt {
            let caching = &mut conversation.settings.caching;
            caching.breakpoints = openings.iter().map(|opening| opening.bytes).collect();
            caching.key = openings.first().map(|opening| opening.key.clone());
        }
    }
}
