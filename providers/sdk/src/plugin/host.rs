//! The host's side of the ABI: a loaded library as a [`Module`].

use std::ffi::c_void;
use std::path::Path;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use libloading::Library;
use tokio::sync::watch;

use super::{ABI_VERSION, Answer, Handle, Host, Question, Table};
use crate::{
    Activity, Billing, Connection, Description, Failure, FailureCode, Module, NotReady, Observer, Provider,
    REPLY_BYTES_MAX, Reply, Request, async_trait, describe_error,
};

const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(10);
/// JSON can spell one byte as six.
const ANSWER_BYTES_MAX: usize = 7 * REPLY_BYTES_MAX;

/// `None` if the plugin returned without answering.
type Answered = Result<Option<Answer>, Failure>;

pub struct Plugin {
    handle: Handle,
    description: Description,
}

impl Plugin {
    /// Runs the library's code, with all this process's rights. The error says what is wrong with it.
    pub fn load(path: &Path) -> Result<Self, String> {
        check_whole(path)?;
        let library = open(path).map_err(|error| describe_error(&error))?;
        // SAFETY: the ABI gives the symbol this type, and every version's table starts with its version.
        let handle = unsafe {
            let entry = library.get::<unsafe extern "C" fn() -> *const Table>(b"atlas_plugin");
            let table = entry.map_err(|_| "it does not export `atlas_plugin`, so it is not an Atlas plugin")?();
            match table.cast::<u32>().as_ref() {
                Some(&ABI_VERSION) => (*table).handle,
                Some(other) => return Err(format!("it has ABI version {other}, and this Atlas has {ABI_VERSION}")),
                None => None,
            }
        };
        let handle = handle.ok_or("its table has no `handle` function")?;
        // Never unloaded: its threads may outlive any call.
        std::mem::forget(library);

        let (sender, answered) = mpsc::channel();
        let _waiting = ask(handle, &Question::Describe, move |answer| drop(sender.send(answer)));
        match answered.recv_timeout(DESCRIBE_TIMEOUT) {
            Ok(Ok(Some(Answer::Description(description)))) => Ok(Self { handle, description }),
            Ok(Ok(Some(Answer::Failure(failure))) | Err(failure)) => Err(failure.reason),
            _ => Err("it did not answer `describe` with a description".to_owned()),
        }
    }
}

/// The loader maps a library without checking its length, and dies of a cut one.
fn check_whole(path: &Path) -> Result<(), String> {
    let file = object::ReadCache::new(std::fs::File::open(path).map_err(|error| error.to_string())?);
    match object::FileKind::parse(&file) {
        Ok(object::FileKind::Elf64) => {
            object::File::parse(&file).map(drop).map_err(|error| format!("the file is cut short or damaged ({error})"))
        }
        _ => Ok(()),
    }
}

/// Every symbol is resolved now. Left until its first use, a missing one would end the process.
fn open(path: &Path) -> Result<Library, libloading::Error> {
    // SAFETY: the owner vouches for a plugin by naming it.
    unsafe {
        #[cfg(unix)]
        {
            use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};
            unix::Library::open(Some(path), RTLD_NOW | RTLD_LOCAL).map(Library::from)
        }
        #[cfg(not(unix))]
        Library::new(path)
    }
}

impl Module for Plugin {
    fn describe(&self) -> Description {
        self.description.clone()
    }

    fn connect(&self, connection: Connection) -> Result<Arc<dyn Provider>, NotReady> {
        Ok(Arc::new(Connected { handle: self.handle, connection }))
    }
}

struct Connected {
    handle: Handle,
    connection: Connection,
}

impl Connected {
    async fn ask(&self, question: Question, observer: Observer<'_>) -> Answered {
        let (sender, answered) = tokio::sync::oneshot::channel();
        let mut progress = ask(self.handle, &question, move |answer| drop(sender.send(answer)));
        while progress.changed().await.is_ok() {
            observer(Activity::Receiving { bytes: *progress.borrow_and_update() });
        }
        let not_started =
            Failure::new(FailureCode::Unavailable, Billing::Free, "no thread could be started for the plugin");
        match answered.await.unwrap_or(Err(not_started))? {
            // The engine tries these again as if they were free, which a 429 is.
            Some(Answer::Failure(
                failure @ Failure { code: FailureCode::RateLimited, billing: Billing::Unknown, .. },
            )) => Err(Failure { billing: Billing::Free, ..failure }),
            Some(Answer::Failure(failure)) => Err(failure),
            answer => Ok(answer),
        }
    }
}

