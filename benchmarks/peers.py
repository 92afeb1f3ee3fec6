"""The same iterations from the same start in other packages, in float64 and with no regulariser.

Each function takes a workload and returns its fitted means, rates or probabilities, to compare with symem's.
"""

import logging
import warnings

import numpy as np
import torch
from hmmlearn import hmm
from pomegranate import distributions
from pomegranate.gmm import GeneralMixtureModel
from pomegranate.hmm import DenseHMM
from sklearn.mixture import GaussianMixture
from stepmix import StepMix

torch.set_default_dtype(torch.float64)
warnings.simplefilter("ignore")
logging.getLogger("hmmlearn").setLevel(logging.ERROR)
COMPARED = ("mu", "rate", "theta", "B")


def columns(array):
    return array.reshape(len(array), -1)


def scikit_learn(work):
    init, full = work.init, work.spec == "gmm"
    mixture = GaussianMixture(
        len(init["w"]),
        covariance_type="full" if full else "diag",
        tol=0,
        reg_covar=0,
        max_iter=work.iterations,
        init_params="random_from_data",
        weights_init=init["w"],
        means_init=columns(init["mu"]),
        precisions_init=np.linalg.inv(init["Sigma"]) if full else 1 / columns(init["sigma2"]),
    )
    return mixture.fit(columns(work.x)).means_


def hmmlearn(work):
    init = work.init
    options = {"n_iter": work.iterations, "tol": -np.inf, "init_params": "", "implementation": "scaling"}
    if work.spec == "hmm_categorical":
        model = hmm.CategoricalHMM(len(init["A"]), n_features=init["B"].shape[1], **options)
        model.emissionprob_ = init["B"]
    elif work.spec == "hmm_gaussian":
        model = hmm.GaussianHMM(len(init["A"]), "diag", covars_prior=0, **options)
        model.means_, model.covars_ = init["mu"], init["Sigma"][:, 0]
    else:
        model = hmm.GMMHMM(*init["w"].shape, **options)
        model._init = lambda *_: None  # it would run k-means, and discard the result
        model.n_features = work.x.shape[1]
        model.weights_, model.means_, model.covars_ = init["w"], init["mu"], init["sigma2"]
    model.startprob_, model.transmat_ = init["start"], init["A"]
    model.fit(columns(work.x), work.lengths)
    return model.emissionprob_ if work.spec == "hmm_categorical" else model.means_


def pomegranate(work):
    init = {name: torch.tensor(value) for name, value in work.init.items()}
    x, options = torch.from_numpy(columns(work.x)), {"max_iter": work.iterations, "tol": -np.inf}

    def normals(means, spreads, kind):
        return [distributions.Normal(m, s, covariance_type=kind) for m, s in zip(means, spreads, strict=True)]

    if work.spec == "gmm_hmm":
        states = zip(init["mu"], init["sigma2"], init["w"], strict=True)
        mixtures = [GeneralMixtureModel(normals(mu, var, "diag"), priors=w) for mu, var, w in states]
        model = DenseHMM(
            mixtures, edges=init["A"], starts=init["start"], ends=torch.full_like(init["start"], 0.01)
        )
        model.max_iter, model.tol = work.iterations, -np.inf
        # It batches sequences of one length only, so it gets its best case: the same rows, cut evenly.
        length = int(work.lengths.mean())
        model.fit(x[: len(work.lengths) * length].reshape(len(work.lengths), length, -1))
        return None
    if work.spec == "poisson_mixture":
        parts, result = [distributions.Poisson(rate[None]) for rate in init["rate"]], "lambdas"
    elif work.spec == "latent_class":
        parts, result = [distributions.Bernoulli(theta) for theta in init["theta"]], "probs"
    elif work.spec == "gmm":
        parts, result = normals(init["mu"], init["Sigma"], "full"), "means"
    else:
        parts, result = normals(columns(init["mu"]), columns(init["sigma2"]), "diag"), "means"
    model = GeneralMixtureModel(parts, priors=init["w"], check_data=False)
    for _ in range(options["max_iter"]):
        model.summarize(x)
        model.from_summaries()
    return np.array([getattr(part, result).numpy() for part in model.distributions])


def stepmix(work):
    """It takes no start, so only its time is compared."""
    kind = {"latent_class": "binary", "gmm": "gaussian_full"}.get(work.spec, "gaussian_diag")
    options = {"max_iter": work.iterations, "abs_tol": 0, "random_state": 0, "progress_bar": 0}
    StepMix(len(work.init["w"]), measurement=kind, **options).fit(columns(work.x))


PEERS = {
    **dict.fromkeys(["gmm_1d", "gmm_diag", "gmm"], (scikit_learn, pomegranate, stepmix)),
    "poisson_mixture": (pomegranate,),
    "latent_class": (pomegranate, stepmix),
    "hmm_gaussian": (hmmlearn,),
    "hmm_categorical": (hmmlearn,),
    "gmm_hmm": (hmmlearn, pomegranate),
}
