//! One tool: its definition, and the function that answers it.

use crate::error::Result;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;

use atlas_core::run::RunState;
use futures_util::FutureExt;
use rmcp::model::{Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::brief;
use crate::engine::Activities;
use crate::error::Error;
use crate::service::Service;
use crate::tools::arguments;
use crate::tools::schema::{self, Object};

pub type Reporter = Box<dyn FnMut(&RunState, &Activities) + Send>;

type ToolFuture = Pin<Box<dyn Future<Output = Result<Value>> + Send>>;

pub struct Entry {
    pub definition: Tool,
    pub call: Box<dyn Fn(Arc<Service>, Object, Reporter) -> ToolFuture + Send + Sync>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    /// Calls vendors, and so spends money.
    Spends,
    /// Stores something, which is there only once however often it is repeated. It may reach the network.
    Adds,
    /// Replaces or ends something, in a way that is the same if repeated.
    Destroys,
}

pub fn entry<Args, Out, Work>(
    name: &'static str,
    title: &str,
    description: &'static str,
    effect: Effect,
    mut output: Object,
    work: impl Fn(Arc<Service>, Args, Reporter) -> Work + Send + Sync + 'static,
) -> Entry
where
    Args: DeserializeOwned + JsonSchema,
    Out: Serialize,
    Work: Future<Output = Result<Out>> + Send + 'static,
{
    let input = Arc::new(schema::of_arguments::<Args>());
    let mut offered = (*input).clone();
    brief::offer(name, &mut offered, &mut output);
    let annotations = ToolAnnotations::with_title(title)
        .read_only(effect == Effect::Reads)
        .destructive(effect == Effect::Destroys)
        .idempotent(effect != Effect::Spends)
        .open_world(matches!(effect, Effect::Spends | Effect::Adds));
    let definition = Tool::new(name, description, offered)
        .with_title(title)
        .with_raw_output_schema(Arc::new(output))
        .with_annotations(annotations);
    let call = move |service, given, report| -> ToolFuture {
        let answer = arguments::parse(given, &input).map(|args| work(service, args, report));
        // A request that is never answered would leave its client waiting for ever.
        let result = AssertUnwindSafe(async move { Ok(json!(answer?.await?)) }).catch_unwind();
        Box::pin(async move { result.await.unwrap_or_else(|panic| Err(Error::of_panic(&*panic))) })
    };
    Entry { definition, call: Box::new(call) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Home;
    use crate::error::Result;
    use crate::service::Service;
    use crate::tools::arguments::NoArgs;
    use crate::tools::schema::Object;
    use serde_json::json;
    use std::sync::Arc;

    #[tokio::test]
    async fn a_handler_that_panics_is_answered_with_an_error() {
        async fn broken(_: Arc<Service>, _: NoArgs, _: Reporter) -> Result<()> {
            panic!("off by {}", 1)
        }
        let service = Service::new(Home::locate(Some("unused".into())).unwrap(), "unused".into());
        let tool = entry("broken", "", "", Effect::Reads, Object::new(), broken);
        let error = (tool.call)(service, Object::new(), Box::new(|_, _| {})).await.unwrap_err();
        assert_eq!(json!([error.0.code, error.0.error]), json!(["internal", "Atlas met a fault of its own: off by 1"]));
    }
}
