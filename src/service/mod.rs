//! The one API. The command line, the MCP server and the approval page parse, call this, and render.
//!
//! It only puts the rooms together, and holds the few requests that pass through several of them. Methods that are not
//! `async` block on the disk. The doc comments on argument and result fields become the descriptions in the tools' schemas.

mod apply;
mod environment;
mod landing;
mod runs;
mod waiting;
mod workers;

pub use apply::{Applied, ApplyArgs};
pub use runs::{ResumeArgs, RunArgs, RunResult, Starting};
pub use waiting::{GetArgs, OnProgress, Until};

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use atlas_core::text::non_blank;

use self::environment::LocalEnvironment;
use crate::accounts::Accounts;
use crate::config::Home;
use crate::engine::{Engine, run_folder};
use crate::error::Result;
use crate::exec::Lanes;
use crate::export::{Caller, Destination, ExportArgs, Exported, export};
use crate::knowledge::KnowledgeBase;
use crate::notify::Notifier;
use crate::planner::Planner;
use crate::store::{RealSystem, Runs};
use crate::tools::team::Teams;
use crate::views::{PageLink, Views};

pub struct Service {
    pub planner: Arc<Planner>,
    pub engine: Arc<Engine>,
    pub views: Views,
    pub knowledge: Arc<KnowledgeBase>,
    pub teams: Arc<Teams>,
    pub notifier: Arc<Notifier>,
    /// The engine holds this only weakly.
    _environment: Arc<LocalEnvironment>,
}

impl Service {
    /// Relative paths in a request resolve against `base_dir`.
    pub fn new(home: Home, base_dir: PathBuf) -> Arc<Self> {
        let runs = Runs::new(home.runs_dir(), Arc::new(RealSystem));
        let lanes = Arc::new(Lanes::default());
        let knowledge = Arc::new(KnowledgeBase {
            home: home.clone(),
            base_dir: base_dir.clone(),
            lanes: lanes.clone(),
            accounts: Accounts::new(runs.clone()),
        });
        let planner = Arc::new(Planner { home, base_dir, runs: runs.clone(), lanes, knowledge: knowledge.clone() });
        let page = Arc::new(PageLink::default());
        let notifier = Notifier::new(planner.home.clone(), page.clone());
        let environment = Arc::new_cyclic(|environment: &Weak<LocalEnvironment>| {
            let teams = Teams { engine: Engine::new(runs, environment.clone()), planner: planner.clone() };
            LocalEnvironment {
                planner: planner.clone(),
                teams: teams.into(),
                page: page.clone(),
                notifier: notifier.clone(),
            }
        });
        let teams = environment.teams.clone();
        let engine = teams.engine.clone();
        let views = Views::new(engine.clone(), planner.clone(), page);
        Arc::new(Self { planner, engine, views, knowledge, teams, notifier, _environment: environment })
    }

    pub fn home(&self) -> &Home {
        &self.planner.home
    }

    pub fn destination(&self, path: &Path, caller: Caller) -> Result<Destination> {
        Destination::new(self.home(), &self.planner.base_dir, path, caller)
    }

    pub fn export(&self, args: &ExportArgs, caller: Caller) -> Result<Exported> {
        let folder = run_folder(&self.engine.runs, &args.run_id)?;
        let destination = self.destination(&args.path, caller)?;
        export(&folder, non_blank(&args.node), &destination).map_err(|error| error.in_run(&folder.id))
    }
}
