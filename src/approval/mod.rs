//! The approval page: the one place where a gate can be decided.

mod guard;
mod pairing;
mod routes;

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::{Arc, Once, OnceLock, Weak};

use atlas_core::run::RunId;
use axum::Router;

use self::pairing::Pairing;
use crate::platform;
use crate::service::Service;
use crate::views::{PORT_DEFAULT, Page, gate_path};

const LOOPBACK: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

pub struct Approvals {
    /// Weak, since the service holds this.
    service: Weak<Service>,
    pairing: Pairing,
    /// The command that this process runs, for the ledger.
    server: &'static str,
    runtime: tokio::runtime::Handle,
    origin: OnceLock<Option<String>>,
    offered_pairing: Once,
}

/// The chosen port; else the usual one, or any free one if that is taken.
pub fn bind(host: IpAddr, port: Option<u16>) -> io::Result<TcpListener> {
    let listener = match port {
        Some(port) => TcpListener::bind((host, port))?,
        None => TcpListener::bind((host, PORT_DEFAULT)).or_else(|_| TcpListener::bind((host, 0)))?,
    };
    listener.set_nonblocking(true).map(|()| listener)
}

impl Approvals {
    /// Makes this the service's page. Unless `serve_at` is called first, it takes a port only once a gate needs it.
    pub fn install(service: &Arc<Service>, server: &'static str) -> Arc<Self> {
        let approvals = Arc::new(Self {
            service: Arc::downgrade(service),
            pairing: Pairing::new(service.home()),
            server,
            runtime: tokio::runtime::Handle::current(),
            origin: OnceLock::new(),
            offered_pairing: Once::new(),
        });
        service.views.page.set(approvals.clone());
        approvals
    }

    /// The page's routes, for a caller that serves them at `address`.
    pub fn serve_at(&self, address: SocketAddr) -> Router {
        self.origin.get_or_init(|| Some(format!("http://{address}")));
        self.router()
    }

    fn router(&self) -> Router {
        self.service
            .upgrade()
            .map(|service| routes::router(service, self.pairing.clone(), self.server))
            .unwrap_or_default()
    }

    fn start(&self) -> io::Result<String> {
        let _in_runtime = self.runtime.enter();
        let listener = tokio::net::TcpListener::from_std(bind(LOOPBACK, None)?)?;
        let origin = format!("http://{}", listener.local_addr()?);
        self.runtime.spawn(axum::serve(listener, self.router()).into_future());
        Ok(origin)
    }

    /// A link that pairs one browser, once. `path` must start with `/`, and its fragment is kept.
    /// With no `name`, the browser decides under the name of this account.
    pub fn pairing_link(&self, path: &str, name: Option<String>) -> io::Result<String> {
        let name = name.or_else(platform::user_name).unwrap_or_default();
        let origin = self.origin().ok_or_else(|| io::Error::other("the page has no port"))?;
        Ok(format!("{origin}/pair/{}{}", self.pairing.new_link(&name)?, &path[1..]))
    }

    pub fn has_browser(&self) -> bool {
        self.pairing.has_browser()
    }
}

impl Page for Approvals {
    fn origin(&self) -> Option<String> {
        let start =
            || self.start().inspect_err(|error| tracing::warn!(%error, "the approval page could not be served")).ok();
        self.origin.get_or_init(start).clone()
    }

    fn gate_is_open(&self, run_id: &RunId, gate_id: &str) {
        self.offered_pairing.call_once(|| {
            if platform::has_desktop() && !self.has_browser() {
                let opened =
                    self.pairing_link(&gate_path(run_id, gate_id), None).and_then(|link| platform::open_browser(&link));
                opened.unwrap_or_else(
                    |error| tracing::warn!(%error, "no browser could be opened; run `atlas approvals --link`"),
                );
            }
        });
    }
}
