//! Links with nvJitLink.

use std::ffi::{CString, c_char, c_int};
use std::ptr;

use hipshare_code::{Compiled, Object};

use super::library::{Handle, Library, call, check, fetch, text};
use super::number_of;
use crate::nvcc::with_parameters;
use crate::rtc::{Job, Outcome};
use crate::{Error, Result};

/// `NVJITLINK_INPUT_PTX`.
const PTX: c_int = 2;

impl Job<'_> {
    /// The inputs are all PTX.
    pub fn link_for_cuda(&self, inputs: &[Object]) -> Result<Outcome> {
        let library = Library::open("nvJitLink", "nvJitLinkCreate", "libnvjitlink")?;
        let architecture = self.architecture_to_link(inputs)?;
        let option = CString::new(format!("-arch=sm_{architecture}")).unwrap_or_default();
        let terminated = |code: &[u8]| [code.strip_suffix(&[0]).unwrap_or(code), &[0]].concat();
        let names = (1..).map(|number| format!("input {number}\0"));
        let named: Vec<_> = names.zip(inputs.iter().map(|input| terminated(&input.code))).collect();
        let mut handle = ptr::null_mut();
        // SAFETY: each call gets what nvJitLink.h declares, and the inputs and their names outlive the last.
        let compiled = unsafe {
            let mut status = call!(
                library, "nvJitLinkCreate", &mut handle => *mut Handle, 1 => u32,
                &option.as_ptr() => *const *const c_char
            );
            if status != 0 {
                return Err(Error::Refused(format!(
                    "{} cannot link for sm_{architecture} (status {status}): install a CUDA toolkit that has it",
                    library.path.display()
                )));
            }
            for (name, code) in &named {
                if status == 0 {
                    status = call!(
                        library, "nvJitLinkAddData", handle => Handle, PTX => c_int, code.as_ptr() => *const u8,
                        code.len() => usize, name.as_ptr() => *const u8
                    );
                }
            }
            if status == 0 {
                status = call!(library, "nvJitLinkComplete", handle => Handle);
            }
            let log = text(&fetch(&library, "nvJitLinkGetErrorLog", handle)?);
            if log.is_empty() {
                check(status, "nvJitLink")?;
            }
            // An undefined symbol is in the log, and may leave the status at 0.
            let is_linked = status == 0 && !log.contains("error");
            let code = is_linked.then(|| fetch(&library, "nvJitLinkGetLinkedCubin", handle)).transpose()?;
            let object = code.map(|code| with_parameters(code, inputs.iter().map(|input| &*input.code)));
            Compiled { object, log, ..Compiled::default() }
        };
        Ok(Outcome { compiled, tools: library.tried, ..Outcome::default() })
    }

    /// The device's, unless an input needs more, or needs its variant such as `90a`.
    fn architecture_to_link(&self, inputs: &[Object]) -> Result<String> {
        let target_of = |input: &Object| {
            const DIRECTIVE: &[u8] = b"\n.target sm_";
            let rest = &input.code[memchr::memmem::find(&input.code, DIRECTIVE)? + DIRECTIVE.len()..];
            Some(
                rest.iter()
                    .take_while(|byte| byte.is_ascii_alphanumeric())
                    .map(|&byte| char::from(byte))
                    .collect(),
            )
        };
        let all = inputs.iter().filter_map(target_of).chain(self.architecture().map(String::from));
        all.max_by_key(|name: &String| (number_of(name), name.len()))
            .ok_or_else(|| Error::Refused("there is no GPU to link for, and no input names one".into()))
    }
}
