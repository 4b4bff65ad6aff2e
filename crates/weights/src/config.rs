//! What a model's config.json says about its weights.

use std::path::Path;

use crate::error::{AGAIN, about};
use crate::folder::{INDEX, WEIGHTS, is_below};
use crate::{Result, json};

const WEIGHTS_KEY: &str = "transformers_weights";

/// What transformers' models call the modules that `tie_word_embeddings` ties.
const WORD_EMBEDDINGS: [&str; 12] = [
    "decoder",
    "embed_in",
    "embed_out",
    "embed_tokens",
    "embeddings",
    "lm_head",
    "proj_out",
    "shared",
    "tok_embeddings",
    "vocab_projector",
    "word_embeddings",
    "wte",
];

#[derive(Default)]
pub struct Config {
    /// The file or the index that has the weights.
    pub weights: Option<String>,
    pub ties_word_embeddings: bool,
}

impl Config {
    /// A folder with none, or with another program's, has the default.
    pub fn of_folder(folder: &Path) -> Result<Self> {
        let path = folder.join("config.json");
        let text = if path.is_file() { json::read(&path)? } else { None };
        let Some(text) = text else { return Ok(Self::default()) };
        let settings = match json::object(&text) {
            Ok(settings) => settings,
            Err(fault) if text.contains(WEIGHTS_KEY) => {
                return Err(about(&path)(format!(
                    "it has {WEIGHTS_KEY}, but is not JSON ({fault}); mend it"
                )));
            }
            // What is missing may have named other weights.
            Err(_) if is_cut_off(text.trim()) => {
                return Err(about(&path)(format!("it is empty or cut off; {AGAIN}")));
            }
            Err(_) => return Ok(Self::default()),
        };
        let named = settings.get(WEIGHTS_KEY).filter(|value| value.get() != "null");
        let is_weights = |name: &String| is_below(name) && (name.ends_with(WEIGHTS) || name.ends_with(INDEX));
        let weights = named.and_then(|value| json::name(value)).filter(is_weights);
        if named.is_some() && weights.is_none() {
            return Err(about(&path)(format!(
                "its {WEIGHTS_KEY} must name a {WEIGHTS} or {INDEX} file in its folder"
            )));
        }
        let ties_word_embeddings = match settings.get("tie_word_embeddings") {
            Some(value) => value.get() == "true",
            // transformers 4 writes the setting only if it is false.
            None => {
                settings.get("transformers_version").is_some_and(|version| version.get().starts_with("\"4."))
            }
        };
        Ok(Self { weights, ties_word_embeddings })
    }
}

fn is_cut_off(text: &str) -> bool {
    text.is_empty() || text.starts_with('{') && !text.ends_with('}')
}

/// Whether this is the name of a model's input or output embedding.
pub fn is_word_embedding(name: &str) -> bool {
    let module = name.strip_suffix(".weight").and_then(|path| path.rsplit('.').next());
    module.is_some_and(|module| WORD_EMBEDDINGS.contains(&module))
}
