"""vLLM's greedy text with the plug-in, beside stock vLLM's. scripts/test-vllm runs this."""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import transformers

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from tiny_models import DECODERS, SIZES, pack_int4, randomised, tiny, tokens

SMOLLM2, GRANITE = "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"
TEXT = (Path(__file__).parents[2] / "LICENSE").read_text()
WEIGHTS = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32, "symmetric": False}
PACKED = {
    "gptq": {"sym": True, "desc_act": False},
    "awq": {"zero_point": True, "version": "gemm"},
    "compressed-tensors": {
        "format": "pack-quantized",
        "ignore": ["lm_head"],
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": WEIGHTS}},
    },
}
DENSE = {"paged_attention", "kv_append", "linear", "add_norm", "rope"}
HYBRID = DENSE | {"moe", "causal_conv", "gated_delta"}
QWEN = {"language_model_only": True, "max_num_batched_tokens": 160}
# In the log-probability of a chosen token. Both sides round to bf16, at different places.
NEAR_TIE, MEAN_ERROR = 0.3, 0.07


def job(name, model, **settings):
    """The second batch has a prefix that the first left in the cache."""
    if Path(model).is_dir():
        ids, settings["skip_tokenizer_init"] = tokens(400)["input_ids"][0].tolist(), True
    else:
        ids = transformers.AutoTokenizer.from_pretrained(model)(TEXT)["input_ids"]
    batches = [[ids[50:55], ids[:200], ids[300:350]], [ids[:230], ids[200:290]]]
    return {"name": name, "settings": {"model": str(model), **settings}, "batches": batches}


def tiny_qwen3_5():
    """As the released ones are: with a vision tower and its RoPE, and heads of a size that stock vLLM takes."""
    rope = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25}
    rope |= {"mrope_section": [11, 11, 10], "mrope_interleaved": True}
    text = {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "mamba_ssm_dtype": "float32"}
    text |= {"rope_parameters": rope, "max_position_embeddings": 512, "head_dim": 256}
    text |= {"num_key_value_heads": 4}  # A page must be as large as a state, and this keeps it shorter than a prompt.
    vision = {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 128}
    config = transformers.Qwen3_5MoeConfig(text_config=SIZES | DECODERS["Qwen3_5Moe"] | text, vision_config=vision)
    return randomised(transformers.Qwen3_5MoeForConditionalGeneration(config))


class Generation(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def saved(self, name, model):
        model.save_pretrained(self.folder / name)
        return self.folder / name

    def generate(self, jobs, switch):
        """Each job's results, and its part of the log."""
        paths = self.folder / "jobs.json", self.folder / "results.json"
        paths[0].write_text(json.dumps(jobs))
        environment = os.environ | {"ANYWARP_VLLM": switch, "ANYWARP_LOG": "1"}
        command = [sys.executable, Path(__file__).with_name("generate.py"), *paths]
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self.assertEqual(done.returncode, 0, done.stdout[-20000:])
        logs = re.split(r"^job .*", done.stdout, flags=re.MULTILINE)[1:]
        return list(zip(json.loads(paths[1].read_text()).values(), logs))

    def assert_agrees(self, name, ours, stock):
        """The texts may part only at a near tie."""
        errors, steps = [], 0
        for own, theirs in zip(ours, stock):
            steps += len(theirs["tokens"])
            for token, expected, *logprobs in zip(own["tokens"], theirs["tokens"], own["logprobs"], theirs["logprobs"]):
                own_top, their_top = map(dict, logprobs)
                if token != expected:
                    self.assertLess(their_top[expected] - their_top.get(token, -99), NEAR_TIE)
                    break
                errors.append(abs(own_top[token] - their_top[token]))
        same = len(errors)
        self.assertGreater(same, steps / 3)
        mean = sum(errors) / same
        print(f"{name}: {same} of {steps} tokens are the same; log-probabilities differ by {mean:.3f}", file=sys.stderr)
        self.assertLess(mean, MEAN_ERROR)
        self.assertGreater(ours[3]["cached"], 0)

    def compare(self, cases):
        """Each is the operations that must run, a job, and another for stock vLLM if that differs."""
        stock = self.generate([own[-1] for own in cases], "0")
        ours = self.generate([own[1] for own in cases], "1")
        for (operations, own, *_), (results, log), (expected, stock_log) in zip(cases, ours, stock):
            with self.subTest(own["name"]):
                self.assert_agrees(own["name"], results, expected)
                self.assertEqual(set(re.findall(r"anywarp: (\w+)", log)), operations)
                self.assertIn("anywarp took attention", log)
                self.assertNotRegex(stock_log, "anywarp(:| took)")
        return [log for _, log in ours]

    def test_real_models(self):
        # In bf16, stock vLLM's own gap between two of Granite's logits can be off by more than a near tie.
        granite = job("Granite", GRANITE), job("Granite", GRANITE, dtype="float32")
        self.compare([(DENSE, job("SmolLM2", SMOLLM2)), (DENSE | {"moe"}, *granite)])

    def test_small_models(self):
        model = tiny("GptOss", intermediate_size=128, sliding_window=20)
        for layer in model.model.layers:
            layer.self_attn.sinks += 4  # To weigh as much as a window of keys.
        gpt_oss = self.saved("gpt-oss", model)
        qwen = self.saved("qwen", tiny_qwen3_5())
        cases = [
            (DENSE, job("gpt-oss", gpt_oss)),
            (HYBRID, job("Qwen3.5", qwen, **QWEN)),
        ]
        # Stock vLLM has no 4-bit kernels for some processors, so it runs the dequantised weights.
        # The library logs each plan once, so each model has shapes of its own.
        for (method, config), heads in zip(PACKED.items(), (2, 6, 8)):
            model = tiny("Llama", num_attention_heads=heads, num_key_value_heads=heads // 2, hidden_size=32 * heads)
            packed, exact = (self.saved(own, model) for own in (method, f"{method}-exact"))
            pack_int4(packed, exact, {"quant_method": method} | config)
            cases.append((DENSE | {"quant_gemm"}, job(method, packed), job(method, exact)))
        logs = self.compare(cases)
        self.assertRegex(logs[0], "anywarp left experts x 2, from model.layers.0.* swigluoai")
        self.assertNotIn("anywarp left", "".join(logs[1:]))

    def test_compiled(self):
        qwen = self.saved("qwen", tiny_qwen3_5())
        eager = job("Qwen3.5, compiled", qwen, **QWEN)
        self.compare([(HYBRID, job(eager["name"], qwen, **QWEN, enforce_eager=False), eager)])

    def test_tensor_parallelism(self):
        qwen = self.saved("qwen", tiny_qwen3_5())
        self.compare([(HYBRID, job("Qwen3.5 in two processes", qwen, **QWEN, tensor_parallel_size=2))])
