//! `atlas mcp`, `atlas serve` and `atlas approvals`.

use std::net::{IpAddr, Ipv4Addr};

use atlas_core::problem::Code;
use tokio::net::TcpListener;

use super::{Exit, Front, terminal};
use crate::approval::{self, Approvals};
use crate::error::{Error, Result};
use crate::views::PORT_DEFAULT;
use crate::{mcp, platform};

fn listen(host: IpAddr, port: Option<u16>) -> Result<TcpListener> {
    approval::bind(host, port).and_then(TcpListener::from_std).map_err(|error| {
        let message = format!("cannot listen on {host}, port {}: {error}", port.unwrap_or(PORT_DEFAULT));
        Error::new(Code::Io, message, "Use the server that is already there, or choose another --port.")
    })
}

impl Front {
    pub(super) async fn serve_stdio(&self, offer: mcp::Offer) -> Result<Exit> {
        Approvals::install(&self.service, "atlas mcp");
        self.serve_until_stopped(mcp::serve_stdio(self.service.clone(), offer)).await
    }

    pub(super) async fn serve_http(&self, host: IpAddr, port: Option<u16>) -> Result<Exit> {
        let listener = listen(host, port)?;
        let address = listener.local_addr()?;
        let token = std::env::var("ATLAS_MCP_TOKEN")
            .ok()
            .map(|token| token.trim().to_owned())
            .filter(|token| !token.is_empty());
        let page = Approvals::install(&self.service, "atlas serve").serve_at(address);
        let router = mcp::router(self.service.clone(), address, token).merge(page);
        self.serve_until_stopped(async {
            terminal::note(&format!("Serving MCP at http://{address}/mcp\nApprovals are at http://{address}/"));
            if port.is_none() && address.port() != PORT_DEFAULT {
                terminal::note(&format!(
                    "Port {PORT_DEFAULT} is taken, so a client that is set up for it will not reach this server."
                ));
            }
            axum::serve(listener, router).await
        })
        .await
    }

    pub(super) async fn serve_approvals(
        &self,
        prints_link: bool,
        name: Option<String>,
        port: Option<u16>,
    ) -> Result<Exit> {
        let listener = listen(Ipv4Addr::LOCALHOST.into(), port)?;
        let address = listener.local_addr()?;
        let approvals = Approvals::install(&self.service, "atlas approvals");
        let router = approvals.serve_at(address);
        self.serve_until_stopped(async {
            let link = approvals.pairing_link("/", name)?;
            if prints_link || !platform::has_desktop() || platform::open_browser(&link).is_err() {
                self.print(&serde_json::json!({"link": link}), |_| link.clone())?;
                terminal::note("Open that link to pair a browser. It works once, within 30 minutes.");
            }
            terminal::note(&format!("Approvals are at http://{address}/\nRuns that you decide here go on here; press Ctrl-C once they have ended."));
            axum::serve(listener, router).await
        })
        .await
    }

    async fn serve_until_stopped(&self, serve: impl Future<Output = std::io::Result<()>>) -> Result<Exit> {
        // A home that cannot be written can still be read, and validating needs neither.
        if let Err(error) = self.service.home().init() {
            tracing::warn!(%error, "could not write the templates into the home");
        }
        let stop = platform::stop_signal()?;
        tokio::select! {
            served = serve => served?,
            () = stop => {}
        }
        for run_id in self.service.engine.interrupt_all().await {
            terminal::note(&format!("Run {run_id} is interrupted. Go on with: atlas resume {run_id}"));
        }
        Ok(Exit::Done)
    }
}
