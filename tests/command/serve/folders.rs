//! Which of a folder's files and tensors are served.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Map, Value, json};

use super::{LONG, serve, stored};

type File = (&'static str, Vec<u8>);

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// A file whose tensors are each the one byte `value`.
fn noted(file: &'static str, tensors: &str, value: u8, metadata: Value) -> File {
    let mut header = Map::new();
    for (place, name) in tensors.split(' ').enumerate() {
        header.insert(name.into(), json!({"dtype": "U8", "shape": [1], "data_offsets": [place, place + 1]}));
    }
    let data = vec![value; header.len()];
    header.insert("__metadata__".into(), metadata);
    (file, stored(&json!(header).to_string(), &data))
}

fn shard(file: &'static str, tensors: &str, value: u8) -> File {
    noted(file, tensors, value, Value::Null)
}

fn index(file: &'static str, map: Value) -> File {
    (file, json!({"weight_map": map}).to_string().into())
}

fn config(text: &str) -> File {
    ("config.json", text.into())
}

/// The tensors that a folder of these gives, as `a=1 b=2`, or the refusal. The files are links to others of
/// another name, as in the Hub's cache.
fn served(files: &[&File]) -> String {
    let cache = tempfile::tempdir().unwrap();
    let folder = cache.path().join("snapshot");
    for (number, (name, bytes)) in files.iter().enumerate() {
        let (blob, link) = (cache.path().join(number.to_string()), folder.join(name));
        fs::write(&blob, bytes).unwrap();
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(blob, link).unwrap();
    }
    let set = match serve(&folder, &["."]) {
        Ok(set) => set,
        Err(refusal) => return refusal,
    };
    let show = |(name, tensor): (_, hipshare::Tensor)| format!("{name}={}", tensor.to_vec(LONG).unwrap()[0]);
    let mut tensors: Vec<_> = set.iter().map(show).collect();
    tensors.sort();
    tensors.join(" ")
}

#[test]
fn files_win_in_the_order_of_transformers() {
    let files = [
        &shard("other.safetensors", "w", 1),
        &index("other.safetensors.index.json", json!({"w": "2"})),
        &index(INDEX, json!({"w": "3"})),
        &shard(SINGLE, "w", 4),
        &config(r#"{"transformers_weights": "tuned/5.safetensors"}"#),
    ];
    let named = [&shard("2", "w", 2), &shard("3", "w", 3), &shard("tuned/5.safetensors", "w", 5)];
    for count in 1..=files.len() {
        assert_eq!(served(&[&files[..count], &named].concat()), format!("w={count}"));
    }
}

#[test]
fn the_index_decides_between_copies_and_else_the_last_file() {
    let map = index(INDEX, json!({"a": "1", "b": "2", "also": "./1"}));
    let shards = [
        shard("1", "a b also unlisted twice", 1),
        shard("2", "a b twice", 2),
        shard("3.safetensors", "a c", 3),
    ];
    assert_eq!(served(&[&map, &shards[0], &shards[1], &shards[2]]), "a=1 also=1 b=2 twice=2 unlisted=1");
    let refusal = served(&[&map, &shard("1", "a b also", 1), &shard("2", "a", 2)]);
    assert!(refusal.contains("it puts \"b\" in 2, which lacks it"), "{refusal}");
}

#[test]
fn a_config_is_read_as_python_reads_it() {
    let (stale, tuned) = (shard(SINGLE, "w", 1), shard("NaN.safetensors", "w", 2));
    // Its shards are in the model's folder, not beside it.
    let below = index("below/a.safetensors.index.json", json!({"w": "NaN.safetensors"}));
    for (text, expected) in [
        (r#"{"limit": ["\"\\", -Infinity, NaN], "transformers_weights": "NaN.safetensors"}"#, "w=2"),
        (r#"{"transformers_weights": "below/a.safetensors.index.json"}"#, "w=2"),
        (r#"{"transformers_weights": null, "part": {"transformers_weights": "NaN.safetensors"}}"#, "w=1"),
        ("// another program's", "w=1"),
        (r#"{"transformers_weights": "NaN.safetensors""#, "is not JSON"),
        (r#"{"hidden_size": 32, "transf"#, "cut off"),
        ("", "empty"),
        (r#"{"transformers_weights": "gone.safetensors"}"#, "gone.safetensors: No such file"),
        (r#"{"transformers_weights": "../snapshot/NaN.safetensors"}"#, "file in its folder"),
        (r#"{"transformers_weights": "model.bin"}"#, "must name a .safetensors"),
        (r#"{"transformers_weights": 7}"#, "must name a .safetensors"),
    ] {
        let outcome = served(&[&config(text), &stale, &tuned, &below]);
        assert!(outcome.contains(expected), "{text}: {outcome}");
    }
}

#[test]
fn variants_and_adapters_are_served_only_when_alone() {
    let adapter = shard("adapter_model.safetensors", "lora", 3);
    let variant = shard("diffusion_pytorch_model.fp16.safetensors", "w", 2);
    let sharded_variant = shard("diffusion_pytorch_model.non_ema-00001-of-00001.safetensors", "w", 4);
    for model in
        [SINGLE, "diffusion_pytorch_model.safetensors", "diffusion_pytorch_model-00001-of-00001.safetensors"]
    {
        assert_eq!(served(&[&shard(model, "w", 1), &variant, &sharded_variant, &adapter]), "w=1");
    }
    assert_eq!([served(&[&variant, &adapter]), served(&[&adapter])], ["w=2", "lora=3"]);
    assert!(served(&[&adapter, &("pytorch_model.bin", vec![])]).contains("no .safetensors file of a model"));
}

#[test]
fn files_of_other_names_are_served_together() {
    let files =
        [shard("a.safetensors", "a", 1), shard("a.01.safetensors", "b", 2), shard("C.SAFETENSORS", "c", 3)];
    assert_eq!(
        served(&[&files[0], &files[1], &files[2], &shard(".hidden.safetensors", "a", 4)]),
        "a=1 b=2 c=3"
    );
}

#[test]
fn a_name_that_was_left_out_comes_back_only_if_the_config_ties_it() {
    let notes =
        json!({"lm_head.weight": "wte.weight", "slice.weight": "wte.weight", "quantized": "wte.weight"});
    let (model, map) = (noted("1", "wte.weight", 1, notes), index(INDEX, json!({"lm_head.weight": "1"})));
    for text in [r#"{"tie_word_embeddings": true}"#, r#"{"transformers_version": "4.57.1"}"#] {
        assert_eq!(served(&[&model, &map, &config(text)]), "lm_head.weight=1 wte.weight=1");
    }
    for text in [r#"{"transformers_version": "4.57.1", "tie_word_embeddings": false}"#, "{}"] {
        assert_eq!(served(&[&model, &map, &config(text)]), "wte.weight=1");
    }
    assert_eq!(served(&[&model, &map]), "wte.weight=1");
    let (own, map) =
        (shard("2", "lm_head.weight", 2), index(INDEX, json!({"wte.weight": "1", "lm_head.weight": "2"})));
    let tied = config(r#"{"tie_word_embeddings": true}"#);
    assert_eq!(served(&[&model, &own, &map, &tied]), "lm_head.weight=2 wte.weight=1");
}
