"""A transformers model over a set's weights, made by transformers' own loader."""

import copy
import os
import warnings
from collections.abc import Collection
from typing import Any

import torch

from hipshare._sets import TensorSet, attach
from hipshare.torch._loader_guard import REMEDY, LoaderGuard
from hipshare.torch._wrap import state_dict

# Where the configuration's files come from, with transformers' defaults.
_HUB_OPTIONS: dict[str, Any] = {
    "cache_dir": None,
    "force_download": False,
    "local_files_only": False,
    "proxies": None,
    "revision": "main",
    "subfolder": "",
    "token": None,
    "trust_remote_code": None,
}
# These move or change the weights, or read others.
_REFUSED_OPTIONS = (
    "device_map",
    "distributed_config",
    "gguf_file",
    "quantization_config",
    "state_dict",
    "tp_plan",
)


def from_pretrained(
    model_class: Any,
    path: str | os.PathLike[str],
    *,
    weights: str | TensorSet,
    timeout: float | None = 0,
    may_lack: Collection[str] = (),
    **options: Any,
) -> Any:
    """What `model_class.from_pretrained(path, **options)` gives, with the parameters in a set's memory.

    Only the configuration is read from `path`, a folder or a Hub id. `weights` is a set, or its name, which is
    waited for as `hipshare.attach` does. The parameters are read-only, and the buffers are this process's own.
    Raises ValueError if the set lacks a weight that `may_lack` does not name, or if more than half of the model
    would be a private copy.
    """
    for option in _REFUSED_OPTIONS:
        if options.get(option) is not None:
            raise ValueError(f"served weights stay where and as they are, so {option} cannot apply; {REMEDY}")
    path = os.fspath(path)
    hub = {option: options.pop(option, default) for option, default in _HUB_OPTIONS.items()}
    wants_report = options.pop("output_loading_info", False)
    model_class, options = _configure(model_class, path, hub, options)
    if isinstance(weights, str):
        weights = attach(weights, timeout=timeout)
    elif not isinstance(weights, TensorSet):
        raise TypeError(f"weights is a {type(weights).__name__}; give a set's name, or a hipshare.TensorSet")
    if not weights:
        raise ValueError(f"the set {weights.name!r} has no tensors")

    tensors = state_dict(weights)
    guard = LoaderGuard(tensors)
    model, report = guard.run(
        lambda lent: model_class.from_pretrained(None, state_dict=lent, output_loading_info=True, **options)
    )
    _check_complete(report, weights, path, may_lack)
    # The loader has made the rest on the host.
    model.to(next(iter(tensors.values())).device)
    for buffer in filter(guard.is_shared, model.buffers()):
        buffer.data = buffer.clone()
    _check_shared(model, guard)
    model.name_or_path = model.config.name_or_path = path
    if model.can_generate() and hasattr(model, "adjust_generation_fn"):
        model.adjust_generation_fn(options.get("generation_config"), False, None, path, **hub)
    return (model, report) if wants_report else model


def _configure(
    model_class: Any, path: str, hub: dict[str, Any], options: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """The class and the options with which transformers needs no path, as it must when it is given weights."""
    from transformers import AutoConfig, PreTrainedConfig
    from transformers.dynamic_module_utils import get_class_from_dynamic_module
    from transformers.initialization import no_init_weights
    from transformers.utils import find_adapter_config_file, is_peft_available

    where = {option: value for option, value in hub.items() if option != "trust_remote_code"}
    if is_peft_available() and find_adapter_config_file(path, **where):
        raise ValueError(f"{path} has an adapter, which the served weights lack; {REMEDY}")
    config = options.pop("config", None)
    config_class = getattr(model_class, "config_class", None)
    if not isinstance(config, PreTrainedConfig):
        # The configuration would take these for its own.
        kept = {key: options.pop(key) for key in ("dtype", "torch_dtype") if key in options}
        config, options = (config_class or AutoConfig).from_pretrained(
            config or path, return_unused_kwargs=True, **hub, **options
        )
        options = {key: value for key, value in options.items() if key not in hub} | kept
    for part in config, config.get_text_config():
        if getattr(part, "quantization_config", None) is not None:
            raise ValueError(f"{path} is quantised, so loading it may repack the weights; {REMEDY}")
    own_code = getattr(config, "auto_map", {}).get(model_class.__name__)
    if config_class is None and own_code and hub["trust_remote_code"]:
        model_class = get_class_from_dynamic_module(own_code, path, **hub)
    elif config_class is None:
        # An Auto class tells its choice only by making one.
        with torch.device("meta"), no_init_weights():
            sample = model_class.from_config(copy.deepcopy(config), trust_remote_code=False)
        model_class = type(sample)
        if type(sample.config) is not type(config):
            config = config.get_text_config()
    return model_class, options | {"config": config}


def _check_complete(report: dict[str, Any], weights: TensorSet, path: str, may_lack: Collection[str]) -> None:
    # Batch norm's counter starts at 0, and older checkpoints leave it out.
    lacking = [key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")]
    lacking += [key for key, *_ in report["mismatched_keys"]]
    if lacking := [key for key in lacking if key not in may_lack]:
        raise ValueError(
            f"the set {weights.name!r} has nothing that fits {len(lacking)} of the model's weights, such as "
            f"{min(lacking)}, which would be random; serve the weights of {path}, and name the class that "
            "they were saved from, or name in may_lack=[...] those that you do not use"
        )


def _check_shared(model: torch.nn.Module, guard: LoaderGuard) -> None:
    copies = {key: it.numel() for key, it in model.named_parameters() if not guard.is_shared(it)}
    part = sum(copies.values()) / max(1, sum(it.numel() for it in model.parameters()))
    # Some heads always have their bias copied.
    if part > 0.01:
        message = (
            f"transformers changes {part:.0%} of the model as it loads it, such as "
            f"{max(copies, key=copies.__getitem__)}, so each process has its own copy of that; {REMEDY}"
        )
        if part > 0.5:
            raise ValueError(message)
        warnings.warn(message, stacklevel=3)
