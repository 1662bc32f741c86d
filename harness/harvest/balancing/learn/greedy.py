"""The paper's two contextual-bandit policies, which take the best immediate reward."""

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
    servers, connections = log.servers, log.connections
    actions: list[list[vowpal.Feature]] = [
        [(2 * n, 1.0), (2 * n + 1, connections[:, n])] for n in range(len(servers))
    ]
    chosen, latency = log.decisions["server"].to_numpy(), log.decisions["latency"].to_numpy()
    model = vowpal.fit(actions, chosen, latency, propensity)
    terms = []
    for server, (base, slope) in zip(servers, model.weights.reshape(-1, 2), strict=True):
        terms.append(ServerTerm(weight=base, server=server))
        terms.append(ServerTerm(weight=slope, features=("connections",), server=server))
    policy = BalancingPolicy(servers=tuple(servers), score=tuple(terms), rule=Lowest())
    scores = along_log(program_for(policy, servers), connections, SCORE)
    return Trained(policy, model.export_error(scores))
