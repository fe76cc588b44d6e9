"""The shop's application, which each of gunicorn's workers imports."""

import http.client
import mmap
import random

import flask
import psycopg2.pool
import redis

app = flask.Flask(__name__)
# A worker uses one connection at a time, so two of these are always idle.
pool = psycopg2.pool.SimpleConnectionPool(3, 3, host="db", user="shop", dbname="postgres")
cache = redis.Redis(host="cache")
with open("/data/pictures", "rb") as file:
    pictures = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
pictures.madvise(mmap.MADV_RANDOM)


def query(sql: str, *values: object) -> list[tuple[object, ...]]:
    connection = pool.getconn()
    try:
        with connection, connection.cursor() as cursor:
            cursor.execute(sql, values)
            return cursor.fetchall()
    finally:
        pool.putconn(connection)


@app.get("/item")
def item() -> flask.Response:
    number = random.randint(1, 1000)
    views = cache.incr(f"views:{number}")
    rows = query("SELECT id, name, stock FROM items WHERE id BETWEEN %s AND %s", number, number + 40)
    return flask.jsonify(views=views, items=rows)


@app.get("/thumbnail")
def thumbnail() -> flask.Response:
    return flask.jsonify([pictures[random.randrange(len(pictures))] for _ in range(1000)])


@app.get("/order")
def order() -> flask.Response:
    cache.incr("orders")
    return flask.jsonify(query("UPDATE items SET stock = stock - 1 WHERE id = 1 RETURNING stock"))


@app.get("/quote")
def quote() -> tuple[bytes, int]:
    pricing = http.client.HTTPConnection("pricing", timeout=0.4)
    try:
        pricing.request("GET", f"/price/{random.randint(1, 1000)}")
        return pricing.getresponse().read(), 200
    except TimeoutError:
        return b"", 504
    finally:
        pricing.close()


@app.get("/search")
def search() -> flask.Response:
    """Always takes 15 ms in the database, which harms nobody."""
    cache.incr("searches")
    return flask.jsonify(query("SELECT count(*) FROM items, pg_sleep(0.015) WHERE name LIKE '%%7'"))
