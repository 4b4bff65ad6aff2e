//! From the paths that were given, to the shards of one model.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use hipshare_compiler::Result;
use hipshare_os::Context;
use serde_json::{Map, Value};

use super::header::{LONGEST_JSON, Object, Shard, about, open_regular, parse};

/// Reads and checks every header. A file that is named twice counts once.
pub fn read(given: &[PathBuf]) -> Result<Vec<Shard>> {
    let mut shards = Shards::default();
    for path in given {
        for path in if path.is_dir() { in_folder(path)? } else { vec![path.clone()] } {
            if ends_with(&path, ".json") { shards.add_index(&path)? } else { _ = shards.add(&path)? }
        }
    }
    shards.check_names()?;
    shards.check_numbering()?;
    Ok(shards.list)
}

#[derive(Default)]
struct Shards {
    list: Vec<Shard>,
    /// Each one's place in the list, by its real path.
    places: HashMap<PathBuf, usize>,
    /// Whether an index said which there are.
    indexed: bool,
}

impl Shards {
    fn add(&mut self, path: &Path) -> Result<&Shard> {
        let real = fs::canonicalize(path).to_file("open", path)?;
        let place = *self.places.entry(real).or_insert(self.list.len());
        if place == self.list.len() {
            self.list.push(Shard::read(path)?);
        }
        Ok(&self.list[place])
    }

    fn add_index(&mut self, path: &Path) -> Result<()> {
        let mut bytes = Vec::new();
        open_regular(path)?.0.take(LONGEST_JSON).read_to_end(&mut bytes).to_file("read", path)?;
        self.indexed = true;
        for (file, names) in parse_index(&bytes).map_err(about(path))? {
            let shard = self.add(&path.with_file_name(&file))?;
            let aliases = shard.aliases.iter().map(|(alias, _)| alias);
            let present: HashSet<_> = shard.entries.iter().map(|entry| &entry.name).chain(aliases).collect();
            if let Some(name) = names.iter().find(|name| !present.contains(name)) {
                let fault =
                    format!("it puts {name:?} in {file}, which lacks it; get both from the same model");
                return Err(about(path)(fault));
            }
        }
        Ok(())
    }

    fn check_names(&self) -> Result<()> {
        let mut homes = HashMap::new();
        for Shard { path, entries, .. } in &self.list {
            for name in entries.iter().map(|entry| &entry.name) {
                if let Some(other) = homes.insert(name, path.display()) {
                    return Err(about(path)(format!(
                        "{other} has a tensor {name:?} too; give one model's files"
                    )));
                }
            }
        }
        Ok(())
    }

    /// Without an index, names such as `model-00001-of-00003.safetensors` still show that one is missing.
    fn check_numbering(&self) -> Result<()> {
        let mut series = BTreeMap::<_, (&Path, BTreeSet<u32>)>::new();
        for path in self.list.iter().map(|shard| &*shard.path).filter(|_| !self.indexed) {
            if let Some((stem, number, count)) = numbering(path) {
                series.entry((stem, count)).or_insert((path, BTreeSet::new())).1.insert(number);
            }
        }
        for ((_, count), (path, numbers)) in series {
            // Most writers count from 1. Those that count from 0 give either the count or the last number.
            let mut expected = if numbers.contains(&0) { 0..count } else { 1..count.saturating_add(1) };
            if let Some(missing) = expected.find(|number| !numbers.contains(number)) {
                let fault =
                    format!("shard {missing} of {count} is missing; give them all, or an index of some");
                return Err(about(path)(fault));
            }
        }
        Ok(())
    }
}

fn numbering(path: &Path) -> Option<(&str, u32, u32)> {
    let (start, count) = path.file_stem()?.to_str()?.rsplit_once("-of-")?;
    let (stem, number) = start.rsplit_once('-')?;
    Some((stem, number.parse().ok()?, count.parse().ok()?))
}

fn ends_with(path: &Path, ending: &str) -> bool {
    path.to_string_lossy().to_ascii_lowercase().ends_with(ending)
}

/// A folder's index files, or else its safetensors files.
fn in_folder(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).to_file("list", folder)?.flatten();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let paths: BTreeSet<_> = visible.map(|entry| entry.path()).collect();
    let with = |ending| paths.iter().filter(|path| ends_with(path, ending)).cloned().collect::<Vec<_>>();
    let found =
        [".safetensors.index.json", ".safetensors"].map(with).into_iter().find(|found| !found.is_empty());
    found.ok_or_else(|| about(folder)("the folder has no .safetensors file".into()))
}

/// The tensors that an index puts in each file.
fn parse_index(bytes: &[u8]) -> std::result::Result<BTreeMap<String, Vec<String>>, String> {
    // Editors may add a byte order mark, and with one this reads UTF-16 too.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err("it is not UTF-8 text; save it as that".into());
    }
    let index = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("it is cut off or is not JSON ({error}); download or write it again"))?;
    let map = parse::<Object>(index).and_then(|index| parse::<Map<String, Value>>(index.get("weight_map")?));
    let map = map.filter(|map| !map.is_empty());
    let map = map.ok_or("it has no weight_map that lists tensors; give the .safetensors.index.json file")?;
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for (name, file) in map {
        let is_below = |file: &&str| {
            let mut parts = Path::new(file).components();
            !file.is_empty() && parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        let Some(file) = file.as_str().filter(is_below) else {
            return Err(format!("it puts {name:?} in {file}, which is not the name of a file in its folder"));
        };
        files.entry(file.to_owned()).or_default().push(name);
    }
    Ok(files)
}
