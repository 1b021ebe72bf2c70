//! The process that runs `script` nodes and checks: a task on each line in, and its report on a line out.

use std::io::{self, BufRead};
use std::time::Duration;

use atlas_core::step::scripts::{ScriptInput, ScriptReport, ScriptTask};
use atlas_core::text::MIB;
use rquickjs::context::EvalOptions;
use rquickjs::{Context, Ctx, Function, Object, Value};
use serde_json::json;

use super::sandbox::{self, Deadline, Language, cpu_time, say};
use crate::platform;

/// The hidden command.
pub const EVALUATE: &str = "evaluate";
const MEMORY_BYTES_MAX: usize = 1024 * MIB;
/// Of the processor, for each task.
const TIME_MAX: Duration = Duration::from_secs(30);
const FILE_NAME: &str = "code.js";

pub fn evaluate_here() -> io::Result<()> {
    platform::limit_self(8 * MEMORY_BYTES_MAX as u64, Duration::from_secs(u32::MAX.into()));
    sandbox::watch(serve, &json!(ScriptReport::OutOfTime).to_string())
}

fn serve(deadline: &Deadline) -> io::Result<()> {
    let runtime = sandbox::runtime(MEMORY_BYTES_MAX, deadline)?;
    for line in io::stdin().lock().lines() {
        let task: ScriptTask = serde_json::from_str(&line?)?;
        // A new context each time, so that one item can leave nothing for the next.
        let context = Context::custom::<Language>(&runtime).map_err(io::Error::other)?;
        deadline.set(Some(cpu_time() + TIME_MAX));
        let report = context.with(|ctx| evaluate(&ctx, task).unwrap_or_else(|error| thrown(&ctx, &error)));
        let is_late = deadline.is_past_by(Duration::ZERO);
        deadline.set(None);
        say(&serde_json::to_string(&if is_late { ScriptReport::OutOfTime } else { report })?)?;
    }
    Ok(())
}

fn evaluate<'js>(ctx: &Ctx<'js>, task: ScriptTask) -> rquickjs::Result<ScriptReport> {
    let run: Function = ctx.eval(include_str!("prelude.js"))?;
    let mut options = EvalOptions::default();
    options.strict = false;
    options.filename = Some(FILE_NAME.to_owned());
    let body: Function = ctx.eval_with_options(format!("(function () {{\n{}\n}})", task.code), options)?;
    if task.is_syntax_check {
        return Ok(ScriptReport::ReturnedNothing);
    }
    let given = |input: ScriptInput| {
        let object = Object::new(ctx.clone())?;
        object.set("name", input.name)?;
        object.set("text", input.text)?;
        object.set("isProse", input.is_prose)?;
        Ok(object)
    };
    let inputs = task.inputs.into_iter().map(given).collect::<rquickjs::Result<Vec<_>>>()?;
    let returned: Option<String> = run.call((body, inputs, task.output.map(given).transpose()?))?;
    Ok(returned.map_or(ScriptReport::ReturnedNothing, ScriptReport::Returned))
}

fn thrown(ctx: &Ctx<'_>, error: &rquickjs::Error) -> ScriptReport {
    let thrown: Value<'_> = ctx.catch();
    let field = |name: &str| thrown.as_object()?.get::<_, String>(name).ok();
    // The function's opening takes a line.
    let line = field("stack").and_then(|stack| {
        let after = stack.split_once(&format!("{FILE_NAME}:"))?.1;
        after.split([':', ')', '\n']).next()?.parse::<usize>().ok()?.checked_sub(1)
    });
    let place = line.map_or(String::new(), |line| format!(" (line {line})"));
    match field("name").zip(field("message")) {
        Some((_, message)) if message == "out of memory" => ScriptReport::OutOfMemory,
        Some((name, message)) => ScriptReport::Threw(format!("{name}: {message}{place}")),
        // With no room left, QuickJS cannot even make the error.
        None if thrown.is_null() || matches!(error, rquickjs::Error::Allocation) => ScriptReport::OutOfMemory,
        None if !error.is_exception() => ScriptReport::Threw(error.to_string()),
        None => {
            let json = ctx.json_stringify(thrown).ok().flatten().and_then(|json| json.to_string().ok());
            ScriptReport::Threw(format!("it threw {}", json.unwrap_or_default()))
        }
    }
}