#[async_trait]
impl Provider for Connected {
    async fn call(&self, request: &Request, observer: Observer<'_>) -> Result<Reply, Failure> {
        let question = Question::Call { connection: self.connection.clone(), request: request.clone().into() };
        match self.ask(question, observer).await? {
            Some(Answer::Reply(reply)) => Ok(reply),
            Some(Answer::NotReady(NotReady { reason, fix })) => {
                Err(Failure::new(FailureCode::Unavailable, Billing::Free, format!("{reason}. {fix}")))
            }
            _ => Err(malformed("it gave neither a `reply` nor a `failure`")),
        }
    }

    async fn list_models(&self) -> Result<Option<Vec<String>>, Failure> {
        let answer = self.ask(Question::ListModels { connection: self.connection.clone() }, &|_| {}).await?;
        Ok(if let Some(Answer::Models(models)) = answer { Some(models) } else { None })
    }

    async fn diagnose(&self) -> Result<Option<String>, NotReady> {
        match self.ask(Question::Diagnose { connection: self.connection.clone() }, &|_| {}).await {
            Ok(Some(Answer::Status(status))) => Ok(Some(status)),
            Ok(Some(Answer::NotReady(fault))) => Err(fault),
            Ok(_) => Ok(None),
            Err(failure) => Err(NotReady::new(failure.reason, "Tell the plugin's author.")),
        }
    }
}

fn malformed(fault: impl std::fmt::Display) -> Failure {
    Failure::new(FailureCode::BadResponse, Billing::Unknown, format!("the plugin's answer is malformed: {fault}"))
}

/// What a `Host`'s context points at.
struct Exchange {
    answer: OnceLock<Result<Answer, Failure>>,
    progress: watch::Sender<u64>,
}

/// Asks on a thread of its own, so that a stuck plugin holds up nothing else. Dropping the receiver cancels.
fn ask(handle: Handle, question: &Question, deliver: impl FnOnce(Answered) + Send + 'static) -> watch::Receiver<u64> {
    let mut json = serde_json::to_vec(question).unwrap_or_default();
    json.push(0);
    let (progress, receiver) = watch::channel(0);
    // If no thread starts, `deliver` is dropped, which its receiver sees.
    let _ = std::thread::Builder::new().name("plugin".to_owned()).spawn(move || {
        let exchange = Exchange { answer: OnceLock::new(), progress };
        let context = std::ptr::from_ref(&exchange).cast_mut().cast();
        let host = Host { struct_size: size_of::<Host>(), context, answer, is_cancelled, progress: report };
        // SAFETY: the question, the host and its context all outlive the call.
        unsafe { handle(json.as_ptr(), json.len() - 1, &host) };
        deliver(exchange.answer.into_inner().transpose());
    });
    receiver
}

/// # Safety
/// `context` is that of a `Host` whose `handle` has not returned.
unsafe fn exchange<'a>(context: *mut c_void) -> &'a Exchange {
    unsafe { &*context.cast() }
}

unsafe extern "C" fn answer(context: *mut c_void, json: *const u8, length: usize) {
    let answer = if json.is_null() || length > ANSWER_BYTES_MAX {
        Err(malformed("it is null, or too large"))
    } else {
        // SAFETY: the plugin lends these bytes for this call.
        serde_json::from_slice(unsafe { std::slice::from_raw_parts(json, length) }).map_err(malformed)
    };
    let answer = answer.and_then(|answer| match &answer {
        Answer::Reply(Reply { text, reasoning, .. }) if text.len() + reasoning.len() > REPLY_BYTES_MAX => {
            Err(malformed(format!("the reply is larger than {} MiB", REPLY_BYTES_MAX >> 20)))
        }
        Answer::Failure(failure) if failure.partial_text.len() > REPLY_BYTES_MAX => {
            Err(malformed("`partial_text` is too large"))
        }
        Answer::Failure(failure) if failure.body.as_ref().is_some_and(|body| body.len() > REPLY_BYTES_MAX) => {
            Err(malformed("`body` is too large"))
        }
        _ => Ok(answer),
    });
    // SAFETY: the ABI's rule on contexts. The first answer stands.
    let _ = unsafe { exchange(context) }.answer.set(answer);
}

unsafe extern "C" fn is_cancelled(context: *mut c_void) -> bool {
    // SAFETY: the ABI's rule on contexts.
    unsafe { exchange(context) }.progress.is_closed()
}

unsafe extern "C" fn report(context: *mut c_void, bytes: u64) {
    // SAFETY: the ABI's rule on contexts.
    unsafe { exchange(context) }.progress.send_replace(bytes);
}
