//! The variables that hide and reorder devices, read as ROCm reads them.
//!
//! Its lower layer applies [`ROCR`], and HIP then chooses among what is left, by rules that differ a little.
//! In both, an empty variable hides every device, and a list ends before its first entry that names none.

use std::ffi::OsString;

use crate::{Error, ErrorKind, Kind, Result, Uuid};

const ROCR: &str = "ROCR_VISIBLE_DEVICES";
pub(crate) const HIP: &str = "HIP_VISIBLE_DEVICES";
pub(crate) const CUDA: &str = "CUDA_VISIBLE_DEVICES";

/// Which of a back end's devices the process sees, in the order in which it numbers them; never none.
pub(crate) fn devices(
    kind: Kind,
    uuids: &[Uuid],
    lookup: impl Fn(&str) -> Option<OsString>,
) -> Result<Vec<usize>> {
    let text = |name| lookup(name).map(|text| text.to_string_lossy().into_owned());
    let mut offered: Vec<_> = uuids.iter().copied().enumerate().collect();
    for (name, read) in [(ROCR, read_as_rocr as fn(&str, &[Device]) -> _), (HIP, read_as_hip)] {
        let Some(list) = text(name) else { continue };
        // Schedulers set every vendor's variable to the same list, which NVIDIA's driver has applied already.
        if kind == Kind::Cuda && text(CUDA).as_ref() == Some(&list) {
            continue;
        }
        let last = offered.len() - 1;
        offered = read(&list, &offered);
        if offered.is_empty() {
            let message =
                format!("{name}={list:?} hides every device; list some of 0 to {last}, or unset it");
            return Err(Error::new(ErrorKind::NoDevice, message));
        }
    }
    if let (Kind::Cpu, None, Some(list)) = (kind, text(HIP), text(CUDA)) {
        // A list with none of these devices is meant for the machine's GPUs, and often to get the cpu instead.
        let chosen = read_as_hip(&list, &offered);
        if !chosen.is_empty() {
            offered = chosen;
        }
    }
    Ok(offered.into_iter().map(|(ordinal, _)| ordinal).collect())
}

/// Whether the environment hides every GPU, whichever there are.
pub(crate) fn hides_every_gpu(lookup: impl Fn(&str) -> Option<OsString>) -> bool {
    [ROCR, HIP, CUDA].into_iter().filter_map(lookup).any(|list| {
        let list = list.to_string_lossy().to_uppercase();
        let first = list.trim_start_matches([' ', '"']);
        !(first.starts_with(|letter: char| letter.is_ascii_digit())
            || first.starts_with("GPU-")
            || first.starts_with("MIG-"))
    })
}

/// A device's number before any was hidden, and its UUID.
type Device = (usize, Uuid);

/// Spaces and case do not count, a UUID's start must be unique, and a repeated device ends the list.
fn read_as_rocr(list: &str, offered: &[Device]) -> Vec<Device> {
    let mut chosen = Vec::new();
    for entry in list.split(',').map(|entry| entry.trim().to_lowercase()) {
        let device = match entry.strip_prefix("gpu-") {
            Some(start) => match with_uuid(start, offered)[..] {
                [only] if !start.is_empty() => Some(only),
                _ => None,
            },
            None => number_as_in_c(&entry).and_then(|number| offered.get(number)),
        };
        match device {
            Some(device) if !chosen.contains(device) => chosen.push(*device),
            _ => break,
        }
    }
    chosen
}

/// The list may be in quotes, a number has nothing but its digits, and a repeated device is passed over.
fn read_as_hip(list: &str, offered: &[Device]) -> Vec<Device> {
    let quoted = list.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let find = |entry: &str| match entry.strip_prefix("GPU-") {
        Some(start) => with_uuid(start, offered).first().copied(),
        None => offered.get((0..offered.len()).find(|number| number.to_string() == entry)?),
    };
    let mut chosen = Vec::new();
    for device in quoted.unwrap_or(list).split(',').map_while(find) {
        if !chosen.contains(device) {
            chosen.push(*device);
        }
    }
    chosen
}

/// The devices whose UUID starts so: in hexadecimal as NVIDIA writes it, or as the text that AMD's bytes are.
fn with_uuid<'a>(start: &str, offered: &'a [Device]) -> Vec<&'a Device> {
    let fits =
        |(_, uuid): &&Device| uuid.to_string().starts_with(start) || uuid.0.starts_with(start.as_bytes());
    offered.iter().filter(fits).collect()
}

fn number_as_in_c(text: &str) -> Option<usize> {
    match text.strip_prefix("0x") {
        Some(digits) => usize::from_str_radix(digits, 16).ok(),
        None => usize::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_four(kind: Kind, variables: &[(&str, &str)]) -> Result<Vec<usize>> {
        let uuids = [[0xab; 16], [0xac; 16], *b"some-text-device", [0x17; 16]].map(Uuid);
        devices(kind, &uuids, |name| Some(variables.iter().find(|(set, _)| *set == name)?.1.into()))
    }

    #[test]
    fn each_layer_reads_a_list_in_its_own_way() {
        for (list, by_rocr, by_hip) in [
            ("3,1,", &[3, 1][..], &[3, 1][..]),
            ("1,4,2", &[1], &[1]),
            ("3,3,1", &[3], &[3, 1]),
            ("3, 1,02,0x0", &[3, 1, 2, 0], &[3]),
            ("\"2,0\"", &[], &[2, 0]),
            ("GPU-acacacac-ac,GPU-some-text-device,0", &[1, 2, 0], &[1, 2, 0]),
            ("3,GPU-a", &[3], &[3, 0]),
            ("gpu-AC", &[1], &[]),
            ("", &[], &[]),
            ("-1,0", &[], &[]),
        ] {
            for (name, expected) in [(ROCR, by_rocr), (HIP, by_hip)] {
                match of_four(Kind::Cpu, &[(name, list)]) {
                    Ok(chosen) => assert_eq!(chosen, expected, "{name}={list}"),
                    Err(error) => assert!(
                        expected.is_empty()
                            && error.kind == ErrorKind::NoDevice
                            && error.message.contains(name),
                        "{error}"
                    ),
                }
            }
        }
    }

    #[test]
    fn the_variables_combine() {
        for (kind, variables, expected) in [
            (Kind::Cpu, &[("GPU_DEVICE_ORDINAL", "1")][..], &[0, 1, 2, 3][..]),
            (Kind::Cpu, &[(ROCR, "2,3,0"), (HIP, "2,0")], &[0, 2]),
            (Kind::Cpu, &[(ROCR, "2,3,0"), (CUDA, "1")], &[3]),
            (Kind::Cpu, &[(HIP, "2"), (CUDA, "1")], &[2]),
            (Kind::Cpu, &[(CUDA, "")], &[0, 1, 2, 3]),
            (Kind::Cuda, &[(ROCR, "4,5,6,7"), (HIP, "4,5,6,7"), (CUDA, "4,5,6,7")], &[0, 1, 2, 3]),
            (Kind::Cuda, &[(ROCR, "4,5,6,7"), (HIP, "2"), (CUDA, "4,5,6,7")], &[2]),
        ] {
            assert_eq!(of_four(kind, variables).unwrap(), expected, "{variables:?}");
        }
        assert!(of_four(Kind::Cuda, &[(HIP, ""), (CUDA, "0,1,2,3")]).is_err());
    }
}
