"""Time-outs and retries, predicted from a log of backends that sometimes hang, and then run."""

from harvest.testbed.scenario import Hangs, RequestClass, Scenario, Server

HANGING = Scenario(
    about="One attempt in 33 hangs for about 3 s, and keeps its worker. Nginx has its defaults.",
    servers=(Server(work=0.03, workers=20, hangs=Hangs(chance=0.03, seconds=3, spread=0.4)),) * 4,
    requests=(
        RequestClass(name="items", share=60, spread=0.5),
        RequestClass(name="search", share=28, size=3, spread=0.5),
        RequestClass(name="reports", share=2, size=20, spread=0.3),
        RequestClass(name="orders", method="POST", share=10, size=2, spread=0.5),
    ),
    rate=300,
    warmup=5,
    seconds=100,
    logging="round_robin",
)
