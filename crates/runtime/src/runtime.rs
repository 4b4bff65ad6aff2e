//! Wires the parts together. No rule belongs here.

use hipshare_backend::Backend;

use crate::Result;
use crate::capture::{CaptureMode, Captures};
use crate::copies::Copies;
use crate::devices::Devices;
use crate::events::Events;
use crate::graphs::Graphs;
use crate::kernels::{Kernels, Unloading};
use crate::memory::Memory;
use crate::observer::{self, Observation};
use crate::reclaimer::Reclaimer;
use crate::report::Reporter;
use crate::settings::Settings;
use crate::streams::Streams;
use crate::virtual_memory::VirtualMemory;
use crate::waits::Waits;

/// One runtime: its parts, each of which uses only those before it. Several in one process act as peers.
pub struct Runtime {
    pub reporter: &'static Reporter,
    pub devices: &'static Devices,
    pub reclaimer: &'static Reclaimer,
    pub streams: &'static Streams,
    pub memory: &'static Memory,
    pub virtual_memory: &'static VirtualMemory,
    pub events: &'static Events,
    pub waits: &'static Waits,
    pub copies: &'static Copies,
    pub kernels: &'static Kernels,
    pub graphs: &'static Graphs,
}

fn keep<T>(part: T) -> &'static T {
    Box::leak(Box::new(part))
}

impl Runtime {
    /// A runtime on `backend`. It lasts as long as the process, and starts nothing yet. A forked child must not
    /// use it.
    pub fn new(backend: Box<dyn Backend>, settings: Settings) -> &'static Self {
        hipshare_os::fork::watch();
        let reporter = keep(Reporter::default());
        let devices = keep(Devices::new(backend));
        let reclaimer = keep(Reclaimer::new(devices));
        let captures = keep(Captures::default());
        let streams = keep(Streams::new(devices, captures));
        let memory = Memory::new(devices, captures, streams, reclaimer, reporter, settings);
        let virtual_memory = keep(VirtualMemory::new(devices, streams, memory));
        let events = keep(Events::new(devices, captures, streams, memory, reporter));
        let waits = keep(Waits { captures, streams, memory, events });
        let copies = keep(Copies { captures, streams, memory, waits });
        let unloading = Unloading::new(streams, reclaimer);
        let kernels = keep(Kernels { devices, streams, memory, events, reporter, unloading });
        let graphs = Graphs::new(devices, captures, streams, memory, events, copies, kernels);
        keep(Self {
            reporter,
            devices,
            reclaimer,
            streams,
            memory,
            virtual_memory,
            events,
            waits,
            copies,
            kernels,
            graphs,
        })
    }

    /// The back end that it runs on.
    #[inline]
    pub fn backend(&self) -> &'static dyn Backend {
        self.devices.backend
    }

    /// Lets `hipshare ps` find this runtime, which is in the library that `api` names.
    pub fn answer_inquiries(&self, api: &'static str) {
        self.reporter.listen((self.backend().kind().name(), api), |report| {
            self.devices.report(report);
            report.waits = self.events.report_waits();
            self.memory.report(report);
            report.memory.virtual_memory = self.virtual_memory.report();
            report.memory.graphs = self.graphs.graph_memory.report();
        });
    }

    /// Resets each part's share of a device. Other processes keep what they hold. Host, managed and virtual
    /// memory belong to no one device, and stay; so does all that other libraries have on it.
    pub fn reset_device(&self, device: usize) -> Result<()> {
        CaptureMode::relaxed(|| {
            self.streams.reset(device)?;
            self.events.reset(device);
            self.graphs.graph_memory.reset(device);
            self.memory.reset(device)?;
            self.devices.reset(device);
            observer::notify(Observation::DeviceReset);
            Ok(())
        })
    }
}
