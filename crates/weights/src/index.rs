//! The index of a sharded checkpoint, which says what file gives each tensor.

use std::collections::BTreeMap;
use std::path::Path;

use crate::error::{AGAIN, Checked, about};
use crate::folder::is_below;
use crate::{Result, json};

pub struct Index {
    /// In order, each once.
    pub files: Vec<String>,
    /// Each tensor in order, with its file's place among those.
    tensors: Vec<(String, usize)>,
}

impl Index {
    pub fn read(path: &Path) -> Result<Self> {
        let text = json::read(path)?.ok_or_else(|| "it is not UTF-8 text; save it as that".to_owned());
        text.and_then(|text| Self::parse(&text)).map_err(about(path))
    }

    fn parse(text: &str) -> Checked<Self> {
        let top =
            json::object(text).map_err(|fault| format!("it is cut off or is not JSON ({fault}); {AGAIN}"))?;
        let no_map = |cause| {
            format!("it has no weight_map that lists tensors{cause}; give the .safetensors.index.json file")
        };
        let map = top.get("weight_map").ok_or_else(|| no_map(String::new()))?.get();
        drop(top);
        let map = json::object(map).map_err(|fault| no_map(format!(" ({fault})")))?;
        if map.is_empty() {
            return Err(no_map(String::new()));
        }
        // Files are numbered as they are met, and then again in order.
        let (mut met, mut tensors) = (BTreeMap::new(), Vec::with_capacity(map.len()));
        for (name, value) in map {
            let Some(file) = json::name(value).filter(|file| is_below(file)) else {
                let value = value.get();
                return Err(format!(
                    "it puts {name:?} in {value:.200}, which is not the name of a file in its folder"
                ));
            };
            let next = met.len();
            tensors.push((name, *met.entry(file).or_insert(next)));
        }
        let mut places = vec![0; met.len()];
        for (place, &number) in met.values().enumerate() {
            places[number] = place;
        }
        for (_, file) in &mut tensors {
            *file = places[*file];
        }
        Ok(Self { files: met.into_keys().collect(), tensors })
    }

    /// Each tensor, with its file's place in [`Self::files`].
    pub fn tensors(&self) -> impl Iterator<Item = (&str, usize)> {
        self.tensors.iter().map(|(name, file)| (&**name, *file))
    }

    /// The place in [`Self::files`] of the file that gives a tensor, if that is listed.
    pub fn file_of(&self, name: &str) -> Option<usize> {
        let found = self.tensors.binary_search_by(|(other, _)| other.as_str().cmp(name));
        found.ok().map(|place| self.tensors[place].1)
    }
}
