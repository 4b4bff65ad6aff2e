//! Chooses the route by which kernels are compiled, and so the compiler for the host.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hipshare_backend::Kind;
use hipshare_os::Context;
use hipshare_rewrite::Family;
use hipshare_vector::VERSIONS;

use crate::tools::{self, NESTED};
use crate::{Error, Host, Request, Result, amd};

/// g++ has the libraries and the file formats that these need, and kernels are among what they are for.
const PORTABLE_FLAGS: &[&str] =
    &["--coverage", "-coverage", "-ftest-coverage", "-fprofile-", "-fsanitize=", "-pg"];

/// How kernels are compiled, unless that is by nvcc.
#[derive(Debug)]
pub enum Route {
    /// By clang's device pass and the vector compiler.
    Vector(Clang),
    /// By the token rewrite. The text says why.
    Portable(String),
    /// By clang, for the amd back end.
    Amd(amd::Toolchain),
}

/// What the vector route needs of the host compiler.
#[derive(Debug)]
pub struct Clang {
    /// The shared library of its LLVM.
    pub llvm: PathBuf,
    /// Where it has the linker look for libraries.
    folders: Vec<PathBuf>,
}

impl Route {
    /// The route and the host compiler for a command line.
    pub fn choose(request: &Request, backend: Kind) -> Result<(Self, Host)> {
        if backend == Kind::Amd {
            return amd::Toolchain::find().map(|(toolchain, host)| (Self::Amd(toolchain), host));
        }
        let wanted = env::var("HIPSHARE_ROUTE").unwrap_or_default();
        let found = match wanted.as_str() {
            "" | "vector" if backend == Kind::Cpu => Self::find_clang(request)?,
            "" | "vector" => Err("the back end is not cpu".into()),
            "portable" => Err("HIPSHARE_ROUTE says so".into()),
            _ => return Err(Error::Refused(format!("HIPSHARE_ROUTE is {wanted:?}: use vector or portable"))),
        };
        match found {
            Ok((clang, host)) => Ok((Self::Vector(clang), host)),
            Err(why) if wanted == "vector" && backend == Kind::Cpu => {
                Err(Error::Refused(format!("HIPSHARE_ROUTE is vector, but {why}")))
            }
            Err(why) => Ok((Self::Portable(why), Host::find()?)),
        }
    }

    /// A clang that can serve the request, or else why there is none.
    fn find_clang(request: &Request) -> Result<std::result::Result<(Clang, Host), String>> {
        // Objects for link-time optimisation can only have come from g++.
        let links_gcc_objects = request.sources().next().is_none().then_some("-flto");
        if let Some(flag) =
            PORTABLE_FLAGS.iter().copied().chain(links_gcc_objects).find(|flag| request.has_flag(&[flag]))
        {
            return Ok(Err(format!("{} needs the portable route", flag.trim_end_matches(['-', '=']))));
        }
        let numbered = VERSIONS.rev().map(|major| format!("clang++-{major}"));
        let candidates = match Host::chosen()? {
            Some(chosen) => vec![chosen],
            None => ["clang++".into()].into_iter().chain(numbered).filter_map(tools::on_path).collect(),
        };
        let mut objection = None;
        for path in candidates {
            match Clang::examine(&path, request)? {
                Ok((clang, version)) => {
                    return Ok(Ok((clang, Host { path, version, family: Family::Clang })));
                }
                Err(why) => objection = objection.or(Some(format!("{} {why}", path.display()))),
            }
        }
        Ok(Err(objection.unwrap_or_else(|| "there is no clang++ on PATH".into())))
    }
}

impl Clang {
    /// What a compiler has and the line that gives its version, or else why it will not do.
    fn examine(path: &Path, request: &Request) -> Result<std::result::Result<(Self, String), String>> {
        let answer = |command: &mut Command| {
            let output = command.env(NESTED, "1").stdin(Stdio::null()).output().to_file("run", path)?;
            Result::Ok(String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned())
        };
        let about = answer(Command::new(path).arg("--version"))?;
        let Some((line, (_, number))) =
            about.lines().find_map(|line| Some((line, line.split_once("clang version ")?)))
        else {
            return Ok(Err("is not clang".into()));
        };
        if !number
            .split('.')
            .next()
            .and_then(|major| major.parse().ok())
            .is_some_and(|major| VERSIONS.contains(&major))
        {
            return Ok(Err(format!("is version {}", number.split(' ').next().unwrap_or(number))));
        }

        let folders = answer(Command::new(path).arg("-print-search-dirs"))?;
        let after =
            |start: &str| about.lines().chain(folders.lines()).find_map(|line| line.strip_prefix(start));
        // With this variable a program only lists the libraries that it would load.
        let real = Path::new(after("InstalledDir: ").unwrap_or_default()).join("clang");
        let program = if real.is_file() { &real } else { path };
        let libraries = answer(Command::new(program).env("LD_TRACE_LOADED_OBJECTS", "1"))?;
        let llvm = libraries
            .lines()
            .find_map(|line| line.trim().strip_prefix("libLLVM")?.split_once(" => ")?.1.rsplit_once(" ("));
        let Some((llvm, _)) = llvm else { return Ok(Err("has no shared libLLVM".into())) };

        let folders = env::split_paths(after("libraries: =").unwrap_or_default())
            .chain([real.with_file_name("../lib")]);
        let clang = Self { llvm: llvm.into(), folders: folders.collect() };
        let needed =
            ["libstdc++.so"].into_iter().chain(request.has_flag(&["-fopenmp"]).then_some("libomp.so"));
        Ok(match needed.into_iter().find(|library| clang.library(library).is_none()) {
            Some(missing) => Err(format!("cannot find {missing}")),
            None => Ok((clang, line.into())),
        })
    }

    /// The file that the linker would take for a library.
    pub(crate) fn library(&self, name: &str) -> Option<PathBuf> {
        self.folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file())
    }
}
