"""Tracers, dispatch modes and subclasses see each call as an operator."""

import unittest
import warnings

import anywarp
import torch
from calls import DEVICE, every_call, normal, output_of
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_map_only

HAS_OPERATORS = torch.__version__ >= (2, 8)


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(normal(64, 64) / 8)

    def forward(self, x, table):
        packed = anywarp.linear(x, self.w)
        heads = packed.view(-1, 8, 8)
        anywarp.rope(heads[:, :4], heads[:, 4:6], table[0], table[1])
        return anywarp.add_norm(packed, self.w[0], residual=x) + packed


class Wrapper(torch.Tensor):
    """It has no memory of its own."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        wrapper = cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, operator, types, given=(), named=None):
        given, named = tree_map_only(cls, lambda own: own.inner, (given, named or {}))
        return tree_map_only(torch.Tensor, cls, operator(*given, **named))


@unittest.skipUnless(HAS_OPERATORS, "anywarp.torch needs a later PyTorch")
class Tracers(unittest.TestCase):
    def test_a_trace_follows_new_inputs(self):
        layer, example, fresh = Layer(), *((normal(4, 64), normal(2, 4, 4, dtype=torch.float32)) for _ in range(2))
        for name, trace in {
            "jit.trace": lambda: torch.jit.trace(layer, example),
            "make_fx": lambda: make_fx(layer)(*example),
            "make_fx above autograd": lambda: make_fx(layer, pre_dispatch=True)(*example),
            "export": lambda: torch.export.export(layer, example, strict=False).module(),
            "functional export": lambda: (
                torch.export.export(layer, example, strict=False).run_decompositions().module()
            ),
        }.items():
            with self.subTest(name), torch.no_grad(), warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)
                expected, traced = layer(*fresh), trace()
                for _ in range(3):  # TorchScript optimises a graph once it has run.
                    self.assertTrue(torch.equal(traced(*fresh), expected))

    def test_every_operation_is_traced(self):
        for call, _ in every_call():
            traced = make_fx(call)()
            self.assertIn("torch.ops.anywarp", traced.code)
            self.assertTrue(torch.equal(traced(), call()))

    def test_subclasses_that_hold_no_memory(self):
        x, w = normal(4, 8), normal(16, 8)
        self.assertTrue(torch.equal(anywarp.linear(Wrapper(x), w).inner, anywarp.linear(x, w)))
        self.assertTrue(torch.equal(anywarp.linear(x, Wrapper(w)), anywarp.linear(x, w)))
        with FakeTensorMode() as mode:
            fakes = mode.from_tensor(x), mode.from_tensor(w)
            self.assertEqual(anywarp.linear(*fakes).shape, (4, 16))
        self.assertEqual(anywarp.linear(*fakes).shape, (4, 16))

    def test_an_operator_refuses_what_a_function_does(self):
        x = normal(8, 8)
        for words, call in {
            "w is a negated view": lambda: anywarp.linear(x, torch._neg_view(x)),
            "must be on one device": lambda: anywarp.linear(x, x.to("meta")),
        }.items():
            with self.subTest(words), self.assertRaisesRegex(anywarp.Error, words):
                make_fx(call)()


class WithoutTheImport(unittest.TestCase):
    def test_a_trace_is_right_or_names_the_version(self):
        printed = output_of(f"""
import anywarp, torch
from torch.fx.experimental.proxy_tensor import make_fx
x = torch.ones(8, 8, dtype=torch.bfloat16, device="{DEVICE}")
square = lambda own: anywarp.linear(own, own)
square(x)
if {HAS_OPERATORS}:
    learnt = x.clone().requires_grad_()
    for own in (x, 2 * x, learnt):
        compiled = torch.compile(lambda own: square(own + 1), backend="aot_eager")(own)
        assert torch.equal(compiled, square(own + 1)) and compiled.requires_grad == own.requires_grad
try:
    print(make_fx(square)(x)(2 * x)[0, 0].item())
except ImportError as error:
    print(error)
""")
        self.assertRegex(printed, r"^32\.0$" if HAS_OPERATORS else "needs PyTorch 2.8 or later")
