//! `atlas kb`.

use atlas_core::text::{self, counted};

use super::Front;
use super::args::Kb;
use super::terminal::{self, one_line, table};
use crate::documents::FILE_BYTES_MAX;
use crate::error::{Error, Result};
use crate::knowledge::{AddArgs, Added, CreateArgs, Found, SearchArgs, SourceArgs, SourcesArgs};

impl Front {
    pub(super) async fn knowledge(&self, command: Kb) -> Result<()> {
        let service = &self.service;
        match command {
            Kb::Create { name, embedding_model, description } => {
                if let Some(model) = &embedding_model {
                    terminal::note(&format!("Trying {model}; a model that runs here is downloaded first."))
                }
                let made =
                    service.knowledge.create_collection(CreateArgs { name, description, embedding_model }).await?;
                self.print(&made, |made| {
                    format!(
                        "{} {} ({})",
                        if made.created { "Made" } else { "Already there:" },
                        made.collection.name,
                        made.collection.collection_id
                    )
                })?
            }
            Kb::List => self.print(&service.knowledge.list_collections()?, |list| {
                let rows = list.collections.iter().map(|one| {
                    [
                        one.collection_id.clone(),
                        one.name.clone(),
                        one.source_count.to_string(),
                        one.embedding_model.clone().unwrap_or_default(),
                    ]
                });
                table(["ID", "NAME", "SOURCES", "EMBEDDING MODEL"], rows)
            })?,
            Kb::Add { source, collection, title, glob } => {
                let mut args = AddArgs { collection_id: collection, title, glob, ..AddArgs::default() };
                let unreadable = |error| {
                    Error::argument(format!("cannot read standard input: {error}"), "Give a document by its path.")
                };
                match source.as_str() {
                    "-" => args.text = Some(text::read_text(std::io::stdin(), FILE_BYTES_MAX).map_err(unreadable)?),
                    url if url.contains("://") => args.url = Some(source),
                    _ => args.file_path = Some(source.into()),
                }
                self.print(&service.knowledge.add_source(args).await?, added)?
            }
            Kb::Sync { folder, collection, glob } => {
                let args = AddArgs {
                    collection_id: collection,
                    file_path: Some(folder),
                    glob,
                    removes_missing: true,
                    ..AddArgs::default()
                };
                self.print(&service.knowledge.add_source(args).await?, added)?
            }
            Kb::Sources { collection } => self.print(
                &service.knowledge.list_sources(&SourcesArgs {
                    collection_id: collection,
                    limit: Some(usize::MAX),
                    cursor: None,
                })?,
                |list| {
                    let rows = list.sources.iter().map(|one| {
                        [
                            one.source_id.clone(),
                            one.total_chars.to_string(),
                            one.title.clone(),
                            one.origin.clone().unwrap_or_default(),
                        ]
                    });
                    table(["ID", "CHARACTERS", "TITLE", "FROM"], rows)
                },
            )?,
            Kb::Search { words, collection, top_k } => self.print(
                &service
                    .knowledge
                    .search(SearchArgs { query: words.join(" "), collection_id: collection, top_k })
                    .await?,
                found,
            )?,
            Kb::Cat { source } => {
                let page = service.knowledge.get_source(&SourceArgs {
                    source_id: source,
                    offset: None,
                    limit: Some(u32::MAX),
                })?;
                if self.json { terminal::json(&page)? } else { terminal::artifact(page.text.as_bytes())? }
            }
            Kb::Remove { source } => self.print(&service.knowledge.remove_source(&source)?, |source| {
                format!("Removed {}: {}", source.source_id, one_line(&source.title))
            })?,
            Kb::Drop { collection } => self.print(&service.knowledge.remove_collection(&collection)?, |gone| {
                format!("Removed {} and its {}", gone.name, counted(gone.source_count, "source"))
            })?,
        }
        Ok(())
    }
}

fn added(added: &Added) -> String {
    let cost = added.cost_usd.map_or("; its cost is unknown".to_owned(), |usd| {
        if usd > 0.0 { format!("; it cost ${usd}") } else { String::new() }
    });
    let warnings: String = added.warnings.iter().map(|line| format!("Warning: {}\n", one_line(line))).collect();
    let Some(folder) = &added.folder else {
        return format!(
            "{warnings}{} {}: {}{cost}",
            if added.duplicate { "Already there as" } else { "Added" },
            added.source.source_id,
            one_line(&added.source.title)
        );
    };
    let skipped: String = folder.skipped.iter().map(|line| format!("Skipped {}\n", one_line(line))).collect();
    format!(
        "{skipped}{warnings}Added {}, replaced {} and removed {}; {} were there already, and {} were skipped{cost}",
        counted(folder.added_count, "file"),
        folder.replaced_count,
        folder.removed_count,
        folder.duplicate_count,
        folder.skipped_count
    )
}

fn found(found: &Found) -> String {
    let hits = found.hits.iter().map(|hit| {
        format!(
            "{} at {}  {}  {}\n    {}\n    ({}{})\n",
            hit.source_id,
            hit.offset,
            one_line(&hit.title),
            one_line(&hit.heading),
            one_line(hit.snippet.trim()),
            hit.origin.as_deref().map_or(String::new(), |origin| one_line(origin) + ", "),
            hit.added.split('T').next().unwrap_or_default()
        )
    });
    let warnings = found.warnings.iter().map(|warning| format!("Warning: {warning}\n"));
    warnings.chain(hits).chain(found.hits.is_empty().then(|| "Nothing was found.".to_owned())).collect()
}
