"""A scripted dcgmi. It numbers the GPUs from 4 and in reverse, as a node does that holds more than the job's."""

import itertools
import json
import os
import sys
import time
from pathlib import Path

SCRIPT = json.loads((Path(os.environ["STANDIN"]) / "dcgmi.json").read_text())
UUIDS = {"GPU 5": "GPU-00000010-aaaa-4bbb-8ccc-000000000000", "GPU 4": "GPU-00000020-aaaa-4bbb-8ccc-000000000000"}
HIERARCHY = f"""\
| GPU 0             | GPU {UUIDS["GPU 5"]} (EntityID: 5)         |
| -> I 0/1          | GPU Instance (EntityID: 31)                |
|    -> CI 0/1/0    | Compute Instance (EntityID: 7)             |
| -> I 0/2          | GPU Instance (EntityID: 30)                |
|    -> CI 0/2/0    | Compute Instance (EntityID: 8)             |"""


def cell(entity, field_id, poll):
    if field_id == "54":
        return UUIDS[entity]
    return "N/A" if poll == 0 else SCRIPT["values"].get(entity, {}).get(field_id, "0.000")


def dmon(options):
    field_ids = options["-e"].split(",")
    named = options.get("-i", "5,4").split(",")
    entities = [f"GPU-I {name[2:]}" if name.startswith("i:") else f"GPU {name}" for name in named]
    print("#Entity    " + "".join(f"F{field_id}".ljust(48) for field_id in field_ids) + "\nID", flush=True)
    if set(field_ids) & set(SCRIPT.get("rejects", ())):
        print("Error setting watches. Result: -6: Feature not supported")
        sys.exit(250)
    for poll in itertools.islice(itertools.count(), int(options.get("-c", 0)) or None):
        time.sleep(0.1 * bool(poll))  # quicker than asked, to keep the tests short
        for entity in entities:
            print(entity.ljust(11) + "".join(cell(entity, f, poll).ljust(48) for f in field_ids), flush=True)


if SCRIPT.get("no_engine"):
    print("Error: unable to establish a connection to the specified host: localhost")
    sys.exit(235)
if sys.argv[1:] == ["discovery", "-c"]:
    print(HIERARCHY)
else:
    dmon(dict(zip(sys.argv[2::2], sys.argv[3::2], strict=True)))
