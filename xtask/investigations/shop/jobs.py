"""The shop's background jobs. Only `billing` does harm, and only when it is told to."""

import ctypes
import hashlib
import sys
import time

import psycopg2

PR_SET_NAME = 15


def indexer() -> None:
    """Uses more CPU than any server does."""
    while True:
        hashlib.pbkdf2_hmac("sha256", b"index", b"salt", 4000)
        time.sleep(0.02)


def analytics() -> None:
    """Sends the slowest query of a healthy run."""
    connection = psycopg2.connect(host="db", user="analytics", dbname="postgres")
    connection.autocommit = True
    while True:
        connection.cursor().execute("SELECT count(*) FROM items a, items b WHERE b.id < a.id % 200")
        time.sleep(0.7)


def billing() -> None:
    """Holds the best seller's row for as many seconds as are written to its pipe."""
    connection = psycopg2.connect(host="db", user="billing", dbname="postgres")
    while True:
        with open("/data/billing") as pipe:
            seconds = float(pipe.read())
        with connection, connection.cursor() as cursor:
            cursor.execute("UPDATE items SET stock = stock + 100 WHERE id = 1")
            time.sleep(seconds)


if __name__ == "__main__":
    ctypes.CDLL(None).prctl(PR_SET_NAME, sys.argv[1].encode())
    {"indexer": indexer, "analytics": analytics, "billing": billing}[sys.argv[1]]()
