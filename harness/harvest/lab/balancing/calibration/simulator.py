"""The simulator plays a site's traffic through Nginx and its servers, under one policy."""

import math
from dataclasses import dataclass, field
from functools import partial
from random import Random

from harvest.lab.balancing.calibration.balancer import Balancer, Peer
from harvest.lab.balancing.calibration.machines import Clock, Machine
from harvest.lab.balancing.calibration.sites import Fault, Policy, Request, Site

OK = 200
CLIENT_LEFT = 499
SERVER_ERROR = 500
BAD_GATEWAY = 502
FAULT_STATUS = {"reset": BAD_GATEWAY, "error": SERVER_ERROR}
# A server that fails a request does so this quickly, in seconds.
FAULT_SECONDS = 0.001
# A run is given up once a server has this many requests open.
HOPELESS_LOAD = 1000


class HopelessError(Exception):
    """A server is so far behind that the rest of the run would show nothing more."""


@dataclass(slots=True)
class Attempt:
    """One try at a server, which had `found_open` requests at the time."""

    peer: Peer
    start: float
    found_open: int
    end: float = math.nan
    status: int | None = None


@dataclass(slots=True)
class Exchange:
    """A request and what became of it. It has no `status` until it ends."""

    number: int
    request: Request
    balancer: Balancer
    attempts: list[Attempt] = field(default_factory=list)
    end: float = math.nan
    status: int | None = None

    @property
    def latency(self) -> float:
        return self.end - self.request.arrival


def simulate(site: Site, traffic: list[Request], policy: Policy, seed: int) -> list[Exchange]:
    """Run the traffic to its end, or raise HopelessError."""
    return _Run(site, traffic, policy, Random(seed)).play()


class _Run:
    def __init__(self, site: Site, traffic: list[Request], policy: Policy, random: Random) -> None:
        self.site = site
        self.random = random
        self.seconds = traffic[-1].arrival
        self.clock = Clock()
        self.machines = [Machine(self.clock, server.software) for server in site.servers]
        self.database = Machine(self.clock, site.database.software) if site.database else None
        workers = [Balancer(policy, site.max_fails, random) for _ in range(site.nginx_workers)]
        self.exchanges = [
            Exchange(number, request, random.choice(workers))
            for number, request in enumerate(traffic)
        ]

    def play(self) -> list[Exchange]:
        for server, machine in zip(self.site.servers, self.machines, strict=True):
            for spell in server.spells:
                self.clock.after(
                    spell.start * self.seconds, partial(machine.set_speed, spell.speed)
                )
                self.clock.after(spell.end * self.seconds, partial(machine.set_speed, 1.0))
        for exchange in self.exchanges:
            self.clock.after(exchange.request.arrival, partial(self._arrive, exchange))
        self.clock.run()
        return self.exchanges

    def _arrive(self, exchange: Exchange) -> None:
        if exchange.request.patience < math.inf:
            leave = partial(self._hear, exchange, CLIENT_LEFT)
            self.clock.after(exchange.request.patience, leave)
        self._send(exchange)

    def _send(self, exchange: Exchange) -> None:
        tried = [attempt.peer.number for attempt in exchange.attempts]
        peer = exchange.balancer.acquire(self.clock.now, tried)
        if peer is None:
            self._close(exchange, BAD_GATEWAY)
            return
        machine = self.machines[peer.number]
        if machine.open >= HOPELESS_LOAD:
            raise HopelessError
        exchange.attempts.append(Attempt(peer, self.clock.now, machine.open))
        if fault := self._fault(peer.number):
            self.clock.after(FAULT_SECONDS, partial(self._hear, exchange, FAULT_STATUS[fault]))
        else:
            self._serve(exchange, peer.number)

    def _fault(self, number: int) -> Fault | None:
        server = self.site.servers[number]
        for spell in server.spells:
            if spell.fault and spell.start <= self.clock.now / self.seconds < spell.end:
                return spell.fault
        if self.machines[number].open >= server.sheds_at:
            return "error"
        return server.fault if self.random.random() < server.fault_chance else None

    def _serve(self, exchange: Exchange, number: int) -> None:
        server = self.site.servers[number]
        machine = self.machines[number]
        request = exchange.request
        usual_work = request.size * self.site.routes[request.route].work
        work = usual_work * server.slowness[request.route]
        if self.random.random() < server.hiccup_chance:
            work *= server.hiccup_factor

        when_done = partial(self._answer, exchange, [machine])
        if self.site.database:
            share = self.site.database.share
            when_done = partial(self._query, exchange, machine, share * usual_work)
            work *= 1 - share
        machine.submit(exchange.number, work, when_done)

    def _query(self, exchange: Exchange, machine: Machine, work: float) -> None:
        """The request keeps its slot at the server while the database works."""
        assert self.database is not None
        answer = partial(self._answer, exchange, [self.database, machine])
        self.database.submit(exchange.number, work, answer)

    def _answer(self, exchange: Exchange, held: list[Machine]) -> None:
        for machine in held:
            machine.release(exchange.number)
        self.clock.after(self.site.wire, partial(self._hear, exchange, OK))

    def _hear(self, exchange: Exchange, status: int) -> None:
        """Nginx learns how an attempt ended. A server works on for a client that has left."""
        if exchange.status is not None:
            return
        attempt = exchange.attempts[-1]
        attempt.end = self.clock.now
        attempt.status = status
        was_reset = status == BAD_GATEWAY
        exchange.balancer.release(attempt.peer, self.clock.now, failed=was_reset)
        is_post = self.site.routes[exchange.request.route].request_line.startswith("POST")
        if was_reset and not is_post:
            self._send(exchange)
        else:
            self._close(exchange, status)

    def _close(self, exchange: Exchange, status: int) -> None:
        exchange.end = self.clock.now
        exchange.status = status
