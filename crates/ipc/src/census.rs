//! Reading a ledger to say who holds what. It writes nothing, and what it finds may be past already.

use crate::{Ledger, MAX_PEERS, Tenant, Who};

/// A set of importers' seats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seats(pub(crate) [u64; MAX_PEERS / 64]);

impl Seats {
    /// Whether it has `seat`, which is below [`MAX_PEERS`].
    pub fn contains(self, seat: usize) -> bool {
        self.0[seat / 64] >> (seat % 64) & 1 == 1
    }

    /// Those that are in `others` too.
    pub fn among(self, others: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & others.0[word]))
    }
}

impl FromIterator<usize> for Seats {
    fn from_iter<Numbers: IntoIterator<Item = usize>>(numbers: Numbers) -> Self {
        let mut seats = Self::default();
        numbers.into_iter().for_each(|seat| seats.0[seat / 64] |= 1 << (seat % 64));
        seats
    }
}

impl Ledger {
    /// Who made it.
    pub fn owner(&self) -> Who {
        self.seats()[MAX_PEERS].who()
    }

    /// The seat of each importer that lives, running or stopped, and who that is.
    pub fn importers(&self) -> Vec<(usize, Who)> {
        let living = |seat| {
            let tenant = Tenant::in_seat(self, seat)?;
            Some((seat, tenant.who(self))).filter(|_| tenant.is_alive(self))
        };
        (0..MAX_PEERS).filter_map(living).collect()
    }
}
