"""The contextual-bandit balancer of "Harvesting Randomness to Optimize Distributed Systems".

It sends each request where that request alone would be quickest, and ignores the delay that this
causes others. The testbed uses it to reproduce the paper's Table 2.
"""

from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.policy.format import BalancingPolicy, ServerTerm
from harvest.balancing.policy.interpreter import along_log
from harvest.balancing.policy.memory import SCORE
from harvest.balancing.policy.programs import program_for
from harvest.bandits import vowpal
from harvest.bandits.trained import Trained
from harvest.core.arrays import Floats
from harvest.core.policy_file import Lowest


def train_balancer(log: UpstreamLog, propensity: Floats) -> Trained[BalancingPolicy]:
    """Predict each server's latency from its open connections, and send to the lowest."""
    servers = log.servers
    connections = log.connections
    # Each server has two weights of its own: a base latency, and a slope.
    actions: list[list[vowpal.Feature]] = [
        [(2 * server, 1.0), (2 * server + 1, connections[:, server])]
        for server in range(len(servers))
    ]
    chosen = log.decisions["server"].to_numpy()
    latency = log.decisions["latency"].to_numpy()
    model = vowpal.fit(actions, chosen, latency, propensity)

    terms = []
    for server, (base, slope) in zip(servers, model.weights.reshape(-1, 2), strict=True):
        terms.append(ServerTerm(weight=base, server=server))
        terms.append(ServerTerm(weight=slope, features=("connections",), server=server))
    policy = BalancingPolicy(servers=tuple(servers), score=tuple(terms), rule=Lowest())
    scores = along_log(program_for(policy, servers), connections, SCORE)
    return Trained(policy, model.export_error(scores))
