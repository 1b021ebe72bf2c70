//! The grammar of `atlas kb`.

use std::path::PathBuf;

use clap::Subcommand;

#[derive(Subcommand)]
pub enum Kb {
    /// Make a collection
    Create {
        name: String,
        /// Also search by meaning, with a model such as Local:all-minilm-l6-v2
        #[arg(long, value_name = "MODEL")]
        embedding_model: Option<String>,
        #[arg(long)]
        description: Option<String>,
    },
    /// List the collections
    List,
    /// Add a file, a folder or a URL; - reads text from standard input
    Add {
        #[arg(value_name = "PATH|URL|-")]
        source: String,
        /// Its id or name [default: the only one]
        #[arg(long, short)]
        collection: Option<String>,
        #[arg(long)]
        title: Option<String>,
        /// Take only the matching files of a folder
        #[arg(long, value_name = "PATTERN")]
        glob: Option<String>,
    },
    /// Add a folder's new and changed files, and remove the sources whose files have gone from it
    Sync {
        folder: PathBuf,
        /// Its id or name [default: the only one]
        #[arg(long, short)]
        collection: Option<String>,
        /// Take only the matching files
        #[arg(long, value_name = "PATTERN")]
        glob: Option<String>,
    },
    /// List a collection's sources
    Sources {
        #[arg(long, short)]
        collection: Option<String>,
    },
    /// Find the passages that best match some words
    Search {
        #[arg(required = true)]
        words: Vec<String>,
        #[arg(long, short)]
        collection: Option<String>,
        #[arg(long, value_name = "COUNT")]
        top_k: Option<usize>,
    },
    /// Print a source's text
    Cat { source: String },
    /// Remove a source
    Remove { source: String },
    /// Remove a collection and all its sources
    Drop { collection: String },
}
