//! Something wrong with what a user gave us: where it is, and what to do about it.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

/// What kind of thing went wrong. These names are part of the interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    // The file
    YamlSyntax,
    TooLarge,
    DuplicateKey,
    UnknownField,
    MissingField,
    InvalidValue,
    InvalidSchema,
    UnknownTool,
    NoTemplating,
    // The graph
    DuplicateId,
    UnknownNode,
    InvalidEdge,
    NoEntry,
    Unreachable,
    UnroutedValue,
    UnboundedLoop,
    EndlessLoop,
    AmbiguousLoop,
    CircularWait,
    InputNeverAvailable,
    InputMayBeMissing,
    RecursiveWorkflow,
    // The plan
    InvalidConfig,
    UnboundModel,
    UnknownProvider,
    UnknownModel,
    ThinkingUnsupported,
    MissingKey,
    ProviderNotReady,
    PriceUnknown,
    InvalidAttachment,
    MissingAttachment,
    InvalidInput,
    MissingInput,
    TooManyItems,
    MissingWorkdir,
    NotAllowed,
    NoCluster,
    SandboxUnavailable,
    ToolUnavailable,
    // A script
    ScriptError,
    ScriptTimeLimit,
    ScriptMemoryLimit,
    ScriptStalled,
    TooManyCalls,
    Blocked,
    NoDeliverable,
    // A team
    AgentNotFound,
    AgentExists,
    AgentClosed,
    TeamLimit,
    // The request
    InvalidArgument,
    InvalidWorkflow,
    WorkflowNotFound,
    WorkflowExists,
    StaleHash,
    ExecutionChanged,
    RunNotFound,
    ArtifactNotFound,
    NotResumable,
    AlreadyFinished,
    RunBusy,
    GateNotOpen,
    StaleEvidence,
    NotApproved,
    PatchConflict,
    BudgetExceeded,
    CollectionNotFound,
    CollectionExists,
    SourceNotFound,
    UnreadableSource,
    FetchFailed,
    EmbeddingFailed,
    KnowledgeDamaged,
    // The home
    LedgerDamaged,
    ArtifactDamaged,
    NewerFormat,
    Io,
    Internal,
    // Advice
    TooManyProblems,
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

/// A place in a text, counted in characters from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Problem {
    #[schemars(with = "String")]
    pub code: Code,
    pub severity: Severity,
    pub message: String,
    /// Where it is, such as `nodes[0].model`.
    pub path: Path,
    pub line: Option<usize>,
    pub column: Option<usize>,
    /// What to do about it.
    pub hint: String,
}

impl Problem {
    pub fn error(code: Code, path: Path, message: impl Into<String>, hint: impl Into<String>) -> Self {
        let message = message.into();
        let hint = hint.into();
        Self { code, severity: Severity::Error, message, path, line: None, column: None, hint }
    }

    pub fn warning(code: Code, path: Path, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, path, message, hint) }
    }

    pub fn at(mut self, position: Position) -> Self {
        self.line = Some(position.line);
        self.column = Some(position.column);
        self
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// `message (path nodes[0].type, line 4, column 5)`
impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = (!self.path.0.is_empty()).then(|| format!("path {}", self.path));
        let line = self.line.map(|line| format!("line {line}"));
        let column = self.column.map(|column| format!("column {column}"));
        let place: Vec<String> = [path, line, column].into_iter().flatten().collect();
        if place.is_empty() {
            formatter.write_str(&self.message)
        } else {
            write!(formatter, "{} ({})", self.message, place.join(", "))
        }
    }
}

/// The way from a document's root to one value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(into = "String")]
#[schemars(with = "String")]
pub struct Path(pub Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Segment {
    Key(String),
    Index(usize),
}

impl Path {
    pub fn of(key: &str) -> Self {
        Self::default().key(key)
    }

    pub fn key(&self, key: &str) -> Self {
        self.with(Segment::Key(key.to_owned()))
    }

    pub fn index(&self, index: usize) -> Self {
        self.with(Segment::Index(index))
    }

    fn with(&self, segment: Segment) -> Self {
        Self(self.0.iter().cloned().chain([segment]).collect())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, segment) in self.0.iter().enumerate() {
            match segment {
                Segment::Index(index) => write!(formatter, "[{index}]")?,
                Segment::Key(key) => {
                    write!(formatter, "{}{}", if depth == 0 { "" } else { "." }, crate::text::clip(key, 80))?;
                }
            }
        }
        Ok(())
    }
}

impl From<Path> for String {
    fn from(path: Path) -> Self {
        path.to_string()
    }
}
