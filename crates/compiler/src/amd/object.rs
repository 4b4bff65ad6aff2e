//! Code objects for the amd back end, which hold one of clang's offload bundles.

use std::path::Path;

use hipshare_code::{Content, Object};
use memchr::memmem::find;

use super::{Toolchain, bundle_to};
use crate::driver::{Unit, words};
use crate::vector::side_by_side;
use crate::{Compiled, Driver, Error, Request, Result, files};

impl Driver<'_> {
    /// Makes a code object of the device passes alone.
    pub(crate) fn amd_object(&self, unit: &Unit, toolchain: &Toolchain) -> Result<Compiled> {
        let (passes, text) =
            self.survey_for_amd(unit, toolchain, &unit.rereadable()?, "--cuda-device-only")?;
        let run = |own| self.run_host([passes.clone(), own].concat());
        let mut bundling = bundle_to(&unit.output);
        // A link reads the names of the GPUs in it.
        bundling.extend(self.request.separate_device_code.then(|| "--no-offload-compress".into()));
        // The front end's own output has the names, whether or not the object is linked.
        let read_names = || {
            if unit.name_expressions.is_empty() {
                return Ok(Vec::new());
            }
            let [code, log] = ["names.ll", "names.log"].map(|name| unit.folder.join(name));
            let own =
                words!["--cuda-device-only", "-nogpulib", "-Xclang", "-disable-llvm-passes", "-emit-llvm"];
            self.run_logged([passes.clone(), own, words!["-S", "-o", &code]].concat(), &log)?;
            files::read(&code)
        };
        let (names, compiled) = side_by_side(read_names, || run(bundling));
        let names = compiled.and(names)?;
        if !self.request.depend.is_empty() {
            // clang lists dependencies in its host pass alone.
            let own = words!["--cuda-host-only", "-w", "-E", "-o", unit.folder.join("host.ii")];
            run([self.dependency_flags(unit), own].concat())?;
        }
        let content = if self.request.separate_device_code { Content::AmdBitcode } else { Content::Amd };
        Ok(Compiled {
            object: Object { content, code: files::read(&unit.output)? },
            lowered_names: unit.lowered_names(|number| lowered_name(&names, number))?,
            files_read: unit.files_read(&text),
        })
    }

    /// Joins bundles of bitcode, for the GPUs that all of them have code for.
    pub(crate) fn link_bundles(
        &self,
        inputs: &[&[u8]],
        folder: &Path,
        toolchain: &Toolchain,
    ) -> Result<Object> {
        let targets_of = |input| -> Vec<_> {
            hipshare_code::unbundle(input).into_iter().flatten().map(|(target, _)| target).collect()
        };
        let mut targets = targets_of(inputs[0]);
        for input in inputs {
            let own = targets_of(input);
            targets.retain(|target| own.contains(target));
        }
        if targets.is_empty() {
            return Err(Error::Refused(
                "the inputs have no GPU in common: compile all with the same --offload-arch".into(),
            ));
        }
        let request =
            Request { amd_architectures: targets, separate_device_code: true, ..self.request.clone() };
        let (driver, output) = (self.with(&request), folder.join("linked.hipfb"));
        let mut arguments = [driver.common_flags(), driver.amd_link_flags(toolchain)?].concat();
        for (number, input) in (1..).zip(inputs) {
            let file = folder.join(format!("input{number}.o"));
            files::write(&file, input)?;
            arguments.push(file.into());
        }
        self.run_host(
            [arguments, words!["--cuda-device-only", "--gpu-bundle-output", "-o", &output]].concat(),
        )?;
        Ok(Object { content: Content::Amd, code: files::read(&output)? })
    }
}

/// The symbol that a function of hip/detail/cpu/names.h returns, in LLVM's text.
fn lowered_name(code: &[u8], number: usize) -> Option<String> {
    let after = |text: &'_ [u8], start: &str| Some(find(text, start.as_bytes())? + start.len());
    let function = &code[after(code, &format!("@__hipshare_name_{number}("))?..];
    let returned = function[after(function, "\n  ret ")?..].split(|&byte| byte == b'\n').next()?;
    let (before, symbol) = str::from_utf8(returned).ok()?.split_once('@')?;
    if before.contains("getelementptr") {
        return None;
    }
    let Some(quoted) = symbol.strip_prefix('"') else {
        return symbol.split([' ', ',', ')']).next().map(String::from);
    };
    // A backslash and two hexadecimal digits stand for a byte.
    let mut parts = quoted.split('"').next()?.split('\\');
    let mut name = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        name.push(u8::from_str_radix(digits, 16).ok()?);
        name.extend(rest.bytes());
    }
    String::from_utf8(name).ok()
}
