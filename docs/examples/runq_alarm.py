"""Names each long wait for a CPU as it ends.

sudo tracer record -a --stream --retain 1h -o trace | python3 runq_alarm.py MILLISECONDS
"""

import json
import sys
from collections import OrderedDict

REMEMBERED = 200_000


def main(limit: float) -> None:
    names: OrderedDict[int, str] = OrderedDict()
    for line in sys.stdin:
        row = json.loads(line)
        if row["table"] == "tasks":
            # A task comes before the rows that name it. Anyone can choose a name, so it is escaped.
            names[row["task_id"]] = f"{ascii(row['comm'])[1:-1]} {row['tid']}"
            if len(names) > REMEMBERED:
                names.popitem(last=False)
        elif row["table"] == "gaps":
            print(f"missed some {row['class']} ({row['reason']})", file=sys.stderr)
        elif row["table"] == "waits" and row["task_id"] in names:
            names.move_to_end(row["task_id"])
            waited = (row["runq_dur"] or 0) / 1e6
            if waited > limit:
                before = names.get(row["prev_task_id"], "nobody")
                print(f"{names[row['task_id']]} waited {waited:.0f} ms, and ran after {before}", flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
