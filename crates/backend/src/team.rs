//! Cooperative launches on several devices, whose grids can wait for each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Shape;
use crate::amd::Gathering;

/// The grids of one such launch, by their ranks. Teams must be queued one after another, as they were made.
pub struct Team {
    /// Each is different.
    pub(crate) devices: Vec<usize>,
    /// From 1.
    pub(crate) serial: u64,
    pub(crate) grids: Arc<hipshare_grid::Team>,
    pub(crate) gathering: Arc<Gathering>,
}

/// One grid's place in a team.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub team: &'a Team,
    pub rank: usize,
}

impl Team {
    /// One with a grid of each shape, on its device.
    pub fn new(grids: impl Iterator<Item = (usize, Shape)>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (devices, threads) = grids.map(|(device, shape)| (device, shape.threads())).unzip();
        let serial = MADE.fetch_add(1, Ordering::Relaxed) + 1;
        Self {
            devices,
            serial,
            grids: Arc::new(hipshare_grid::Team::new(threads)),
            gathering: Arc::default(),
        }
    }

    /// Says that a grid could not be queued. On cpu and amd, those that wait for it then fail.
    pub fn give_up(&self) {
        self.grids.fail();
        self.gathering.fail();
    }
}
