"""How bench/audit reads a main loop, on listings that are short enough to count by eye."""

import importlib
import sys
import unittest
from pathlib import Path
from unittest import mock

with mock.patch.object(sys, "path", [str(Path(__file__).parents[2] / "bench/audit"), *sys.path]):
    disassembly, main_loop, miscompiled, vector_share = map(
        importlib.import_module, ["disassembly", "main_loop", "miscompiled", "vector_share"]
    )

LOAD, MFMA, ADD = "buffer_load_dwordx4 v[0:3]", "v_mfma_f32_16x16x16_f16 v[4:7]", "v_add_u32 v8"


def loop_of(*lines: str) -> list[object]:
    """A branch ends in the number of the line that it goes to."""
    texts = [*lines, "s_cbranch_scc1 0", "s_endpgm"]
    return [
        disassembly.Instruction(place, text, int(text.split()[-1]) if "branch" in text else -1)
        for place, text in enumerate(texts)
    ]


class AuditTest(unittest.TestCase):
    def test_a_large_mfma_counts_twice(self) -> None:
        code = loop_of(LOAD, ADD, MFMA, MFMA, "v_mfma_f32_32x32x8_f16 v[4:19]")
        self.assertEqual(vector_share.vectors_per_mfma(code), 0.25)

    def test_a_step_skips_what_a_branch_can(self) -> None:
        self.assertEqual(vector_share.vectors_per_mfma(loop_of(LOAD, ADD, MFMA, "s_cbranch_scc0 6", ADD, ADD)), 1)

    def test_a_step_takes_an_if_or_its_else(self) -> None:
        first = ["s_mov_b64 s[0:1], -1", "s_cbranch_scc0 7", ADD, ADD, ADD, "s_mov_b64 s[0:1], 0"]
        second = ["s_andn2_b64 vcc, exec, s[0:1]", "s_cbranch_vccnz 11", ADD, ADD]
        self.assertEqual(vector_share.vectors_per_mfma(loop_of(LOAD, *first, *second, MFMA)), 2)

    def test_the_worst_format_counts(self) -> None:
        code = loop_of(LOAD, "s_cbranch_scc0 4", MFMA, "s_branch 7", ADD, ADD, MFMA)
        self.assertEqual(vector_share.vectors_per_mfma(code), 2)

    def test_a_buffer_load_is_in_flight_until_its_wait(self) -> None:
        self.assertEqual(main_loop.overlap(loop_of(LOAD, MFMA, "s_waitcnt vmcnt(0)", MFMA, MFMA, MFMA)), 0.25)

    def test_only_the_faulty_forms_count_as_miscompiled(self) -> None:
        kernels = {
            "clamps": "VIMNMX.RELU R27, R22, R17, PT ;",
            "compares": "VIMNMX.RELU R27, P4, P4, R22, R17, PT ;",
            "even": "LDGSTS.E.BYPASS.128 [R3], desc[UR10][R4.64] ;",
            "odd": "LDGSTS.E.BYPASS.128 [R3+UR0], desc[UR1][R4.64] ;",
        }
        listing = "".join(f"Function : {name}\n /*0000*/ {code}\n" for name, code in kernels.items())
        self.assertEqual([name for name, _ in miscompiled.faults_in(listing)], ["compares", "odd"])
