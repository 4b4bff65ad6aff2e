//! What the runtime's hook tells the trace.

use hipshare_runtime::backend::{Backend, Queue};
use hipshare_runtime::observer::{Observation, Observer};

use crate::file::Head;
use crate::recorder::{is_on, is_wanted, now, record};
use crate::{Kind, sharing, streams};

/// Records what it observes, if there is a trace.
pub struct Tracer;

impl Observer for Tracer {
    fn is_active(&self) -> bool {
        is_on()
    }

    fn observe(&self, observation: Observation<'_>) {
        match observation {
            _ if !is_wanted() => {}
            // These are the steps of `<<<>>>` before the launch itself.
            Observation::Entered(call, _) | Observation::Left { call, .. } if call.name.starts_with("__") => {
            }
            Observation::Entered(call, arguments) => {
                record(Head { kind: Kind::Enter, time: call.began, subject: 0, name: call.name }, arguments);
            }
            Observation::Left { call, result, outputs, .. } => {
                record(Head { kind: Kind::Leave, time: now(), subject: call.began, name: result }, outputs);
            }
            Observation::Passed(shared, way) => sharing::record_passing(shared, way),
            Observation::KernelLoaded(kernel, name) => streams::name_kernel(kernel, name),
            Observation::Synchronized => streams::collect(),
            _ => {}
        }
    }

    fn wrap_queue(
        &self,
        backend: &'static dyn Backend,
        device: usize,
        stream: Option<usize>,
        queue: Box<dyn Queue>,
    ) -> Box<dyn Queue> {
        if is_wanted() { streams::watch_queue(backend, device, stream, queue) } else { queue }
    }
}
