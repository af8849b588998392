"""The measurements. Each takes a `Stage` and a size factor, and yields `Figure`s."""

from bench.rows.answers import dispatch, final_text, latency, threads
from bench.rows.footprint import idle, scale, start
from bench.rows.soak import soak
from bench.rows.startup import loser, startup

ROWS = {
    row.__name__: row
    for row in [latency, dispatch, startup, loser, final_text, threads, start, idle, scale, soak]
}
