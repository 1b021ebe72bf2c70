//! The address at which a gate is answered.

use std::sync::{Arc, OnceLock};

use atlas_core::run::RunId;

pub const PORT_DEFAULT: u16 = 8321;

/// The approval page of this process.
pub trait Page: Send + Sync {
    /// Its origin. It starts to serve, if it has not yet.
    fn origin(&self) -> Option<String>;

    /// Called again and again while a run of this process has an open gate.
    fn gate_is_open(&self, run_id: &RunId, gate_id: &str);
}

pub fn usual_origin() -> String {
    format!("http://127.0.0.1:{PORT_DEFAULT}")
}

/// Where the page shows a gate. Both ids are plain ASCII.
pub fn gate_path(run_id: &RunId, gate_id: &str) -> String {
    format!("/#/{run_id}/{gate_id}")
}

/// Empty until a front that can serve the page sets it.
#[derive(Default)]
pub struct PageLink(OnceLock<Arc<dyn Page>>);

impl PageLink {
    pub fn set(&self, page: Arc<dyn Page>) {
        self.0.get_or_init(|| page);
    }

    pub fn is_set(&self) -> bool {
        self.0.get().is_some()
    }

    /// A process with no page of its own gives the one that `atlas approvals` would usually have.
    pub fn origin(&self) -> String {
        self.0.get().and_then(|page| page.origin()).unwrap_or_else(usual_origin)
    }

    pub fn approval_url(&self, run_id: &RunId, gate_id: &str) -> String {
        self.origin() + &gate_path(run_id, gate_id)
    }

    pub fn gate_is_open(&self, run_id: &RunId, gate_id: &str) {
        if let Some(page) = self.0.get() {
            page.gate_is_open(run_id, gate_id);
        }
    }
}
