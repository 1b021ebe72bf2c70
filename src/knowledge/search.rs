//! Ranking a collection's chunks: by BM25, and fused with the nearest vectors where it has them.

use std::collections::HashMap;

use rusqlite::{OptionalExtension, params};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Collection, Store, Vector, terms};
use crate::error::Result;

/// Scoring a chunk takes about a microsecond for each term, so this many are scored at most where the query allows.
const CANDIDATES_MAX: u32 = 1500;
/// How far down each ranking the fusion looks.
const FUSED_DEPTH: usize = 100;
/// The usual constant of reciprocal rank fusion.
const FUSION_K: f64 = 60.0;

#[derive(Serialize, JsonSchema)]
pub struct Hit {
    pub source_id: String,
    pub title: String,
    /// Its file or URL.
    pub origin: Option<String>,
    /// When its text was read.
    pub added: String,
    /// The headings above it, or its page.
    pub heading: String,
    /// The whole passage.
    pub text: String,
    /// Where `text` starts in the source, in characters, as kb_get_source counts.
    pub offset: u32,
    /// The part of `text` round the match.
    pub snippet: String,
    pub snippet_offset: u32,
    /// Comparable only within one search.
    pub score: f64,
}

/// Chunks and their scores, best first.
type Ranking = Vec<(i64, f64)>;

fn best(scores: impl IntoIterator<Item = (i64, f64)>, count: usize) -> Ranking {
    let mut ranking: Ranking = scores.into_iter().collect();
    let order = |one: &(i64, f64), other: &(i64, f64)| other.1.total_cmp(&one.1).then(one.0.cmp(&other.0));
    if ranking.len() > count {
        ranking.select_nth_unstable_by(count, order);
        ranking.truncate(count);
    }
    ranking.sort_unstable_by(order);
    ranking
}

impl Store {
    pub fn search(
        &self,
        collection: &Collection,
        query: &str,
        vector: Option<&Vector>,
        count: usize,
    ) -> Result<Vec<Hit>> {
        // One snapshot, whatever another process adds or removes meanwhile.
        let _reading = self.0.unchecked_transaction()?;
        let words = terms::of_query(query);
        let ranking = match vector {
            None => self.by_keyword(collection, &words, count)?,
            Some(vector) => {
                let mut fused = HashMap::<i64, f64>::new();
                for ranking in [self.by_keyword(collection, &words, FUSED_DEPTH)?, self.by_vector(collection, vector)?]
                {
                    for (rank, (chunk, _)) in (1..).zip(ranking) {
                        *fused.entry(chunk).or_default() += 1.0 / (FUSION_K + f64::from(rank))
                    }
                }
                best(fused, count)
            }
        };
        let mut statement = self.0.prepare("SELECT source, title, heading, text, start, origin, added FROM chunks JOIN sources ON sources.id = source WHERE chunks.id = ?")?;
        let hits = ranking.into_iter().map(|(chunk, score)| {
            let hit = |row: &rusqlite::Row<'_>| {
                let (text, offset): (String, u32) = (row.get(3)?, row.get(4)?);
                let (start, snippet) = terms::snippet(&text, &words);
                Ok(Hit {
                    source_id: format!("s{}", row.get::<_, i64>(0)?),
                    title: row.get(1)?,
                    origin: row.get(5)?,
                    added: row.get(6)?,
                    heading: row.get(2)?,
                    text,
                    offset,
                    snippet,
                    snippet_offset: offset + start as u32,
                    score,
                })
            };
            statement.query_row([chunk], hit).optional()
        });
        Ok(hits.filter_map(rusqlite::Result::transpose).collect::<rusqlite::Result<_>>()?)
    }

    /// In a large collection only the chunks with one of the query's rarer words are candidates. All its words count in their scores.
    fn by_keyword(&self, collection: &Collection, words: &[String], count: usize) -> Result<Ranking> {
        let table = format!("words_{}", collection.key);
        let mut frequency =
            self.0.prepare(&format!("SELECT count(*) FROM (SELECT 1 FROM {table} WHERE {table} MATCH ? LIMIT ?)"))?;
        let counted = words
            .iter()
            .map(|word| terms::phrase(word))
            .map(|phrase| Ok((frequency.query_row(params![phrase, 4 * CANDIDATES_MAX], |row| row.get(0))?, phrase)));
        let mut counted: Vec<(u32, String)> = counted.collect::<Result<_>>()?;
        counted.retain(|(chunks, _)| *chunks > 0);
        counted.sort();
        let within_budget = counted.iter().scan(0, |sum, (chunks, _)| {
            *sum += chunks;
            (*sum <= CANDIDATES_MAX || collection.chunk_count <= 4 * CANDIDATES_MAX).then_some(())
        });
        let (mut rare, phrases): (usize, Vec<&str>) =
            (within_budget.count(), counted.iter().map(|(_, phrase)| phrase.as_str()).collect());

        let mut rank = self.0.prepare(&format!("SELECT rowid, -bm25({table}) AS score FROM {table} WHERE {table} MATCH ? ORDER BY score DESC, rowid LIMIT ?"))?;
        let mut scores = HashMap::<i64, f64>::new();
        let mut score = |expression: String| {
            for row in rank.query_map(params![expression, count as i64], |row| Ok((row.get(0)?, row.get(1)?)))? {
                let (chunk, score) = row?;
                scores.entry(chunk).and_modify(|known| *known = known.max(score)).or_insert(score);
            }
            Result::Ok(scores.len())
        };
        // With no rare word, the chunks that have every word will do, if there are enough.
        let mut found = if rare == 0 && phrases.len() > 1 { score(phrases.join(" AND "))? } else { 0 };
        rare = rare.max(1);
        while found < count && rare <= phrases.len() {
            let (required, others) = phrases.split_at(rare);
            found = if others.is_empty() {
                0
            } else {
                score(format!("({}) AND ({})", required.join(" OR "), others.join(" OR ")))?
            };
            found = found.max(score(required.join(" OR "))?);
            rare += 1;
        }
        Ok(best(scores, count))
    }

    fn by_vector(&self, collection: &Collection, vector: &Vector) -> Result<Ranking> {
        let mut statement = self.0.prepare(&format!("SELECT chunk, vector FROM vectors_{}", collection.key))?;
        let scores =
            statement.query_map([], |row| Ok((row.get(0)?, vector.cosine(row.get_ref(1)?.as_blob()?).into())))?;
        Ok(best(scores.collect::<rusqlite::Result<Ranking>>()?, FUSED_DEPTH))
    }
}
