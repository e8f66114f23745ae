"""The layers of transformers' qwen3_5_moe, which define those models."""

import unittest

import anywarp
import torch
from support import DEVICE
from transformers.models.qwen3_5_moe import modeling_qwen3_5_moe as qwen

HIDDEN, KEY_HEADS, HEADS, SIZE = 64, 2, 4, 128
CHANNELS = (2 * KEY_HEADS + HEADS) * SIZE


def indices(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def mixer(weights, hidden, states, has_state):
    """One projection, whose output all the other operations take views of."""
    fused = torch.cat([weights[f"in_proj_{name}.weight"] for name in ("qkv", "z", "a", "b")])
    x, z, a, b = anywarp.linear(hidden, fused).split([CHANNELS, HEADS * SIZE, HEADS, HEADS], 1)
    batch = {"cu_seqlens": indices([0, len(x)]), "slots": indices([0]), "has_state": indices([has_state])}
    x = anywarp.causal_conv(x, weights["conv1d.weight"][:, 0], states[0], **batch)
    q, k, v = x.unflatten(1, (-1, SIZE)).split([KEY_HEADS, KEY_HEADS, HEADS], 1)
    out = anywarp.gated_delta(q, k, v, a, b, weights["A_log"], weights["dt_bias"], states[1], **batch)
    anywarp.add_norm(out, weights["norm.weight"], gate=z.unflatten(1, (-1, SIZE)), out=out, kind="rms", eps=1e-6)
    return anywarp.linear(out.flatten(1), weights["out_proj.weight"])


class Qwen(unittest.TestCase):
    def assert_near(self, given, expected):
        self.assertLess((given.cpu().float() - expected).norm(), 0.004 * expected.norm())

    @torch.no_grad()
    def test_linear_attention_in_prefill_and_decoding(self):
        torch.manual_seed(0)
        heads = {"linear_num_key_heads": KEY_HEADS, "linear_num_value_heads": HEADS}
        theirs = qwen.Qwen3_5MoeGatedDeltaNet(qwen.Qwen3_5MoeTextConfig(hidden_size=HIDDEN, **heads), 0)
        theirs.A_log.copy_(torch.linspace(-6, 0, HEADS))
        theirs.dt_bias.normal_()
        theirs.norm.weight.normal_()
        weights = {name: own.to(DEVICE, torch.float16) for name, own in theirs.state_dict().items()}
        theirs.load_state_dict(weights)

        hidden = (4 * torch.randn(100, HIDDEN)).half()
        states = hidden.new_empty(1, 3, CHANNELS, device=DEVICE), torch.empty(1, HEADS, SIZE, SIZE, device=DEVICE)
        parts = hidden.to(DEVICE).split([70, 27, 1, 1, 1])
        ours = torch.cat([mixer(weights, own, states, int(i > 0)) for i, own in enumerate(parts)])
        expected = theirs(hidden.float()[None])[0]
        self.assert_near(ours, expected)
        self.assert_near(ours[-3:], expected[-3:])

    @torch.no_grad()
    def test_norm_of_each_head(self):
        theirs = qwen.Qwen3_5MoeRMSNorm(SIZE)
        weight = theirs.weight.normal_().to(DEVICE)
        queries = torch.randn(5, HEADS, 2 * SIZE).half()[..., :SIZE]
        self.assert_near(
            anywarp.add_norm(queries.to(DEVICE), weight, kind="rms", eps=1e-6, weight_offset=1), theirs(queries.float())
        )
