//! Fixed patterns in which lanes read each other: DPP, and `ds_swizzle_b32`.

use std::array;

use super::text::Line;

/// The DPP modifiers of an instruction, which apply to its first source.
pub struct Dpp {
    from: [Option<usize>; 64],
    /// The lanes in the chosen rows and banks.
    enabled: u64,
    /// Whether a lane with nothing to read gets zero. Otherwise it keeps its result's register.
    zero_fill: bool,
}

impl Dpp {
    pub fn of(line: &Line) -> Option<Self> {
        let (rows, banks) = (line.number("row_mask")?, line.number("bank_mask")?);
        let enabled = (0..64).map(|lane| (rows >> (lane / 16) & banks >> (lane / 4 % 4) & 1) << lane).sum();
        Some(Self {
            from: array::from_fn(|lane| source(line, lane)),
            enabled,
            zero_fill: line.has("bound_ctrl"),
        })
    }

    /// Returns the lanes that are to write their results.
    pub fn apply(&self, lanes: &mut [u64; 64], exec: u64) -> u64 {
        let (before, mut writing) = (*lanes, exec & self.enabled);
        for (lane, from) in self.from.iter().enumerate() {
            let value = from.filter(|from| exec >> from & 1 == 1).map(|from| before[from]);
            lanes[lane] = value.unwrap_or(0);
            writing &= !(u64::from(value.is_none() && !self.zero_fill) << lane);
        }
        writing
    }
}

#[inline(never)]
fn source(line: &Line, lane: usize) -> Option<usize> {
    let (row, column) = (lane & !15, lane & 15);
    if let Some(member) = line.item("quad_perm", lane & 3) {
        return Some(lane & !3 | member as usize);
    }
    let in_rows =
        ["row_shl", "row_shr", "row_ror", "row_mirror", "row_half_mirror", "row_bcast", "row_newbcast"];
    let name = in_rows
        .into_iter()
        .chain(["wave_shl", "wave_shr", "wave_rol", "wave_ror"])
        .find(|name| line.has(name))?;
    match (name, line.number(name).unwrap_or(0) as usize) {
        ("row_shl", by) => (column + by < 16).then_some(lane + by),
        ("row_shr", by) => column.checked_sub(by).map(|column| row + column),
        ("row_ror", by) => Some(row + (column + 16 - by) % 16),
        ("row_mirror", _) => Some(lane ^ 15),
        ("row_half_mirror", _) => Some(lane ^ 7),
        ("row_bcast", 15) => row.checked_sub(1),
        ("row_bcast", _) => (lane >= 32).then_some(31),
        ("row_newbcast", column) => Some(row + column),
        ("wave_shl", _) => (lane < 63).then_some(lane + 1),
        ("wave_shr", _) => lane.checked_sub(1),
        ("wave_rol", _) => Some((lane + 1) % 64),
        _ => Some((lane + 63) % 64),
    }
}

/// The lane that each reads in `ds_swizzle_b32`. Nothing for its rotations and butterflies.
pub fn pattern(offset: u16) -> Option<[usize; 64]> {
    let offset = usize::from(offset);
    match offset >> 14 {
        0 | 1 => Some(array::from_fn(|lane| lane & 32 | ((lane & offset | offset >> 5) ^ offset >> 10) & 31)),
        2 => Some(array::from_fn(|lane| lane & !3 | offset >> (2 * (lane & 3)) & 3)),
        _ => None,
    }
}
