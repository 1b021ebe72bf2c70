//! The process that runs a script, a stretch at a time.

use std::io::{self, BufRead};
use std::time::Duration;

use atlas_core::text::MIB;
use rquickjs::context::EvalOptions;
use rquickjs::{Context, Ctx, Function, Object};
use serde_json::json;

use super::protocol::{End, Traced};
use super::source::FILE_NAME;
use crate::javascript::sandbox::{self, Deadline, Language, cpu_time, say};
use crate::platform;

/// The hidden command.
pub const INTERPRET: &str = "interpret";
pub const MEMORY_BYTES_MAX: usize = 256 * MIB;
/// Between one result and the next wait. Both limits are in CPU time, so a busy or suspended machine fails no script.
pub const STRETCH_MAX: Duration = Duration::from_secs(3);
pub const TIME_MAX: Duration = Duration::from_secs(60);

/// The prelude's function that is told of rejected promises.
const TRACKER: &str = "$$rejected";

/// Reads the function's text, then answers each line until its input ends.
pub fn interpret() -> io::Result<()> {
    platform::limit_self(16 * MEMORY_BYTES_MAX as u64, 2 * TIME_MAX);
    sandbox::watch(serve, &ending(End::OutOfTime, String::new()))
}

fn ending(what: End, stack: String) -> String {
    json!({"asks": [], "end": Traced { what, stack }}).to_string()
}

fn serve(deadline: &Deadline) -> io::Result<()> {
    let runtime = sandbox::runtime(MEMORY_BYTES_MAX, deadline)?;
    runtime.set_host_promise_rejection_tracker(Some(Box::new(|ctx, promise, reason, is_handled| {
        // Out of memory or time, there is a worse fault to report.
        let _ = ctx
            .globals()
            .get::<_, Function>(TRACKER)
            .and_then(|track| track.call::<_, ()>((promise, reason, is_handled)));
    })));
    let mut lines = io::stdin().lock().lines();
    let function: String = serde_json::from_str(&lines.next().transpose()?.unwrap_or_default())?;
    Context::custom::<Language>(&runtime).map_err(io::Error::other)?.with(|ctx| {
        let mut script = None;
        let mut time_left = TIME_MAX;
        for line in lines {
            let line = line?;
            let began = cpu_time();
            deadline.set(Some(began + STRETCH_MAX.min(time_left)));
            let loaded = script.take().map_or_else(|| load(&ctx, &function), Ok);
            let said = loaded.and_then(|loaded| stretch(&ctx, script.insert(loaded), &line));
            let is_late = deadline.is_past_by(Duration::ZERO);
            deadline.set(None);
            time_left = time_left.saturating_sub(cpu_time().saturating_sub(began));
            match said {
                Ok(said) if !is_late => say(&said)?,
                said => return say(&broken(&ctx, &said.err().unwrap_or(rquickjs::Error::Exception), is_late)),
            }
        }
        Ok(())
    })
}

/// The engine's side of the prelude, and the script's own function.
fn load<'js>(ctx: &Ctx<'js>, function: &str) -> rquickjs::Result<(Object<'js>, Function<'js>)> {
    let host = ctx.eval(include_str!("prelude.js"))?;
    let mut options = EvalOptions::default();
    options.strict = false;
    options.filename = Some(FILE_NAME.to_owned());
    Ok((host, ctx.eval_with_options(function, options)?))
}

fn stretch<'js>(ctx: &Ctx<'js>, (host, body): &(Object<'js>, Function<'js>), line: &str) -> rquickjs::Result<String> {
    host.get::<_, Function>("take")?.call::<_, ()>((line, body.clone()))?;
    if let Err(failed) = ctx.drain_jobs() {
        return Err(ctx.throw(failed.into_value(ctx)?));
    }
    host.get::<_, Function>("give")?.call(())
}

fn broken(ctx: &Ctx<'_>, error: &rquickjs::Error, is_late: bool) -> String {
    let thrown = ctx.catch().into_object();
    let field = |name: &str| thrown.as_ref().and_then(|thrown| thrown.get::<_, String>(name).ok());
    let end = match (field("name").zip(field("message")), error) {
        _ if is_late => End::OutOfTime,
        (Some((name, message)), _) => End::Threw { message: format!("{name}: {message}"), call: None },
        // With no room left, QuickJS cannot even make the error.
        (None, rquickjs::Error::Exception | rquickjs::Error::Allocation) => End::OutOfMemory,
        (None, error) => End::Threw { message: error.to_string(), call: None },
    };
    ending(end, field("stack").unwrap_or_default())
}
