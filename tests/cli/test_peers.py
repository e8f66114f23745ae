"""The driver of bench/peers, with peers that need no GPU."""

import contextlib
import io
import runpy
import sys
import unittest
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

DRIVER = Path(__file__).parents[2] / "bench/peers/__main__.py"


class Peers(unittest.TestCase):
    def test_a_peer_that_refuses_a_case_is_left_out_with_its_reason(self):
        peer_timings = runpy.run_path(str(DRIVER))["peer_timings"]
        results = {"timings": [{"op": "linear", "case": "odd", "shape": {"m": 3}}]}
        peers = [SimpleNamespace(name="fussy"), SimpleNamespace(name="willing")]
        for refusal in (RuntimeError, AssertionError, ValueError):
            modules = {
                "catalogue": SimpleNamespace(peers_of=lambda op, shape: peers),
                "timer": SimpleNamespace(check_and_time=mock.Mock(side_effect=[refusal("M is odd"), {"time_us": 2.0}])),
            }
            with mock.patch.dict(sys.modules, modules), contextlib.redirect_stderr(io.StringIO()) as messages:
                timings = peer_timings(results, [])
            self.assertEqual([(own["variant"], own["time_us"]) for own in timings], [("peer.willing", 2.0)])
            self.assertIn("leaving out fussy: M is odd", messages.getvalue())
