import json
from html.parser import HTMLParser

from support import CommandTest

HOSTILE = '"><script>alert(1)</script>&'


def results(time_us=100, status="passed", name="case", evidence="hardware"):
    record = {"op": name, "case": name, "variant": "tile." + name}
    timing = {**record, "time_us": time_us, "spread": 0.02, "selected": True, "floor_us": 50, "bytes": 9, "flops": 99}
    sweep = {
        "op": name,
        "shared_memory_limit": 0,
        "cases": [{"case": name, "baseline": "tile." + name, "default": name}],
        "results": [{**timing, "status": "timed"}, {**record, "variant": name, "status": "declined", "detail": name}],
    }
    count = {**record, "bytes": 9e6, "flops": 0, "fp8": False, "blocks": 1, "shared_bytes": 0, "bank_conflicts": 0}
    return {
        **{"format": "anywarp-results", "version": 1, "platform": "volta", "evidence": evidence},
        **{"device": name, "compiler": name, "commit": name, "variants": [], "sweep": sweep, "counts": [count]},
        "ceilings": {"read_gb_s": 900, "half_tflop_s": 100, "fp8_tflop_s": 100, "launch_us": 1},
        "checks": [{**record, "status": status, "detail": name}],
        "timings": [timing],
    }


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data + "\n"


class Report(CommandTest):
    def write(self, file, **options):
        (self.folder / file).write_text(json.dumps(results(**options)))
        return file

    def page(self, **options):
        self.anywarp("report", self.write("r.json", **options), "--html", "page.html")
        return Page((self.folder / "page.html").read_text())

    def test_text_from_files_stays_text(self):
        for evidence in ("hardware", "emulated"):
            plain = self.page(evidence=evidence, status="failed")
            hostile = self.page(evidence=evidence, status="failed", name=HOSTILE)
            self.assertEqual((hostile.tags, hostile.attributes), (plain.tags, plain.attributes))
            self.assertIn(HOSTILE, hostile.text)
            self.assertFalse({"script", "link", "img"} & plain.tags)

    def test_only_hardware_has_times(self):
        self.assertIn("50.0%", self.page().text)
        emulated = self.page(evidence="emulated")
        self.assertNotIn("svg", emulated.tags)
        self.assertIn("datasheet floor", emulated.text)

    def test_a_comparison_fails_only_beyond_the_noise(self):
        def compare(status, **options):
            return self.anywarp("report", self.write("new", **options), "--against", self.write("old"), status=status)

        self.assertNotIn("SLOWER", compare(0, time_us=103).stdout)
        self.assertIn("SLOWER", compare(1, time_us=105).stdout)
        self.assertIn("faster", compare(0, time_us=90).stdout)
        self.write("new", status="failed")
        self.assertIn("NOW FAILS", self.anywarp("report", "new", "--against", "old", status=1).stdout)
        self.assertIn("in common", compare(2, name="other").stderr)

    def test_a_result_file_is_never_overwritten(self):
        self.assert_refused("would overwrite", "report", self.write("r.json"), "--html", "r.json")
        self.assert_refused("no file has a time", "report", "r.json", "--svg", "chart.svg", "--case", "absent")
