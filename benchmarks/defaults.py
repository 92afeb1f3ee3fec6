"""Whole fits with default settings, starts included."""

from functools import partial

from hmmlearn import hmm
from peers import columns
from sklearn.mixture import GaussianMixture
from timing import chosen, peak_megabytes, print_table, timed
from workloads import WORKLOADS

import symem


def peer_of(work, sizes):
    if work.spec == "hmm_gaussian":
        return hmm.GaussianHMM(sizes["K"], random_state=0)
    if work.spec == "hmm_categorical":
        return hmm.CategoricalHMM(sizes["K"], random_state=0)
    if work.spec == "gmm_hmm":
        return hmm.GMMHMM(sizes["K"], sizes["M"], random_state=0)
    return GaussianMixture(
        sizes["K"], covariance_type="diag" if "diag" in work.spec else "full", random_state=0
    )


def measure(work):
    sizes = dict(zip("KM", work.init.get("w", work.init.get("start")).shape, strict=False))
    model, peer, x = symem.load(work.spec), peer_of(work, sizes), columns(work.x)
    fit = partial(model.fit, {"x": work.x}, sizes=sizes, lengths=work.lengths)
    megabytes = peak_megabytes(partial(fit, restarts=1, max_iter=1))  # which also loads the kernels
    seconds, ours = timed(fit)
    peer_seconds, _ = timed(partial(peer.fit, x, work.lengths))
    loglik = peer.score(x) * len(x) if isinstance(peer, GaussianMixture) else peer.score(x, work.lengths)
    return [peer_seconds, seconds, f"{ours.loglik - loglik:+,.1f}", megabytes]


def main(words):
    large = {name: make for name, make in WORKLOADS.items() if "MM" in name and "n=272" not in name}
    rows = [[name, *measure(make())] for name, make in chosen(large, words).items()]
    print_table(["workload", "peer s", "symem s", "gain in loglik", "peak MB"], rows)
