//! Having the client offer a gate's link to its user. It is never a form: only the page can take a decision.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use atlas_core::text::clip;
use rmcp::RoleServer;
use rmcp::model::{ElicitRequest, ElicitRequestParams, InputRequest, InputRequests, ServerRequest};
use rmcp::service::RequestContext;
use serde_json::Value;

use crate::blocking::locked;

/// The first open gate of a result, as a request to open its page.
pub struct GateLink {
    /// Names the request, and is the same each time that the gate is seen.
    pub key: String,
    request: ElicitRequest,
}

/// The links that have been offered. Each is offered once.
#[derive(Default)]
pub struct Offered(Mutex<HashSet<String>>);

impl Offered {
    /// Returns whether it is new.
    pub fn add(&self, key: &str) -> bool {
        locked(&self.0).insert(key.to_owned())
    }

    pub fn has(&self, key: &str) -> bool {
        locked(&self.0).contains(key)
    }
}

impl GateLink {
    /// `None` unless a gate is open, and the client opens links.
    pub fn of(result: &Value, context: &RequestContext<RoleServer>) -> Option<Self> {
        context.client_capabilities()?.elicitation?.url?;
        let gate = &result["gates"][0];
        let key = format!("{}/{}", result["run_id"].as_str()?, gate["gate_id"].as_str()?);
        let request = ElicitRequest::new(ElicitRequestParams::UrlElicitationParams {
            meta: None,
            message: format!("Atlas needs your decision, on its own page: {}", clip(gate["question"].as_str()?, 200)),
            url: result["approval_url"].as_str()?.to_owned(),
            elicitation_id: key.clone(),
        });
        Some(Self { key, request })
    }

    /// For the protocol in which a result carries the server's requests.
    pub fn into_requests(self) -> InputRequests {
        [(self.key, InputRequest::Elicitation(self.request))].into()
    }

    /// For the protocol in which the server sends its own. The request stands after `time_max`, and its answer decides nothing.
    pub async fn send(self, context: &RequestContext<RoleServer>, time_max: Duration) {
        let peer = context.peer.clone();
        let sent = tokio::spawn(async move { peer.send_request(ServerRequest::ElicitRequest(self.request)).await });
        let _ = tokio::time::timeout(time_max, sent).await;
    }
}
