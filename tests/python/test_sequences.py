"""States that go from call to call, in causal_conv and gated_delta."""

import itertools
import random
import unittest

import anywarp
import torch
from calls import indices, normal

TOKENS, KEY_HEADS, HEADS, SIZE = 150, 1, 2, 128
CHANNELS = (2 * KEY_HEADS + HEADS) * SIZE


class Sequences(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.projected, self.filter = normal(TOKENS, CHANNELS + 2 * HEADS), normal(CHANNELS, 4)
        self.a_log, self.dt_bias = normal(HEADS) - 4, normal(HEADS)

    def pools(self):
        return normal(5, 3, CHANNELS), normal(5, HEADS, SIZE, SIZE, dtype=torch.float32)

    def mix(self, projected, pools, slot, has_state, **more):
        x, a, b = projected.split([CHANNELS, HEADS, HEADS], 1)
        batch = {"cu_seqlens": indices([0, len(x)]), "slots": indices([slot]), "has_state": indices([has_state])}
        mixed = anywarp.causal_conv(x, self.filter, pools[0], **batch, **more)
        q, k, v = mixed.unflatten(1, (-1, SIZE)).split([KEY_HEADS, KEY_HEADS, HEADS], 1)
        return anywarp.gated_delta(q, k, v, a, b, self.a_log, self.dt_bias, pools[1], **batch, **more)

    def assert_as_whole(self, outputs, pools, slot):
        whole_pools = self.pools()
        whole = self.mix(self.projected, whole_pools, 0, 0)
        self.assertTrue(torch.equal(pools[0][slot], whole_pools[0][0]))
        for given, expected in ((torch.cat(outputs), whole), (pools[1][slot], whole_pools[1][0])):
            self.assertLess((given.float() - expected).norm(), 0.01 * expected.float().norm())

    def test_a_prompt_may_be_cut_anywhere(self):
        dice = random.Random(0)
        for count in (1, 2, 5, 40):
            cuts, pools = sorted([0, TOKENS, *dice.choices(range(TOKENS), k=count)]), self.pools()
            with self.subTest(cuts):
                parts = [self.projected[first:end] for first, end in zip(cuts, cuts[1:])]
                self.assert_as_whole([self.mix(own, pools, 3, int(i > 0)) for i, own in enumerate(parts)], pools, 3)

    def test_rejected_drafts_leave_no_trace(self):
        pools, steps, counts = self.pools(), indices([1, 2, 3, 4]), itertools.cycle([3, 1, 4, 2])
        done, slot = TOKENS - 20, 0
        outputs = [self.mix(self.projected[:done], pools, slot, 0)]
        while done < TOKENS:
            accepted = next(counts)
            drafts = torch.cat([self.projected[done : done + accepted], normal(4 - accepted, CHANNELS + 2 * HEADS)])
            outputs.append(self.mix(drafts, pools, slot, 1, step_slots=steps)[:accepted])
            done, slot = done + accepted, accepted
        self.assert_as_whole(outputs, pools, slot)
