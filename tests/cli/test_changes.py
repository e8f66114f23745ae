"""report --against."""

from support import CommandTest
from test_results import check, results, timing

KEPT = check("kept")


class Changes(CommandTest):
    def compare(self, before, now, *options, status):
        for name, records in (("old", before), ("new", now)):
            checks = [record for record in records if "status" in record]
            timings = [record for record in records if "time_us" in record]
            self.write_json(name, results("hopper", "hardware", checks=checks, timings=timings))
        result = self.anywarp("report", "new", "--against", "old", *options, status=status)
        return result.stdout + result.stderr

    def test_a_pass_that_no_longer_runs_is_a_regression(self):
        for status in ("declined", "skipped"):
            for options in ([], ["--partial"]):
                text = self.compare(
                    [check("a"), check("b")], [check("a", status), check("b", status)], *options, status=1
                )
                self.assertIn(f"NOW {status.upper()} quant_gemm tile.a: a and 1 more", text)

    def test_a_pass_or_time_that_is_gone_is_a_regression_unless_the_run_was_partial(self):
        for words, gone in (("PASS GONE", check("a")), ("TIME GONE", timing("tile.a", 10, True))):
            self.assertIn(words, self.compare([KEPT, gone], [KEPT], status=1))
            self.assertNotIn(words, self.compare([KEPT, gone], [KEPT], "--partial", status=0))

    def test_a_variant_may_be_succeeded_only_by_one_of_its_tier(self):
        def bench(variant, time_us, selected):
            return [KEPT, check("head", variant=variant), timing(variant, time_us, selected)]

        for selected in (True, False):
            self.compare(bench("tile.a", 10, selected), bench("tile.b", 10, selected), status=0)
            self.assertIn(
                "SLOWER", self.compare(bench("tile.a", 10, selected), bench("tile.b", 20, selected), status=1)
            )
        self.assertIn("PASS GONE", self.compare(bench("native.a", 10, True), bench("tile.a", 10, True), status=1))
        self.compare([check("a"), check("a", variant="tile.b")], [check("a", variant="tile.c")], status=1)

    def test_plan_may_pick_another_of_the_same_variants(self):
        def times(first_is_picked):
            return [timing("tile.a", 10, first_is_picked), timing("tile.b", 9, not first_is_picked)]

        self.assertIn("faster", self.compare(times(True), times(False), status=0))
        self.assertIn("SLOWER", self.compare(times(False), times(True), status=1))

    def test_what_never_ran_and_the_peers_are_no_loss(self):
        self.compare([KEPT, check("a", "declined"), timing("peer.a", 1, False)], [KEPT], status=0)

    def test_a_comparison_of_nothing_is_refused(self):
        for before, now in (([KEPT], []), ([], [KEPT]), ([check("a", "declined")], [check("a", "declined")])):
            self.assertIn("in common", self.compare(before, now, "--partial", status=2))
