//! The variables that hide and reorder devices.

use std::ffi::OsString;

use crate::{Error, ErrorKind, Result};

/// Each chooses among the devices that the one before it has left.
const VARIABLES: [&str; 2] = ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"];

/// Which of `count` devices the process sees, in the order in which it numbers them; never none.
///
/// As in HIP, a list ends before its first entry that names no device, and an empty variable is unset.
pub(crate) fn devices(count: usize, lookup: impl Fn(&str) -> Option<OsString>) -> Result<Vec<usize>> {
    VARIABLES.into_iter().try_fold((0..count).collect(), |offered: Vec<usize>, name| {
        let Some(text) = lookup(name).filter(|text| !text.is_empty()) else { return Ok(offered) };
        let list = text.to_string_lossy();
        let mut chosen = Vec::new();
        for &device in list.split(',').map_while(|entry| offered.get(entry.trim().parse::<usize>().ok()?)) {
            if !chosen.contains(&device) {
                chosen.push(device);
            }
        }
        if chosen.is_empty() {
            let last = offered.len() - 1;
            let message =
                format!("{name}={text:?} hides every device; list some of 0 to {last}, or unset it");
            return Err(Error::new(ErrorKind::NoDevice, message));
        }
        Ok(chosen)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_four(values: [&str; 2]) -> Result<Vec<usize>> {
        devices(4, |name| Some(values[usize::from(name == VARIABLES[1])].into()))
    }

    #[test]
    fn lists_reorder_nest_and_end_at_a_bad_entry() {
        assert_eq!(of_four(["", ""]).unwrap(), [0, 1, 2, 3]);
        assert_eq!(of_four(["", "3, 1,3,"]).unwrap(), [3, 1]);
        assert_eq!(of_four(["2,3,0", "2,0"]).unwrap(), [0, 2]);
        assert_eq!(of_four(["1,4,2", ""]).unwrap(), [1]);
    }

    #[test]
    fn hiding_every_device_names_the_variable() {
        for (values, name) in [(["-1", ""], VARIABLES[0]), (["2", "1"], VARIABLES[1])] {
            let error = of_four(values).unwrap_err();
            assert!(error.kind == ErrorKind::NoDevice && error.message.contains(name), "{error}");
        }
    }
}
