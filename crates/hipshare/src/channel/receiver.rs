//! A subscriber's end of a channel.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hipshare_ipc::Watch;
use hipshare_os::fork::PerProcess;
use hipshare_os::sync::{Mutex, OnceCell};
use hipshare_runtime::observer::{Shared, Way};
use hipshare_runtime::report::WaitKind;

use super::ring::Ring;
use super::subscription::{Next, Subscription};
use super::{Frame, KIND, MessageFrame, closed_here};
use crate::event_loop::{self, Attempt};
use crate::message::Incoming;
use crate::process::Local;
use crate::wait::{self, Deadline, WaitNotice};
use crate::{Error, ErrorKind, Result, chores};

/// How long an event loop is left alone after a sender that gave no answer.
const AFTER_SILENCE: Duration = Duration::from_millis(250);

static SUBSCRIBERS: PerProcess<Mutex<Vec<Weak<Subscriber>>>> = PerProcess::new();

/// A subscriber's end of a channel; see [`Sender`](crate::Sender). Dropping it unsubscribes.
///
/// Threads may share one. Each frame then goes to one of them.
pub struct Receiver {
    name: String,
    subscriber: Local<Arc<Subscriber>>,
}

struct Subscriber {
    /// `None` once it has been closed. No thread waits for a frame under this lock.
    subscription: Mutex<Option<Subscription>>,
    reconnects: AtomicBool,
    /// Whether the last sender that was asked for a seat gave no answer.
    met_silence: AtomicBool,
    /// With since when the next frame's work has been awaited. It is changed under the subscription's lock.
    watch: OnceCell<(Watch, Mutex<Option<Instant>>)>,
}

impl Receiver {
    /// Subscribes to the frames that are sent from now on.
    ///
    /// It waits for the name to appear, and fails as [`NotFound`](crate::ErrorKind::NotFound) if it does not.
    pub fn subscribe(name: &str, timeout: Duration) -> Result<Self> {
        traced!("Receiver::subscribe", [name], {
            let deadline = Deadline::after(timeout);
            let subscription = wait::search((KIND, name), (deadline, WaitKind::Channel), || {
                Subscription::ask(name, deadline)
            })?;
            let subscriber = Arc::new(Subscriber {
                subscription: Mutex::new(Some(subscription)),
                reconnects: false.into(),
                met_silence: false.into(),
                watch: OnceCell::new(),
            });
            let mut all = SUBSCRIBERS.lock();
            all.retain(|other| other.strong_count() > 0);
            all.push(Arc::downgrade(&subscriber));
            chores::rouse(chores::LATER);
            Ok(Self { name: name.into(), subscriber: Local::new(subscriber) })
        })
    }

    /// Has it ride out its sender's restarts. After the last frame of one that has closed or died, a call waits
    /// for the next sender of the name, whose first frame is [`restarted`](Frame::restarted).
    #[must_use]
    pub fn reconnecting(self) -> Self {
        if let Some(subscriber) = self.subscriber.here() {
            subscriber.reconnects.store(true, Relaxed);
        }
        self
    }

    /// The oldest frame that has not been received or dropped, once the sender's work on it is done.
    ///
    /// After the last frame it fails as [`Closed`](crate::ErrorKind::Closed), or as
    /// [`PeerExited`](crate::ErrorKind::PeerExited) if the sender's process has gone without closing the channel.
    /// A frame that is not one tensor fails as [`Invalid`](crate::ErrorKind::Invalid), and stays for
    /// [`Self::receive_message`].
    pub fn receive(&self, timeout: Duration) -> Result<Frame> {
        traced!("Receiver::receive", [channel: self.name.as_str()], {
            let check = |next: &Incoming| {
                ensure!(next.is_lone_tensor(), Invalid, "the next frame is not one tensor; use receive_message");
                Ok(())
            };
            let MessageFrame { message, number, missed, restarted } = self.take(timeout, check)?;
            Ok(Frame { tensor: message.tensors()[0].clone(), number, missed, restarted })
        })
    }

    /// [`Self::receive`] for a frame with any message.
    pub fn receive_message(&self, timeout: Duration) -> Result<MessageFrame> {
        traced!("Receiver::receive", [channel: self.name.as_str()], self.take(timeout, |_| Ok(())))
    }

    #[doc(hidden)]
    pub fn try_receive(&self) -> Result<Attempt<MessageFrame>> {
        match event_loop::at_once(|| self.receive_message(Duration::ZERO))? {
            Some(frame) => Ok(Attempt::Done(frame)),
            None => Ok(Attempt::Later(self.descriptor()?.as_raw_fd())),
        }
    }

    fn take(&self, timeout: Duration, check: fn(&Incoming) -> Result<()>) -> Result<MessageFrame> {
        let (subscriber, deadline) = (self.subscriber.get("receiver")?, Deadline::after(timeout));
        let attempts = || loop {
            wait::interruptible(|| subscriber.await_frame(&self.name, deadline))?;
            // It never waits, so it finds nothing while another thread imports.
            if let Some(mut subscription) = subscriber.subscription.try_lock()
                && let Some(frame) = subscription.as_mut().ok_or_else(closed_here)?.take(check)?
            {
                Shared::Named("frame", &self.name, &[frame.number]).passed(Way::Import);
                return Ok(frame);
            }
        };
        let outcome = attempts();
        subscriber.update_watch();
        outcome
    }

