"""Users who ask for a page, think, and ask again. Each answer is logged with its seconds."""

import argparse
import http.client
import random
import sys
import threading
import time
from datetime import UTC, datetime


def browse(address: str, paths: list[str], think: float, seed: int) -> None:
    dice = random.Random(seed)
    while True:
        time.sleep(dice.uniform(0, 2 * think))
        path, began = dice.choice(paths), time.monotonic()
        connection = http.client.HTTPConnection(address)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            response.read()
        except (OSError, http.client.HTTPException):
            continue
        finally:
            connection.close()
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        sys.stdout.write(f"[{now}] {path} {response.status} {time.monotonic() - began:.3f}\n")
        sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=6)
    parser.add_argument("--think", type=float, default=0.12, help="mean seconds between requests")
    parser.add_argument("address")
    parser.add_argument("paths", nargs="+")
    options = parser.parse_args()
    for seed in range(options.users):
        arguments = (options.address, options.paths, options.think, seed)
        threading.Thread(target=browse, args=arguments).start()


if __name__ == "__main__":
    main()
