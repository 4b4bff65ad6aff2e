//! `hipshare bench`: builds the sharing benchmark, and on cuda runs it in turn with NVIDIA's own runtime.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use hipshare_backend::Kind;
use hipshare_compiler::{Error, Nvcc, Request, Result, files, process};
use hipshare_os::Context;

use crate::{cc, refused, show};

macro_rules! sources {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("../", $path))),)*] };
}

const MAIN: &str = "bench/sharing/main.cc";
const SOURCES: &[(&str, &str)] = sources![
    "bench/nvidia/hip/hip_runtime.h",
    "bench/nvidia/hip/hipshare.h",
    "bench/sharing/allocation.hh",
    "bench/sharing/footprint.hh",
    "bench/sharing/handoffs.hh",
    "bench/sharing/launches.hh",
    "bench/sharing/main.cc",
    "bench/sharing/pointers.hh",
    "bench/sharing/support.hh",
    "tests/hip/support/harness.hh",
    "tests/hip/support/peers.hh",
];

/// For each row, the numbers that each run printed: a median and a 99th percentile, or one amount.
type Samples = BTreeMap<String, Vec<Vec<f64>>>;

pub fn main(backend: Option<Kind>, runs: u32) -> Result<()> {
    let backend = backend
        .map_or_else(|| hipshare_backend::open_default(false), hipshare_backend::open)
        .map_err(refused)?;
    let (kind, device) = (backend.kind(), &backend.devices()[0]);

    let scratch = files::scratch()?;
    let folder = scratch.path().join("benchmark");
    for (name, text) in SOURCES {
        let path = folder.join(name);
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(&path, text))
            .to_file("write", &path)?;
    }
    eprintln!("Building the benchmark for {} ({kind} back end)", device.name);
    let flags = ["--backend", kind.name(), "-std=c++17", "-O2", "-pthread", "-ldl", "-o"].map(OsString::from);
    let request =
        Request::parse([&flags[..], &[folder.join("hipshare").into(), folder.join(MAIN).into()]].concat())?;
    cc::compile(&request, scratch.path(), true)?;
    let mut sides = vec![("hipshare", Samples::new())];
    if kind == Kind::Cuda {
        let mut nvcc = Command::new(Nvcc::find()?.path);
        nvcc.current_dir(&folder).arg(format!("-arch={}", device.architecture));
        succeed(
            nvcc.args(["-x", "cu", "-std=c++17", "-O2", "-Ibench/nvidia", MAIN, "-o", "NVIDIA", "-lcuda"]),
            "nvcc",
        )?;
        sides.insert(0, ("NVIDIA", Samples::new()));
    }

    for run in 1..=runs {
        for (name, samples) in &mut sides {
            eprintln!("Run {run} of {runs}: {name}");
            measure(&folder, name, samples)?;
        }
    }
    show(&tables(&sides))
}

fn succeed(command: &mut Command, what: &str) -> Result<()> {
    let status = process::supervise(command)?;
    if status.success() {
        Ok(())
    } else {
        Err(Error::Refused(format!("{what} failed ({status}); see its output above")))
    }
}

/// Runs the program `name` once, and adds its rows.
fn measure(folder: &Path, name: &str, samples: &mut Samples) -> Result<()> {
    let path = folder.join("rows");
    let output = File::create(&path).to_file("create", &path)?;
    succeed(Command::new(folder.join(name)).stdout(output), &format!("the benchmark on {name}"))?;
    for line in fs::read_to_string(&path).to_file("read", &path)?.lines() {
        if let Some((row, numbers)) = line.split_once(' ') {
            samples.entry(row.into()).or_default().push(numbers.split(' ').flat_map(str::parse).collect());
        }
    }
    Ok(())
}

/// The median over the runs of one of a row's numbers.
fn median(samples: &Samples, row: &str, column: usize) -> Option<f64> {
    let mut values: Vec<f64> =
        samples.get(row)?.iter().filter_map(|numbers| numbers.get(column).copied()).collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// Markdown tables of time and of memory. The last side is hipshare.
fn tables(sides: &[(&str, Samples)]) -> String {
    let Some((_, ours)) = sides.last() else { return String::new() };
    let heads = |suffix: &str| sides.iter().map(|(name, _)| format!("{name}{suffix}")).collect::<Vec<_>>();
    let values = |row: &str, column| -> Vec<f64> {
        sides.iter().filter_map(|(_, side)| median(side, row, column)).collect()
    };
    let speed_up = (sides.len() > 1).then(|| "speed-up".to_owned());
    let mut times =
        vec![[vec!["time, ns".into()], heads(""), Vec::from_iter(speed_up), heads(" p99")].concat()];
    let mut amounts = vec![[vec!["memory".into()], heads("")].concat()];
    for row in ours.keys() {
        let cells =
            |column| values(row, column).iter().map(|value| format!("{value:.0}")).collect::<Vec<_>>();
        let ratio = values(row, 0).windows(2).map(|pair| format!("{:.2}x", pair[0] / pair[1])).collect();
        match cells(1) {
            tails if tails.is_empty() => amounts.push([vec![row.clone()], cells(0)].concat()),
            tails => times.push([vec![row.clone()], cells(0), ratio, tails].concat()),
        }
    }
    markdown(&times) + "\n" + &markdown(&amounts)
}

/// A table with its first row as the head, and all but its first column set to the right.
fn markdown(rows: &[Vec<String>]) -> String {
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(String::len).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cell = |(column, text)| match (column, width(column)) {
            (0, width) => format!("| {text:<width$} "),
            (_, width) => format!("| {text:>width$} "),
        };
        row.iter().enumerate().map(cell).collect::<String>() + "|\n"
    };
    let rule = (0..rows[0].len())
        .map(|column| "-".repeat(width(column) - 1) + if column == 0 { "-" } else { ":" })
        .collect();
    [&rows[0], &rule].into_iter().chain(&rows[1..]).map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_hold_the_median_of_the_runs_and_the_ratio() {
        let side = |times: [f64; 3], amount| {
            Samples::from([
                ("op".into(), times.map(|time| vec![time, 2.0 * time]).into()),
                ("MiB".into(), vec![vec![amount]]),
            ])
        };
        let text =
            tables(&[("NVIDIA", side([90.0, 30.0, 20.0], 1.0)), ("hipshare", side([10.0, 99.0, 5.0], 7.0))]);
        let lines: Vec<String> = text.lines().map(|line| line.replace(' ', "")).collect();
        assert_eq!([&lines[2], &lines[6]], ["|op|30|10|3.00x|60|20|", "|MiB|1|7|"]);
    }
}
