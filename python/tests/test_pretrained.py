"""`hipshare.torch.from_pretrained`, beside transformers' own loading of tiny random models."""

import json
import warnings

import hipshare
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from hipshare.torch import from_pretrained
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, GPT2LMHeadModel

TEXT = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
LLAMA = TEXT | {"intermediate_size": 48, "num_key_value_heads": 2}
IDS = {"input_ids": torch.arange(3, 15).view(2, 6)}
IMAGES = {"pixel_values": torch.linspace(-1, 1, 2 * 3 * 32 * 32).view(2, 3, 32, 32)}
FAMILIES = {
    "llama": ("AutoModelForCausalLM", LLAMA | {"tie_word_embeddings": True, "dtype": "bfloat16"}, IDS),
    "gpt2": ("AutoModelForCausalLM", TEXT | {"bos_token_id": 1, "eos_token_id": 2}, IDS),
    "bert": ("AutoModelForMaskedLM", TEXT | {"intermediate_size": 48}, IDS),
    "t5": (
        "AutoModelForSeq2SeqLM",
        TEXT | {"d_ff": 48, "d_kv": 16},
        IDS | {"decoder_input_ids": IDS["input_ids"]},
    ),
    # Most of it has weight norm, whose result the loader computes and drops.
    "wav2vec2": (
        "AutoModel",
        TEXT
        | {
            "intermediate_size": 8,
            "conv_dim": [8],
            "conv_stride": [2],
            "conv_kernel": [2],
            "mask_time_prob": 0,
        },
        {"input_values": torch.rand(1, 64)},
    ),
    "resnet": (
        "AutoModelForImageClassification",
        {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
        IMAGES,
    ),
}


@pytest.fixture
def save(tmp_path, name):
    """Saves a new model in `tmp_path`, and publishes that file's tensors after `edit` has had them."""

    def save(family, edit=dict, **changes):
        auto, options, _ = FAMILIES.get(family, ("AutoModelForCausalLM", LLAMA, IDS))
        model = getattr(transformers, auto).from_config(AutoConfig.for_model(family, **options | changes))
        for buffer in model.state_dict().values():
            buffer += torch.rand_like(buffer) / 10 if buffer.is_floating_point() else 1
        model.save_pretrained(tmp_path)
        file = tmp_path / "model.safetensors"
        tensors = {key: tensor.clone() for key, tensor in edit(load_file(file)).items()}
        save_file(tensors, file, {"format": "pt"})
        return hipshare.publish(name, tensors)

    return save


def private(model, weights):
    addresses = {tensor.data_ptr() for tensor in weights.values()}
    return [key for key, parameter in model.named_parameters() if parameter.data_ptr() not in addresses]


def assert_same(model, direct, inputs=IDS):
    direct.to(hipshare.device_type())
    assert type(model) is type(direct) and model.config.to_dict() == direct.config.to_dict()
    for listing in "named_parameters", "named_buffers":
        ours, theirs = (dict(getattr(it, listing)()) for it in (model, direct))
        assert list(ours) == list(theirs)
        assert all(type(it) is type(theirs[key]) and torch.equal(it, theirs[key]) for key, it in ours.items())
    inputs = {key: tensor.to(direct.device) for key, tensor in inputs.items()}
    assert torch.equal(model(**inputs)[0], direct(**inputs)[0])


def edit_config(folder, file="config.json", **changes):
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_is_that_of_a_direct_load_in_the_sets_memory(save, tmp_path, family):
    weights, (auto, _, inputs) = save(family), FAMILIES[family]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "transformers changes")
        model = from_pretrained(getattr(transformers, auto), tmp_path, weights=weights.name)
    assert_same(model, getattr(transformers, auto).from_pretrained(str(tmp_path)), inputs)
    # transformers pads this one, if only by nothing.
    assert set(private(model, weights)) <= {"cls.predictions.bias"}


def test_prefixes_and_old_names_are_understood(save, tmp_path):
    def with_old_names(tensors):
        return {key.replace("LayerNorm.weight", "LayerNorm.gamma"): it for key, it in tensors.items()}

    weights = save("bert", with_old_names)
    model = from_pretrained(AutoModel, tmp_path, weights=weights, add_pooling_layer=False)
    assert_same(model, AutoModel.from_pretrained(str(tmp_path), add_pooling_layer=False))
    assert not private(model, weights)


def test_a_tie_that_the_set_names_twice_is_one_parameter(save, tmp_path):
    weights = save("llama")
    both = hipshare.publish(weights.name, {**weights, "lm_head.weight": weights["model.embed_tokens.weight"]})
    model = from_pretrained(AutoModelForCausalLM, tmp_path, weights=both)
    assert model.lm_head.weight is model.model.embed_tokens.weight and not private(model, both)


def test_only_the_configuration_is_read_and_options_apply(save, tmp_path):
    weights = save("gpt2")
    edit_config(tmp_path, "generation_config.json", max_new_tokens=3)
    options = {"attn_implementation": "eager", "layer_norm_epsilon": 0.5, "local_files_only": True}
    direct = GPT2LMHeadModel.from_pretrained(str(tmp_path), **options)
    (tmp_path / "model.safetensors").unlink()
    model, report = from_pretrained(
        GPT2LMHeadModel, tmp_path, weights=weights, output_loading_info=True, **options
    )
    assert_same(model, direct)
    assert model.config._attn_implementation == "eager" and not report["missing_keys"]
    assert model.generate(IDS["input_ids"].to(model.device)).shape == (2, 9)


