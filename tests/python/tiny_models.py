"""A small random model of each architecture that anywarp.hf runs, and how ours is compared with it."""

import json
import re
import tempfile
import unittest
from pathlib import Path

import anywarp
import torch
import transformers
from safetensors.torch import load_file, save_file
from test_checkpoints import packed

DEVICE = "cpu" if anywarp.platform == "cpu" else "cuda"
VOCABULARY = 96

SIZES = {"vocab_size": VOCABULARY, "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
GQA = {"num_key_value_heads": 2}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
HYBRID = GQA | {"head_dim": 64, "layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
HYBRID |= {"linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 32}
LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 16}
LLAMA3_ROPE |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
MULTIPLIERS = {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "attention_multiplier": 0.1}

DECODERS = {
    "Llama": GQA | {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True},
    "Qwen2": GQA | {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1},
    "Qwen3": GQA | {"head_dim": 48},
    "Qwen3Moe": GQA | EXPERTS | {"mlp_only_layers": [0], "norm_topk_prob": False},
    "Qwen3_5": HYBRID,
    "Qwen3_5Moe": HYBRID | EXPERTS | {"shared_expert_intermediate_size": 128},
    "GraniteMoe": GQA | LOCAL_EXPERTS | MULTIPLIERS | {"logits_scaling": 2.0},
    "GptOss": GQA | LOCAL_EXPERTS | {"head_dim": 32, "sliding_window": 6, "swiglu_limit": 1.5, "intermediate_size": 96},
}


MODERNBERT = {"local_attention": 8, "num_hidden_layers": 3, "cls_token_id": 1, "sep_token_id": 2}


def randomised(model):
    """Biases and norms matter too, as they do not when newly initialised. bf16 and f16 hold every weight."""
    torch.manual_seed(0)
    for name, own in model.named_parameters():
        if name.endswith("A_log"):
            own.data = torch.linspace(-4, 0, len(own))
        elif own.dim() == 1 or name.endswith("bias"):
            own.data = torch.randn_like(own) * 0.3 + ("norm" in name and own.data.mean().round())
        else:
            own.data = torch.randn_like(own) * (0.5 if "conv1d" in name else 0.08)
        own.data = own.data.bfloat16().half().float()
    return model.eval().requires_grad_(False)


def tiny(family, head="ForCausalLM", **settings):
    model_class = getattr(transformers, family + head)
    config = model_class.config_class(
        **SIZES | DECODERS.get(family, MODERNBERT) | settings, attn_implementation="eager"
    )
    return randomised(model_class(config))


def tokens(*lengths, side="left"):
    """A padded batch."""
    ids = torch.randint(1, VOCABULARY, (len(lengths), max(lengths)), generator=torch.Generator().manual_seed(1))
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    mask = mask.flip(1) if side == "left" else mask
    return {"input_ids": ids * mask, "attention_mask": mask}


def on_device(batch):
    return {key: own.to(DEVICE) for key, own in batch.items()}


def rewrite(folder, change):
    """`change` edits the dictionary of tensors."""
    path = folder / "model.safetensors"
    tensors = load_file(path, backend="pread")
    change(tensors)
    save_file({key: own.contiguous() for key, own in tensors.items()}, path)


def configure(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def is_projection(name):
    return re.search(r"_proj(_qkv|_z)?(\.weight)?$|\.W(qkv|o|i)\.weight", name)


def pack_int4(folder, exact, config, skip="no layer"):
    """Of two saved copies of a model, gives one random 4-bit layers in groups of 32, and the other their values."""
    values = {}

    def pack(tensors):
        for key in [own for own in tensors if is_projection(own) and skip not in own]:
            rows, inputs = tensors.pop(key).shape
            q, zero = torch.randint(16, (rows, inputs)), torch.randint(6, 10, (rows, inputs // 32))
            zero = torch.full_like(zero, 8) if config.get("sym") else zero
            scales = (torch.randint(8, 24, zero.shape) / 1024).half()
            g_idx = (torch.randperm(inputs) if config.get("desc_act") else torch.arange(inputs)) // 32
            values[key] = ((q - zero[:, g_idx]) * scales[:, g_idx]).float()
            if "config_groups" in config:
                layer = {"weight_packed": packed(q), "weight_scale": scales, "weight_zero_point": packed(zero.T).T}
                layer["weight_shape"] = torch.tensor(q.shape)
            elif "awq" in str(config):
                order = [0, 2, 4, 6, 1, 3, 5, 7]
                layer = {"qweight": packed(q.T, order), "qzeros": packed(zero.T, order), "scales": scales.T}
            else:
                layer = {"qweight": packed(q).T, "qzeros": packed(zero.T - 1), "scales": scales.T, "g_idx": g_idx.int()}
                layer["bias"] = torch.zeros(rows)  # As AutoGPTQ writes.
            tensors.update({key.replace("weight", leaf): own for leaf, own in layer.items()})

    rewrite(folder, pack)
    rewrite(exact, lambda tensors: tensors.update(values))
    configure(folder, quantization_config={"bits": 4, "group_size": 32} | config)


def reference(model, batch):
    """Its logits, and the tokens to compare. A near tie between experts may go either way, and change all after it."""
    live = batch["attention_mask"].bool()
    top_k = getattr(model.config.get_text_config(), "num_experts_per_tok", 0)
    if not top_k:
        return model(**batch).logits, live
    out = model(**batch, output_router_logits=True)
    largest = torch.stack(out.router_logits).topk(top_k + 1).values
    is_tie = (largest[..., -2] - largest[..., -1] < 0.003).any(0).view_as(live) & live
    return out.logits, live & (is_tie.cumsum(1) == 0)


class ModelTest(unittest.TestCase):
    def setUp(self):
        transformers.logging.disable_progress_bar()

    def saved(self, model, **options):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        model.save_pretrained(folder.name, **options)
        return Path(folder.name)

    def assert_near(self, ours, theirs, bound=0.01):
        """Each token by itself, so that a fault at one edge is not averaged away. The bound is for f16."""
        self.assertEqual(ours.shape, theirs.shape)
        errors = (ours.float().cpu() - theirs).norm(dim=-1) / theirs.norm(dim=-1)
        self.assertLess(errors.max(), bound)

    def assert_same_logits(self, ours, theirs, batch=None, bound=0.01):
        batch = batch or tokens(21, 9)
        expected, compared = reference(theirs, batch)
        self.assert_near(ours(**on_device(batch)).logits.cpu()[compared], expected[compared], bound)

    def assert_generates(self, ours, theirs, batch, **options):
        """Each step's logits are transformers' for that sequence alone, with no padding, in one pass."""
        options = {"max_new_tokens": 8, "do_sample": False, "disable_compile": True} | options
        out = ours.generate(**on_device(batch), **options, output_logits=True, return_dict_in_generate=True)
        logits = torch.stack(out.logits, 1)
        self.assertEqual(logits.shape[1], options["max_new_tokens"])
        pairs = []
        for sequence, mask, own in zip(out.sequences.cpu(), batch["attention_mask"], logits.cpu()):
            alone = sequence[None, int((mask == 0).sum()) : -1]
            whole = reference(theirs, {"input_ids": alone, "attention_mask": torch.ones_like(alone)})
            expected, compared = (each[0, -len(own) :] for each in whole)
            pairs.append((own[compared], expected[compared]))
        self.assert_near(*map(torch.cat, zip(*pairs)))
        return out
