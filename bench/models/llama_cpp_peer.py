"""SmolLM2-135M's decoding on the CPU, beside llama.cpp's with the same weights and threads."""

import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import gguf
import torch
import transformers
from workloads import DEVICE, Llama, built

STEPS, ROUNDS = 32, 5
FORMATS = {16: ["BF16", "F16"], 8: ["Q8_0"], 4: ["Q4_0"]}
LEAST_COSINE = {16: 0.98, 8: 0.98, 4: 0.8}


def write_gguf(path: Path, model: Any, kind: gguf.GGMLQuantizationType) -> None:
    """Only its time is taken, so it has no tokeniser, and q and k keep their rows' order."""
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        own = kind if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        values = gguf.quantize(weight.float().numpy(), own)
        writer.add_tensor(str(names.get_name(name, [".weight"])), values, raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def their_milliseconds(path: Path, length: int) -> dict[str, float]:
    """A step's, by setting."""
    options = f"-p 0 -n {STEPS} -d {length} -r 1 -t {torch.get_num_threads()} -fa 0,1 -o json"
    printed = subprocess.run(["llama-bench", "-m", path, *options.split()], capture_output=True, text=True, check=False)
    if printed.returncode != 0:
        raise SystemExit(f"llama-bench failed:\n{printed.stderr}")
    return {
        f"{path.stem}{', flash attention' if run['flash_attn'] else ''}": run["avg_ns"] / 1e6 / STEPS
        for run in json.loads(printed.stdout)
    }


def compare(length: int, layers: int) -> bool:
    """Whether our logits agree with transformers'."""
    if DEVICE != "cpu" or shutil.which("llama-bench") is None:
        raise SystemExit("smollm2 needs the package for the CPU, and llama.cpp's llama-bench on the PATH")
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=layers or 30,
        num_attention_heads=9,
        num_key_value_heads=3,
        rms_norm_eps=1e-5,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    )
    model = built(transformers.AutoModelForCausalLM, config)
    tokens = torch.randint(config.vocab_size, (length + STEPS,))
    exact = model.float()(tokens[None], logits_to_keep=1).logits[0]
    model.bfloat16()
    agreed = True
    for bits, kinds in FORMATS.items():
        llama = Llama(model, tokens, bits)
        llama.step(0, length)()
        steps = [llama.step(at, at + 1) for at in range(length, length + STEPS)]
        cosine = float(torch.cosine_similarity([step() for step in steps][-1].float(), exact))
        agreed = agreed and cosine > LEAST_COSINE[bits]
        samples: dict[str, list[float]] = {}
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{kind}.gguf") for kind in kinds]
            for path in paths:
                write_gguf(path, model, gguf.GGMLQuantizationType[path.stem])
            # By turns, so that both sides meet the machine's other work alike.
            for _ in range(ROUNDS):
                start = time.perf_counter()
                for step in steps:
                    step()
                times = {"anywarp": 1e3 * (time.perf_counter() - start) / STEPS}
                for path in paths:
                    times |= their_milliseconds(path, length)
                for name, value in times.items():
                    samples.setdefault(name, []).append(value)
        ours = statistics.median(samples.pop("anywarp"))
        theirs, setting = min((statistics.median(values), name) for name, values in samples.items())
        print(
            f"SmolLM2-135M, {bits} bits, a token after {length}: llama.cpp {theirs:.2f} ({setting}), "
            f"anywarp {ours:.2f} ms; ratio {theirs / ours:.2f}; cosine {cosine:.5f}",
            flush=True,
        )
    return agreed
