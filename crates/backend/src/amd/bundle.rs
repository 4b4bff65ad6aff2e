//! Reads code for AMD GPUs: what the runtime does not tell of a code object, such as its kernels' parameters.
//!
//! A code object is an ELF file for one kind of GPU. LLVM's page "AMDGPUUsage" has the format.

use std::collections::BTreeMap;
use std::ffi::CString;

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol};
use serde::Deserialize;

use crate::{Error, ErrorKind, Parameter, Result};

/// The symbol of a managed variable is a pointer. This ends the name of the one that has its first value.
pub(super) const MANAGED: &str = ".managed";

/// What one code object has.
#[derive(Default)]
pub(super) struct Contents {
    pub kernels: BTreeMap<CString, Vec<Parameter>>,
    /// For each managed variable, how far its pointer is from its first value.
    pub managed: BTreeMap<CString, isize>,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<KernelMetadata>,
}

#[derive(Deserialize)]
struct KernelMetadata {
    #[serde(rename = ".name")]
    name: String,
    /// Set for those that construct and destroy variables.
    #[serde(rename = ".kind")]
    kind: Option<String>,
    #[serde(rename = ".args", default)]
    arguments: Vec<ArgumentMetadata>,
}

#[derive(Deserialize)]
struct ArgumentMetadata {
    #[serde(rename = ".offset")]
    offset: usize,
    #[serde(rename = ".size")]
    size: u32,
    #[serde(rename = ".value_kind")]
    kind: String,
}

impl Contents {
    /// Those of the object that is nearest to `architecture`. All have the same source, and the
    /// runtime decides whether one will do.
    pub fn read(objects: &[(String, &[u8])], architecture: &str) -> Result<Self> {
        let in_common =
            |target: &str| target.bytes().zip(architecture.bytes()).take_while(|(a, b)| a == b).count();
        let nearest = objects.iter().max_by_key(|(target, _)| in_common(target));
        let nearest = nearest.filter(|(target, object)| !object.is_empty() && target != "amdgcnspirv");
        let no_code = || {
            Error::new(ErrorKind::NoCode, format!("there is no code for a {architecture}; compile for it"))
        };
        let damaged = || Error::new(ErrorKind::BadCode, "the code for the GPU is damaged; compile it again");
        Self::of_object(nearest.ok_or_else(no_code)?.1).ok_or_else(damaged)
    }

    fn of_object(object: &[u8]) -> Option<Self> {
        const NT_AMDGPU_METADATA: u32 = 32;
        let (file, mut contents) = (ElfFile64::<LittleEndian>::parse(object).ok()?, Self::default());
        for header in file.elf_program_headers() {
            for note in header.notes(LittleEndian, object).ok()?.into_iter().flatten() {
                let note = note.ok()?;
                if note.name() == b"AMDGPU" && note.n_type(LittleEndian).0 == NT_AMDGPU_METADATA {
                    let Metadata { kernels } = rmp_serde::from_slice(note.desc()).ok()?;
                    for kernel in
                        kernels.iter().filter(|it| it.kind.as_ref().is_none_or(|kind| kind == "normal"))
                    {
                        contents.kernels.insert(CString::new(&*kernel.name).ok()?, kernel.parameters());
                    }
                }
            }
        }
        let symbols: BTreeMap<_, _> =
            file.dynamic_symbols().filter_map(|it| Some((it.name().ok()?, it.address()))).collect();
        for (name, first_value) in &symbols {
            if let Some(name) = name.strip_suffix(MANAGED) {
                contents
                    .managed
                    .insert(CString::new(name).ok()?, symbols.get(name)?.wrapping_sub(*first_value) as isize);
            }
        }
        Some(contents)
    }
}

impl KernelMetadata {
    /// Any alignment that gives the same offsets will do.
    fn parameters(&self) -> Vec<Parameter> {
        let own = self.arguments.iter().filter(|argument| !argument.kind.starts_with("hidden_"));
        own.map(|it| Parameter { size: it.size as usize, alignment: 1 << (it.offset | 256).trailing_zeros() })
            .collect()
    }
}
