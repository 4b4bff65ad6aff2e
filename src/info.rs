//! `hipshare info`: what this machine offers.

use std::fmt::Display;

use hipshare_backend::{DeviceInfo, Kind};
use hipshare_compiler::{CLANG_VERSIONS, Nvcc, Request, Result, Route};

use crate::{bundle, choose_backend, data, show};

pub fn main() -> Result<()> {
    let hip = bundle::hip_version();
    let mut text = format!("hipshare {}, for HIP {hip}\n\nBack ends\n", env!("CARGO_PKG_VERSION"));
    for kind in Kind::ALL {
        let devices = hipshare_backend::open(kind).map(|backend| {
            let lines: Vec<_> = backend.devices().iter().enumerate().map(describe).collect();
            lines.join("\n")
        });
        text += &row(kind.name(), devices);
        if kind == Kind::Amd {
            text +=
                &format!("{:12}this back end has run on AMD's runtime, and never on AMD's hardware\n", "");
        }
    }
    text += "\nCompilers\n";
    let chosen = Route::choose(&Request::default(), Kind::Cpu);
    text +=
        &row("host", chosen.as_ref().map(|(_, host)| format!("{}: {}", host.path.display(), host.version)));
    text += &row(
        "nvcc",
        Nvcc::find().and_then(|nvcc| Ok(format!("{}: {}", nvcc.path.display(), nvcc.version()?))),
    );
    let for_amd = Route::choose(&Request::default(), Kind::Amd);
    text += &row(
        "amd",
        for_amd.map(|(route, host)| {
            format!("{}: {}\n{}", host.path.display(), host.version, describe_route(&route))
        }),
    );
    text += "\nhipshare cc\n";
    text += &row("back end", choose_backend(None));
    text += &row("cpu route", chosen.as_ref().map(|(route, _)| describe_route(route)));
    text += &row("files", data::unpack_for_good().map(|root| root.display().to_string()));
    show(&text)
}

fn describe((index, device): (usize, &DeviceInfo)) -> String {
    let DeviceInfo { name, architecture, multiprocessors, warp_size, .. } = device;
    let memory = device.total_memory as f64 / f64::from(1 << 30);
    format!(
        "device {index}: {name} ({architecture}), {memory:.1} GiB, {multiprocessors} multiprocessors, warp size {warp_size}"
    )
}

fn describe_route(route: &Route) -> String {
    let (oldest, newest) = (CLANG_VERSIONS.start(), CLANG_VERSIONS.end());
    match route {
        Route::Vector(clang) => {
            format!("vector, with {}\nHIPSHARE_ROUTE=portable gives the portable route", clang.llvm.display())
        }
        Route::Amd(toolchain) => {
            format!("for {}, with {}", toolchain.targets(&[]).join(" and "), toolchain.bitcode.display())
        }
        Route::Portable(why) => format!(
            "portable, since {why}\nthe vector route is faster and closer to a GPU, and is taken if clang {oldest} to \
             {newest} is on PATH or in HIPSHARE_CXX"
        ),
    }
}

fn row(label: &str, value: std::result::Result<impl Display, impl Display>) -> String {
    let value = value.map_or_else(|why| format!("unavailable: {why}"), |value| value.to_string());
    format!("  {label:10}{}\n", value.replace('\n', &format!("\n{:12}", "")))
}
