//! The socket at which this process hands out its pools: to those who open its tensors' bytes, and to those
//! who attach to its sets.

use std::sync::Arc;

use hipshare_ipc::link::Listener;
use hipshare_ipc::{Answer, Kind, NameRecord, Question, Service, Whom};
use hipshare_os::Context;
use hipshare_os::fork::PerProcess;
use hipshare_os::sync::OnceCell;
use hipshare_runtime::report::{Notice, WaitKind};

use crate::process::runtime;
use crate::wait::{Deadline, WaitNotice};
use crate::wire::Request;
use crate::{Result, passing, set};

pub(crate) struct Endpoint {
    /// Random, and no other living process's.
    pub(crate) number: u32,
    pub(crate) listener: Arc<Listener>,
    _service: Service,
    _notice: Notice,
}

/// This process's, which opens on first use.
pub(crate) fn get() -> Result<&'static Endpoint> {
    static ENDPOINT: PerProcess<OnceCell<Endpoint>> = PerProcess::new();
    ENDPOINT.get_or_try_init(|| {
        loop {
            let random = u32::from_ne_bytes(hipshare_os::random().to("name a socket")?);
            let number = random >> (u32::BITS - NameRecord::HOLDER_BITS);
            let Some(listener) = Listener::bind_if_free(&socket(number))?.map(Arc::new) else {
                continue;
            };
            let service = Service::start(listener.clone(), |asked| {
                match Kind::TensorRequest.decode(asked.message)? {
                    Request::Outbox { secret, heap } => passing::answer(asked.link, secret, heap),
                    Request::Set { name, at_least } => set::answer(asked.link, name, at_least),
                    Request::Subscribe => Err(Kind::TensorRequest.malformed()),
                }
            });
            let _notice = runtime()?.reporter.post(move |report| report.sockets.push(socket(number)));
            return Ok(Endpoint { number, listener, _service: service?, _notice });
        }
    })
}

/// The name of the socket with this number.
pub(crate) fn socket(number: u32) -> String {
    format!("t-{number:06x}")
}

/// Takes the first response from the processes at these sockets. `None` if none is there, or has anything.
/// `described` is for the message of a timeout.
pub(crate) fn ask(
    sockets: impl IntoIterator<Item = hipshare_ipc::Result<String>>,
    request: &Request<'_>,
    (deadline, described): (Deadline, &str),
) -> Result<Option<Answer>> {
    use hipshare_ipc::Cause::{Gone, Stale};
    let mut notice = WaitNotice::new(WaitKind::Answer, None, deadline);
    let mut question = Question {
        request: &request.encode(),
        whom: Whom::Process,
        deadline: deadline.for_answer(),
        described,
        waiting: &mut |silent| notice.post(|| silent),
    };
    match question.ask(sockets) {
        Err(error) if matches!(error.cause(), Gone | Stale) => Ok(None),
        answer => Ok(answer.map(Some)?),
    }
}
