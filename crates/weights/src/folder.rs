//! Which of a folder's files are its model. Only names and config.json decide, so that nothing else need be fetched.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Component, Path, PathBuf};

use hipshare_os::Context;

use crate::config::Config;
use crate::index::Index;
use crate::{Error, Result};

pub const WEIGHTS: &str = ".safetensors";
pub const INDEX: &str = ".safetensors.index.json";
/// What transformers looks for, in its order.
const STANDARD: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];
/// What it looks for next, which cannot be served.
const PICKLED: [&str; 2] = ["pytorch_model.bin", "pytorch_model.bin.index.json"];
const ADAPTERS: [&str; 2] = ["adapter_model", "pytorch_lora_weights"];
/// How the tag of a variant starts, such as the `fp16` of `model.fp16.safetensors`.
const VARIANTS: [&str; 10] = ["bf16", "ema", "fp16", "fp32", "fp4", "fp8", "int4", "int8", "nf4", "non_ema"];

/// The safetensors files or the indexes of the model in `folder`.
pub fn model_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).to_file("list", folder)? {
        let entry = entry.to_file("list", folder)?;
        if !entry.path().is_dir() {
            names.push(entry.file_name());
        }
    }
    Ok(choose(folder, names)?.into_iter().map(|name| folder.join(name)).collect())
}

/// For a `folder` that mirrors a repository of the files `names`, and has its config.json: those that are known
/// to be needed. Once an index among them is there, asking again gives its shards too.
pub fn files_to_fetch(folder: &Path, names: Vec<OsString>) -> Result<Vec<OsString>> {
    let at_top = names.into_iter().filter(|name| !name.as_encoded_bytes().contains(&b'/'));
    let mut needed = choose(folder, at_top.collect())?;
    for path in needed.clone().iter().map(|name| folder.join(name)) {
        if ends_with(&path, INDEX) && path.exists() {
            needed.extend(Index::read(&path)?.files.into_iter().map(OsString::from));
        }
    }
    Ok(needed)
}

fn choose(folder: &Path, mut names: Vec<OsString>) -> Result<Vec<OsString>> {
    let has = |wanted: &&str| names.iter().any(|name| name == wanted);
    let standard = STANDARD.into_iter().find(has).map(String::from);
    if let Some(name) = Config::of_folder(folder)?.weights.or(standard) {
        return Ok(vec![name.into()]);
    }
    let is_pickled = PICKLED.iter().any(has);
    names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
    names.retain(|name| ends_with(name, WEIGHTS) || ends_with(name, INDEX));
    names.sort();
    if is_pickled || !names.iter().all(|name| is_adapter(name)) {
        names.retain(|name| !is_adapter(name));
    }
    let mut originals: Vec<_> = names.iter().map(|name| stem(name)).collect();
    originals.sort();
    let is_variant = |name: &OsStr| {
        let stem = stem(name);
        let Some((original, tag)) = stem.rsplit_once('.') else { return false };
        VARIANTS.iter().any(|start| tag.starts_with(start))
            && originals.binary_search_by(|other| other.as_str().cmp(original)).is_ok()
    };
    names.retain(|name| !is_variant(name));
    if names.iter().any(|name| ends_with(name, INDEX)) {
        names.retain(|name| ends_with(name, INDEX));
    }
    if names.is_empty() { Err(Error::NoWeights(folder.into())) } else { Ok(names) }
}

fn is_adapter(name: &OsStr) -> bool {
    stem(name).split('.').next().is_some_and(|start| ADAPTERS.contains(&start))
}

/// The name without its ending and its shard's number: `model.fp16` for `model.fp16-00001-of-00002.safetensors`.
fn stem(name: &OsStr) -> String {
    let name = name.to_string_lossy().to_ascii_lowercase();
    let stem = name.strip_suffix(INDEX).or_else(|| name.strip_suffix(WEIGHTS)).unwrap_or(&name);
    let parts = stem.split('.').map(|part| numbering(part).map_or(part, |(start, ..)| start));
    parts.collect::<Vec<_>>().join(".")
}

/// The parts of a stem such as `model-00001-of-00003`.
pub fn numbering(stem: &str) -> Option<(&str, u32, u32)> {
    let (start, count) = stem.rsplit_once("-of-")?;
    let (start, number) = start.rsplit_once('-')?;
    Some((start, number.parse().ok()?, count.parse().ok()?))
}

pub fn ends_with(path: impl AsRef<OsStr>, ending: &str) -> bool {
    path.as_ref().to_string_lossy().to_ascii_lowercase().ends_with(ending)
}

/// Whether a name stays within its folder. Links may lead anywhere, as those of the Hub's cache do.
pub fn is_below(name: &str) -> bool {
    let mut parts = Path::new(name).components();
    !name.is_empty() && parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}
