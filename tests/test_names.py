import re
from collections import defaultdict
from pathlib import Path

import shardwright


def test_no_two_classes_share_a_name():
    """Each of Fast-LLM's sections is found by the names of its `Reader` and `Writer`."""
    modules = defaultdict(list)
    for file in Path(shardwright.__file__).parent.rglob("*.py"):
        for name in re.findall(r"^class ([A-Z]\w*)", file.read_text(encoding="utf-8"), re.MULTILINE):
            modules[name] += [file.stem] * (file.parent.name != "sections")
    assert {name: files for name, files in modules.items() if len(files) > 1} == {}
