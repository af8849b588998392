"""The measurements. Each takes a `Testbed` and a size factor, and yields `Figure`s."""

from bench.rows.answers import dispatch, final_text, latency, mentions, threads
from bench.rows.footprint import idle, scale, start
from bench.rows.isolation import isolation
from bench.rows.soak import soak
from bench.rows.startup import loser, startup
from bench.rows.vault import memory_latency, memory_search, recall, rehydration

AGAINST_THE_FLOOR = [latency, mentions, memory_latency, threads, start, idle]
ON_ITS_OWN = [isolation, dispatch, final_text, startup, loser, scale, soak]
ON_THE_VAULT = [rehydration, recall, memory_search]
ROWS = {row.__name__: row for row in [*AGAINST_THE_FLOOR, *ON_ITS_OWN, *ON_THE_VAULT]}