    /// A descriptor for an event loop, which is readable when a call with a timeout of zero has something to
    /// return. Only poll it. It stays the same for as long as the receiver lives.
    ///
    /// It is also readable now and then while the sender's work on a frame is unfinished, or a restart is awaited.
    /// So after a [`Timeout`](crate::ErrorKind::Timeout), wait for it again.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        let subscriber = self.subscriber.get("receiver")?;
        if subscriber.watch.get().is_none() {
            let subscription = subscriber.subscription.lock();
            subscriber.watch.get_or_try_init(|| {
                let watch = Watch::new()?;
                subscription.as_ref().ok_or_else(closed_here)?.listen(&watch)?;
                Ok::<_, Error>((watch, Mutex::default()))
            })?;
            drop(subscription);
            subscriber.update_watch();
        }
        Ok(subscriber.watch.wait().0.as_fd())
    }

    /// Unsubscribes, and ends the waits of other threads. Frames that were received stay valid.
    pub fn close(&self) {
        let Some(subscriber) = self.subscriber.here() else { return };
        let subscription = subscriber.subscription.lock().take();
        if let Some((watch, _)) = subscriber.watch.get() {
            watch.stop_listening();
            watch.raise();
        }
        if let Some(ring) = subscription.map(|subscription| subscription.ring) {
            ring.arrivals.waker().wake();
        }
    }
}

impl Subscriber {
    fn with_subscription<T>(&self, call: impl FnOnce(&mut Subscription) -> Result<T>) -> Result<T> {
        call(self.subscription.lock().as_mut().ok_or_else(closed_here)?)
    }

    /// Waits until a frame has been complete. Another thread may take it first.
    fn await_frame(&self, name: &str, deadline: Deadline) -> Result<()> {
        loop {
            let ring = self.with_subscription(|subscription| Ok(subscription.ring.clone()))?;
            let (mut next, notice) = (Next::Nothing, WaitNotice::new(WaitKind::Frame, Some(name), deadline));
            wait::for_bell(&ring.arrivals, (deadline, "a frame"), notice, |look_for_death| {
                self.with_subscription(|subscription| {
                    if !Arc::ptr_eq(&subscription.ring, &ring) {
                        return Ok(true);
                    }
                    next = subscription.advance(look_for_death)?;
                    Ok(!matches!(next, Next::Nothing))
                })
            })?;
            match next {
                Next::Nothing => {}
                Next::Frame(None) => return Ok(()),
                Next::Frame(Some(work)) => {
                    work.wait(deadline, || work.is_abandoned() || self.subscription.lock().is_none())?
                }
                Next::End { .. } if self.reconnects.load(Relaxed) => self.reconnect(name, &ring, deadline)?,
                Next::End { is_complete } => return Err(ended(name, is_complete)),
            }
        }
    }

    /// Subscribes to the sender that comes after that of `old`, unless another thread does.
    #[cold]
    fn reconnect(&self, name: &str, old: &Arc<Ring>, deadline: Deadline) -> Result<()> {
        let is_replaced = |subscription: &Subscription| !Arc::ptr_eq(&subscription.ring, old);
        let found = wait::search((KIND, name), (deadline, WaitKind::Channel), || {
            match self.with_subscription(|subscription| Ok(is_replaced(subscription)))? {
                true => Ok(Some(None)),
                // The caller may be an event loop, and a later call asks again.
                false => Ok(event_loop::impatiently(|| Subscription::ask(name, deadline))?.map(Some)),
            }
        });
        self.met_silence
            .store(found.as_ref().is_err_and(|error| error.kind() == ErrorKind::Timeout), Relaxed);
        let found = match found {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(deadline.check(&format!("a new sender of {name:?}"))?);
            }
            found => found?,
        };
        let Some(mut other) = found else { return Ok(()) };
        self.with_subscription(|subscription| {
            if !is_replaced(subscription) {
                if let Some((watch, _)) = self.watch.get() {
                    other.listen(watch)?;
                }
                other.succeed(subscription);
                std::mem::swap(subscription, &mut other);
            }
            Ok(())
        })
    }

    /// Makes the descriptor readable if there is something to receive, or else once there may be.
    fn update_watch(&self) {
        let Some((watch, awaited_since)) = self.watch.get() else { return };
        let subscription = self.subscription.lock();
        watch.reset();
        match subscription.as_ref().map(Subscription::peek) {
            Some(Next::Frame(Some(_))) => {
                return watch.raise_after(wait::nap_after(
                    awaited_since.lock().get_or_insert_with(Instant::now).elapsed(),
                ));
            }
            Some(Next::Nothing) => {}
            Some(Next::End { .. }) if self.reconnects.load(Relaxed) => {
                watch.raise_after(if self.met_silence.load(Relaxed) { AFTER_SILENCE } else { wait::PAUSE });
            }
            _ => watch.raise(),
        }
        *awaited_since.lock() = None;
    }
}

/// A chore for each round.
pub(crate) fn rescue_frames() {
    let subscribers: Vec<_> = SUBSCRIBERS.lock().iter().filter_map(Weak::upgrade).collect();
    for subscriber in subscribers {
        // The program's own call meets the same failure, and reports it.
        let _ = subscriber.with_subscription(Subscription::rescue);
    }
}

fn ended(name: &str, is_complete: bool) -> Error {
    match is_complete {
        true => error!(Closed, "the channel {name:?} has been closed"),
        false => error!(
            PeerExited,
            "the sender of {name:?} has died; subscribe again once it is back, or use a receiver that reconnects"
        ),
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Receiver {{ {:?} }}", self.name)
    }
}
