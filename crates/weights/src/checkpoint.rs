//! From the paths that were given, to the tensors of one model and the shard that gives each.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use hipshare::binding::check_interruption;
use hipshare_os::Context;

use crate::Result;
use crate::config::{Config, is_word_embedding};
use crate::error::about;
use crate::folder::{self, ends_with, numbering};
use crate::header::Shard;
use crate::index::Index;
use crate::json::MOST_MEMBERS;

const MOST_FILES: usize = 100_000;
const MOST_BYTES: usize = 50_000_000;
/// The bytes of a dimension's size and stride.
const AXIS: usize = 16;

/// A model's files, whose headers have been read and checked.
pub struct Checkpoint {
    /// No two have a tensor of the same name.
    pub(crate) shards: Vec<Shard>,
    /// The names of tied tensors that the writer left out, each with the name that it kept.
    pub(crate) ties: BTreeMap<String, String>,
}

impl Checkpoint {
    /// Takes safetensors files, indexes and folders. A file that is named twice counts once.
    pub fn read(given: &[PathBuf]) -> Result<Self> {
        let mut reader = Reader::default();
        for path in given {
            if path.is_dir() {
                for file in folder::model_in(path)? {
                    reader.add(&file, path)?;
                }
            } else {
                reader.add(path, path.parent().unwrap_or(path))?;
            }
        }
        let Reader { shards, ties, is_indexed, .. } = reader;
        check_names(&shards)?;
        if !is_indexed {
            check_numbering(&shards)?;
        }
        Ok(Self { shards, ties })
    }

    /// The bytes of its tensors.
    pub fn size(&self) -> usize {
        let entries = self.shards.iter().flat_map(|shard| &shard.entries);
        entries.map(|entry| entry.layout.size()).fold(0, usize::saturating_add)
    }
}

#[derive(Default)]
struct Reader {
    shards: Vec<Shard>,
    /// Each one's place in the list, by its real path.
    places: HashMap<PathBuf, usize>,
    ties: BTreeMap<String, String>,
    /// Whether an index said which shards there are.
    is_indexed: bool,
    /// The tensors and entries of metadata so far, and the bytes that describe them.
    names: usize,
    bytes: usize,
}

impl Reader {
    /// `folder` is the model's, in which are its config.json and the files that an index names.
    fn add(&mut self, path: &Path, folder: &Path) -> Result<()> {
        if ends_with(path, ".json") {
            self.add_index(path, folder)
        } else {
            self.add_shard(path, folder).map(drop)
        }
    }

    /// Returns its place in the list.
    fn add_shard(&mut self, path: &Path, folder: &Path) -> Result<usize> {
        check_interruption()?;
        let real = fs::canonicalize(path).to_file("open", path)?;
        if let Some(&place) = self.places.get(&real) {
            return Ok(place);
        }
        let shard = Shard::read(path)?;
        self.count(&shard, &real)?;
        self.find_ties(&shard, folder)?;
        self.places.insert(real, self.shards.len());
        self.shards.push(shard);
        Ok(self.shards.len() - 1)
    }

    /// Checks the limits for all the files together.
    fn count(&mut self, shard: &Shard, real: &Path) -> Result<()> {
        self.names += shard.entries.len() + shard.metadata.len();
        self.bytes += shard.path.as_os_str().len() + real.as_os_str().len();
        self.bytes += shard
            .entries
            .iter()
            .map(|entry| entry.name.len() + AXIS * entry.layout.shape().len())
            .sum::<usize>();
        self.bytes += shard.metadata.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
        for (count, most, what) in [
            (self.shards.len() + 1, MOST_FILES, "files"),
            (self.names, MOST_MEMBERS, "tensors and entries of metadata"),
            (self.bytes, MOST_BYTES, "bytes of names, shapes and metadata"),
        ] {
            if count > most {
                return Err(about(&shard.path)(format!(
                    "with it the model is past the limit of {most} {what}"
                )));
            }
        }
        Ok(())
    }

    /// For each name that `save_model` leaves out, the metadata has the name that it kept. But it says the same
    /// of a slice or a transpose, and so may any note. Only the model's config can tell that two are one tensor.
    fn find_ties(&mut self, shard: &Shard, folder: &Path) -> Result<()> {
        let names = shard.entries.iter().map(|entry| &entry.name);
        let embeddings: HashSet<_> = names.filter(|name| is_word_embedding(name)).collect();
        let is_tie =
            |(left_out, kept): &(&String, &String)| is_word_embedding(left_out) && embeddings.contains(kept);
        let mut ties = shard.metadata.iter().filter(is_tie).peekable();
        if ties.peek().is_some() && Config::of_folder(folder)?.ties_word_embeddings {
            self.ties.extend(ties.map(|(left_out, kept)| (left_out.clone(), kept.clone())));
        }
        Ok(())
    }

    fn add_index(&mut self, path: &Path, folder: &Path) -> Result<()> {
        let index = Index::read(path)?;
        self.is_indexed = true;
        let places = index.files.iter().map(|file| self.add_shard(&folder.join(file), folder));
        let places = places.collect::<Result<Vec<_>>>()?;
        // Of a tensor that is not listed, transformers takes the copy in the last file.
        let (mut unlisted, mut seen) = (HashSet::new(), HashSet::new());
        for &place in places.iter().rev().filter(|&&place| seen.insert(place)) {
            self.shards[place].entries.retain(|entry| match index.file_of(&entry.name) {
                Some(file) => places[file] == place,
                None => unlisted.insert(entry.name.clone()),
            });
        }
        let entries = seen.iter().flat_map(|&place| &self.shards[place].entries);
        let present: HashSet<_> = entries.map(|entry| &*entry.name).collect();
        for (name, file) in index.tensors() {
            let is_left_out = || self.shards[places[file]].metadata.contains_key(name);
            if !present.contains(name) && !is_left_out() {
                let file = &index.files[file];
                return Err(about(path)(format!(
                    "it puts {name:?} in {file}, which lacks it; get both from the same model"
                )));
            }
        }
        Ok(())
    }
}

fn check_names(shards: &[Shard]) -> Result<()> {
    let mut homes = HashMap::new();
    for Shard { path, entries, .. } in shards {
        for name in entries.iter().map(|entry| &entry.name) {
            if let Some(other) = homes.insert(name, path) {
                let other = other.display();
                return Err(about(path)(format!(
                    "{other} has a tensor {name:?} too; give one model's files"
                )));
            }
        }
    }
    Ok(())
}

/// Without an index, names such as `model-00001-of-00003.safetensors` still show that one is missing.
fn check_numbering(shards: &[Shard]) -> Result<()> {
    let mut series = BTreeMap::<_, (&Path, BTreeSet<u32>)>::new();
    for path in shards.iter().map(|shard| &*shard.path) {
        if let Some((stem, number, count)) = path.file_stem().and_then(|stem| numbering(stem.to_str()?)) {
            series.entry((stem, count)).or_insert((path, BTreeSet::new())).1.insert(number);
        }
    }
    for ((_, count), (path, numbers)) in series {
        // Most writers count from 1. Those that count from 0 give either the count or the last number.
        let mut expected = if numbers.contains(&0) { 0..count } else { 1..count.saturating_add(1) };
        if let Some(missing) = expected.find(|number| !numbers.contains(number)) {
            let fault = format!("shard {missing} of {count} is missing; give them all, or an index of some");
            return Err(about(path)(fault));
        }
    }
    Ok(())
}
