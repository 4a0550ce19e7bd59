"""Write BIG-Bench Hard tasks as judge rows: a seeded sample, and every row that is dirty.

    python benchmarks/bbh_rows.py BBH_FOLDER [ROWS_FOR_EACH_TASK] > rows.jsonl

The tasks and their labels are by Suzgun et al. and the BIG-bench authors. Never train on them.
"""

import json
import random
import re
import sys
from pathlib import Path

for path in sorted(Path(sys.argv[1]).glob("*.json")):
    examples = json.loads(path.read_text())["examples"]
    sample = random.Random(0).sample(range(len(examples)), int(sys.argv[2]) if sys.argv[2:] else 15)
    for number, example in enumerate(examples):
        question, _, listed = example["input"].partition("\nOptions:\n")
        options, target = re.findall(r"^\([A-Z]\) ?(.*)", listed, re.M), example["target"]
        dirty = len(options) == 1 or (options and not re.fullmatch(r"\([A-Z]\)", target))
        if dirty or number in sample:
            kind = "choice" if options else "noul"
            row = {"kind": kind, "family": path.stem, "question": question, "options": options}
            print(json.dumps(row | {"target": target}))
