//! A wave's registers.

pub const FLAT_SCRATCH: usize = 102;
pub const VCC: usize = 106;
pub const M0: usize = 124;
pub const EXEC: usize = 126;

/// Where an operand is. Registers have their first number and their count.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Scalar(usize, usize),
    Vector(usize, usize),
    Accumulator(usize, usize),
    Constant(u64),
    Scc,
    /// An operand that is left out, and reads as zero.
    Off,
}

impl Place {
    pub fn registers(self) -> usize {
        match self {
            Self::Scalar(_, count) | Self::Vector(_, count) | Self::Accumulator(_, count) => count,
            _ => 0,
        }
    }

    /// The first half of a range of vector registers, and the second.
    pub fn halves(self) -> Option<[Self; 2]> {
        match self {
            Self::Vector(first, count) => Some([0, count / 2].map(|at| Self::Vector(first + at, count / 2))),
            Self::Accumulator(first, count) => {
                Some([0, count / 2].map(|at| Self::Accumulator(first + at, count / 2)))
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    /// It has given up the rest of its turn.
    Sleeping,
    AtBarrier,
    /// Until this round is over.
    AtGridBarrier(u64),
    Done,
}

pub struct Wave {
    pub state: State,
    pub pc: u64,
    pub scc: bool,
    pub scalars: [u32; 128],
    /// The accumulators are the last of them.
    pub vectors: Vec<[u32; 64]>,
    first_accumulator: usize,
    /// How floats are rounded, in two bits for 32-bit ones and two for the others. Denormals are always kept.
    pub mode: u32,
    /// A bit for each of three sources and the result, to whose register's number `m0` is added.
    pub indexed: u16,
    /// Whether it was last seen in a loop that waits, and what tells.
    pub waiting: bool,
    pub stored: bool,
    pub read_clock: bool,
}

/// The numbers of the bits that are set.
pub fn lanes_of(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize % 64);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

impl Wave {
    pub fn new(registers: usize, first_accumulator: usize) -> Self {
        Self {
            state: State::Done,
            pc: 0,
            scc: false,
            scalars: [0; 128],
            vectors: vec![[0; 64]; registers],
            first_accumulator,
            mode: 0,
            indexed: 0,
            waiting: false,
            stored: false,
            read_clock: false,
        }
    }

    pub fn start(&mut self, pc: u64, mode: u32, lanes: u32, scalars: impl Iterator<Item = u32>) {
        self.state = if lanes == 0 { State::Done } else { State::Running };
        (self.pc, self.mode, self.indexed, self.waiting) = (pc, mode, 0, false);
        for (register, value) in self.scalars.iter_mut().zip(scalars) {
            *register = value;
        }
        self.set_exec(u64::MAX.unbounded_shr(64 - lanes));
    }

    #[inline]
    pub fn pair(&self, first: usize) -> u64 {
        u64::from(self.scalars[first]) | u64::from(self.scalars[first + 1]) << 32
    }

    #[inline]
    pub fn exec(&self) -> u64 {
        self.pair(EXEC)
    }

    pub fn set_exec(&mut self, mask: u64) {
        self.set(Place::Scalar(EXEC, 2), mask);
    }

    /// An operand that is the same for all lanes.
    #[inline]
    pub fn get(&self, place: Place) -> u64 {
        match place {
            Place::Scalar(first, 1) => self.scalars[first].into(),
            Place::Scalar(first, _) => self.pair(first),
            Place::Constant(bits) => bits,
            Place::Scc => self.scc.into(),
            _ => 0,
        }
    }

    /// Returns as much of the value as the place holds.
    #[inline]
    pub fn set(&mut self, place: Place, value: u64) -> u64 {
        if let Place::Scalar(first, count) = place {
            self.scalars[first] = value as u32;
            if count > 1 {
                self.scalars[first + 1] = (value >> 32) as u32;
            }
        }
        self.get(place)
    }

    /// Where in `vectors` an operand begins, if it is there. As in hardware, one that is out of range means `v0`.
    #[inline]
    pub fn row(&self, place: Place) -> Option<usize> {
        let (first, count) = match place {
            Place::Vector(first, count) => (first, count),
            Place::Accumulator(first, count) => (self.first_accumulator + first, count),
            _ => return None,
        };
        Some(if first + count <= self.vectors.len() { first } else { 0 })
    }

    /// Up to 64 bits of any operand.
    #[inline]
    pub fn lane(&self, place: Place, lane: usize) -> u64 {
        match self.row(place) {
            Some(row) if place.registers() == 1 => self.vectors[row][lane].into(),
            Some(row) => u64::from(self.vectors[row][lane]) | u64::from(self.vectors[row + 1][lane]) << 32,
            None => self.get(place),
        }
    }

    #[inline]
    pub fn set_lane(&mut self, place: Place, lane: usize, value: u64) {
        if let Some(row) = self.row(place) {
            self.vectors[row][lane] = value as u32;
            if place.registers() > 1 {
                self.vectors[row + 1][lane] = (value >> 32) as u32;
            }
        }
    }

    /// Up to 64 bits of any operand, for the first lanes.
    #[inline]
    pub fn read(&self, place: Place, lanes: &mut [u64]) {
        let Some(row) = self.row(place) else { return lanes.fill(self.get(place)) };
        if place.registers() == 1 {
            for (lane, low) in lanes.iter_mut().zip(&self.vectors[row]) {
                *lane = u64::from(*low);
            }
        } else {
            for ((lane, low), high) in lanes.iter_mut().zip(&self.vectors[row]).zip(&self.vectors[row + 1]) {
                *lane = u64::from(*low) | u64::from(*high) << 32;
            }
        }
    }

    #[inline]
    pub fn write(&mut self, place: Place, lanes: &[u64; 64], mask: u64) {
        let Some(first) = self.row(place) else { return };
        for (row, shift) in self.vectors[first..][..place.registers()].iter_mut().zip([0, 32]) {
            if mask == u64::MAX {
                for (register, lane) in row.iter_mut().zip(lanes) {
                    *register = (lane >> shift) as u32;
                }
            } else {
                for lane in lanes_of(mask) {
                    row[lane] = (lanes[lane] >> shift) as u32;
                }
            }
        }
    }
}
