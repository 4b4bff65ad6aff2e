"""Runs the manual's recipes on real checkpoints: python scripts/check_models.py [KIND=FOLDER_OR_HUB_ID ...]

Each model is loaded directly, through `shared_model`, and over `hipshare serve`, by separate processes. Their outputs
must be equal bit for bit, and the parameters must be in memory once. KIND is decoder, encoder or vision; with no
arguments, one of each comes from the Hugging Face Hub. Needs PyTorch, transformers and the `hipshare` command.
"""

import json
import multiprocessing
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import hipshare.torch
import torch
import transformers
from huggingface_hub import snapshot_download

CLASSES = {
    "decoder": transformers.AutoModelForCausalLM,
    "encoder": transformers.AutoModel,
    "vision": transformers.AutoModelForImageClassification,
}
# Tied embeddings and rotary buffers; a prefix, old names and a head that is left out; batch norm.
CHECKPOINTS = [
    "decoder=HuggingFaceTB/SmolLM2-135M-Instruct",
    "encoder=google-bert/bert-base-uncased",
    "vision=microsoft/resnet-50",
]
MIB = 1 << 20

# In a worker, the model that it has.
held: list[torch.nn.Module] = []


class Job(NamedTuple):
    kind: str
    folder: str
    name: str


class Result(NamedTuple):
    output: bytes
    # The bytes of its parameters, and of those that are not in shared memory.
    size: int
    private: int
    # How much more memory its process has for itself than before.
    growth: int


def direct(job: Job) -> Any:
    return CLASSES[job.kind].from_pretrained(job.folder).to(hipshare.backend())


def shared(job: Job) -> Any:
    return hipshare.torch.shared_model(job.name, lambda: direct(job))


def shared_already(job: Job) -> Any:
    return hipshare.torch.shared_model(job.name, lambda: sys.exit("the model was built twice"))


def served(job: Job) -> Any:
    return hipshare.torch.from_pretrained(CLASSES[job.kind], job.folder, weights=job.name, timeout=120)


def own_memory() -> int:
    if hipshare.backend() == "cuda":
        return int(torch.cuda.memory_reserved())
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def is_shared(tensor: torch.Tensor) -> bool:
    # As bytes, since a file's floats may lie at odd addresses, and then do so in a shared model.
    whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
    try:
        return hipshare.share(whole, copy=False).readonly
    except ValueError:
        return False


def work(recipe: Callable[[Job], Any], job: Job) -> Result:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    # The model's code is imported before the count begins.
    with torch.device("meta"):
        CLASSES[job.kind].from_config(transformers.AutoConfig.from_pretrained(job.folder))
    before = own_memory()
    model = recipe(job)
    growth = own_memory() - before
    held.append(model)

    torch.manual_seed(0)
    given = torch.rand(2, 3, 224, 224) if job.kind == "vision" else torch.randint(1000, (2, 16))
    with torch.no_grad():
        outputs = [model(given.to(model.device))[0]]
        # Training mode writes batch norm's buffers.
        outputs += [model.train()(given.to(model.device))[0], model.eval()(given.to(model.device))[0]]
    output = torch.cat(outputs).cpu().view(torch.uint8).numpy().tobytes()
    size = sum(parameter.nbytes for parameter in model.parameters())
    return Result(output, size, sum(it.nbytes for it in model.parameters() if not is_shared(it)), growth)


@contextmanager
def worker(recipe: Callable[[Job], Any], job: Job) -> Iterator[Result]:
    """A process that has the model until the block ends. This one never uses the device, so it can fork."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        yield process.submit(work, recipe, job).result()


def check(title: str, results: list[Result], expected: Result, name: str) -> bool:
    listing = json.loads(subprocess.run(["hipshare", "ps", "--json"], capture_output=True, check=True).stdout)
    in_sets = sum(found["bytes"] for found in listing["sets"] if found["name"].startswith(name))
    is_equal = all(result.output == expected.output for result in results)
    private, growth = max(it.private for it in results), max(it.growth for it in results)
    is_once = (
        private <= expected.size / 100 and in_sets <= expected.size * 1.02 and growth <= expected.size / 3
    )
    print(
        f"  {title:14}{len(results)} workers, outputs {'equal' if is_equal else 'DIFFER'}; {in_sets / MIB:.0f} MiB "
        f"shared, at most {growth / MIB:.0f} MiB a worker's own{'' if is_once else ': MORE THAN ONE COPY'}"
    )
    return is_equal and is_once


def check_checkpoint(kind: str, source: str) -> bool:
    if not os.path.isdir(source):
        source = snapshot_download(source, allow_patterns=["*.json", "model*.safetensors"])
    job = Job(kind, source, f"{kind} {os.getpid()}")
    with worker(direct, job) as expected:
        print(f"  {expected.size / MIB:.0f} MiB of parameters")

    with ExitStack() as workers:
        with worker(shared, job) as builder:
            second = workers.enter_context(worker(shared_already, job))
        # The builder has gone.
        third = workers.enter_context(worker(shared_already, job))
        is_right = check("shared_model", [builder, second, third], expected, job.name)

    command = ["hipshare", "serve", job.folder, "--name", job.name]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server, ExitStack() as workers:
        workers.callback(server.terminate)
        results = [workers.enter_context(worker(served, job)) for _ in range(2)]
        return check("serve", results, expected, job.name) and is_right


def main() -> None:
    verdicts = []
    for argument in sys.argv[1:] or CHECKPOINTS:
        kind, _, source = argument.partition("=")
        if kind not in CLASSES:
            sys.exit(__doc__)
        print(source, flush=True)
        verdicts.append(check_checkpoint(kind, source))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