def test_each_model_has_its_own_buffers(save, tmp_path):
    weights = save("resnet")
    trained, other = (from_pretrained(AutoModel, tmp_path, weights=weights) for _ in range(2))
    trained.train()(IMAGES["pixel_values"].to(trained.device))
    assert not any(map(torch.equal, trained.buffers(), other.buffers()))
    assert_same(other, AutoModel.from_pretrained(str(tmp_path)), IMAGES)


def test_loading_takes_no_memory_of_the_models_size(gpu, save, tmp_path):
    weights = save("llama", vocab_size=1 << 19)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert from_pretrained(AutoModelForCausalLM, tmp_path, weights=weights).device.type == "cuda"
    assert torch.cuda.max_memory_allocated() - before < 1 << 20


def test_another_type_is_refused_with_the_remedy(save, tmp_path):
    weights = save("llama")
    edit_config(tmp_path, dtype="float32")
    with pytest.raises(ValueError, match="pass dtype=torch.bfloat16"):
        from_pretrained(AutoModelForCausalLM, tmp_path, weights=weights)
    assert not private(from_pretrained(AutoModel, tmp_path, weights=weights, dtype=torch.bfloat16), weights)
    edit_config(tmp_path, dtype=None)
    assert from_pretrained(AutoModel, tmp_path, weights=weights).dtype == torch.bfloat16


def test_weights_that_must_be_joined_are_copied_with_a_warning_or_refused(save, tmp_path):
    weights = save("mixtral", num_local_experts=2, intermediate_size=8)
    with pytest.warns(UserWarning, match="own copy"):
        model = from_pretrained(AutoModelForCausalLM, tmp_path, weights=weights)
    assert_same(model, AutoModelForCausalLM.from_pretrained(str(tmp_path)))
    assert all("experts" in key for key in private(model, weights))
    with pytest.raises(ValueError, match="rearranges it.*shared_model"):
        from_pretrained(AutoModelForCausalLM, tmp_path, weights=save("mixtral", num_local_experts=8))


def test_an_initialiser_never_writes_the_set(save, tmp_path):
    class Careless(GPT2LMHeadModel):
        def initialize_weights(self):
            super().initialize_weights()
            write(self.transformer.ln_f.weight.data)

    def write(tensor):
        tensor[1:].mul_(2)

    weights = save("gpt2")
    model = from_pretrained(Careless, tmp_path, weights=weights)
    assert_same(model, Careless.from_pretrained(str(tmp_path)))
    assert private(model, weights) == ["transformer.ln_f.weight"]
    write = torch.Tensor.normal_  # noqa: F811
    with pytest.raises(ValueError, match="ln_f.weight overwrites it with random"):
        from_pretrained(Careless, tmp_path, weights=weights)


OWN_CODE = """
import transformers
class Own(transformers.GPT2Model): pass
"""


def test_a_folders_own_code_runs_only_if_it_is_trusted(save, tmp_path, monkeypatch):
    weights = save("gpt2")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    (tmp_path / "own.py").write_text(OWN_CODE)
    edit_config(tmp_path, auto_map={"AutoModel": "own.Own"})
    for trust, expected in (None, "GPT2Model"), (True, "Own"):
        model = from_pretrained(AutoModel, tmp_path, weights=weights, trust_remote_code=trust)
        assert type(model).__name__ == expected and not private(model, weights)


def test_no_weight_is_left_random(save, tmp_path):
    weights = save("gpt2", lambda tensors: {key: it for key, it in tensors.items() if "ln_f.bias" not in key})
    with pytest.raises(ValueError, match="ln_f.bias, which would be random"):
        from_pretrained(AutoModelForCausalLM, tmp_path, weights=weights)
    weights = save("gpt2")
    with pytest.raises(ValueError, match="wte.weight, which would be random"):
        from_pretrained(AutoModel, tmp_path, weights=weights, vocab_size=65, ignore_mismatched_sizes=True)


def test_bad_requests_are_refused(save, tmp_path, name):
    weights = save("gpt2")
    with pytest.raises(hipshare.NotFoundError):
        from_pretrained(AutoModel, tmp_path, weights=f"{name} absent", timeout=0.01)
    with pytest.raises(TypeError, match="set's name"):
        from_pretrained(AutoModel, tmp_path, weights={})
    with pytest.raises(ValueError, match="no tensors"):
        from_pretrained(AutoModel, tmp_path, weights=hipshare.publish(name, {}))
    with pytest.raises(ValueError, match="device_map"):
        from_pretrained(AutoModel, tmp_path, weights=weights, device_map="auto")
    edit_config(tmp_path, quantization_config={"quant_method": "gptq", "bits": 4})
    with pytest.raises(ValueError, match="quantised"):
        from_pretrained(AutoModel, tmp_path, weights=weights)


def test_a_weight_may_be_lacking_if_it_is_named(save, tmp_path):
    weights = save("wav2vec2")
    edit_config(tmp_path, mask_time_prob=0.1)
    with pytest.raises(ValueError, match="masked_spec_embed.*may_lack"):
        from_pretrained(transformers.AutoModel, tmp_path, weights=weights)
    model = from_pretrained(transformers.AutoModel, tmp_path, weights=weights, may_lack=["masked_spec_embed"])
    assert private(model, weights) == ["masked_spec_embed"]


def test_an_adapter_that_a_direct_load_would_add_is_refused(save, tmp_path, monkeypatch):
    weights = save("llama")
    (tmp_path / "adapter_config.json").write_text("{}")
    monkeypatch.setattr("transformers.utils.is_peft_available", lambda: True)
    with pytest.raises(ValueError, match="has an adapter"):
        from_pretrained(transformers.AutoModelForCausalLM, tmp_path, weights=weights)
