//! The step: the one path that every piece of work takes, whoever asks for it.
//!
//! `machine::next` says what a step does next. Whatever it asks for is a `task`, which an executor turns into a
//! report. `judge` turns that report into an event, and the machine is asked again.

pub mod budget;
mod chain;
mod check;
mod conclusion;
mod conversation;
mod copy;
mod excerpts;
mod extract;
mod feedback;
mod images;
pub mod judge;
pub mod machine;
mod patience;
mod projection;
mod reach;
pub mod scripts;
mod selection;
mod sharing;
mod spec;
mod split;
pub mod task;
mod tool_calls;
pub mod tool_node;
mod work;

pub use chain::{CORRECTION_BYTES_MAX, ModelSign, model_sign};
pub use check::check_report;
pub use conclusion::{Catch, Conclusion, error_bytes_max};
pub use conversation::{ConversationEntry, IMAGE_NAME_BYTES, OfferedTool, ReadArtifacts, ToolCalls, request_bytes};
pub use copy::{CopySettings, CopySpec};
pub use excerpts::{BINARY_PATCH, Log, start_and_end, without_binary_data};
pub use extract::{after_thinking, json_candidates};
pub use images::{image_marker, image_markers, images_in};
pub use patience::{Patience, Prospect, Wait, backoff};
pub use projection::{
    ARTIFACT_BYTES_MAX, Content, IMAGES_MAX, Input, LeftFiles, Projection, Supplied, Unprojectable, fixed_bytes,
    frame_bytes_max, project,
};
pub use reach::{Fingerprints, reach, reach_outside, readable_outputs, reuse_keys};
pub use selection::{HashedText, Selections, lossy_text, select};
pub use sharing::{BATCH_READERS_MIN, CACHED_BYTES_MIN};
pub use spec::{Saving, StepSpec, seconds};
pub use split::{SEAMS, split};
pub use tool_calls::{ToolAnswer, ToolRequest};
pub use work::{AgentWork, SearchWork, ToolWork, Work};
