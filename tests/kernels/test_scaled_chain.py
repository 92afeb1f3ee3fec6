import numpy as np
import pytest

from symem.kernels import scaled_chain as compiled
from symem.runtime.chains import scaled_chain as plain


@pytest.mark.parametrize("states", [2, 5])
@pytest.mark.parametrize("forgets", [True, False])
def test_pieces_and_threads_change_nothing(monkeypatch, states, forgets):
    monkeypatch.setattr(compiled, "PIECE_ROWS", 200)
    monkeypatch.setattr(compiled, "MARGIN_ROWS", 100)
    verdicts, seams_agree = [], compiled.seams_agree
    monkeypatch.setattr(
        compiled, "seams_agree", lambda *given: verdicts.append(seams_agree(*given)) or verdicts[-1]
    )
    rng, lengths = np.random.default_rng(states), [7, 1500, 1, 30, 400, 399]
    position = np.concatenate([np.arange(length) for length in lengths])
    emission = 0.1 * rng.normal(size=(2, states, len(position)))
    transition = rng.uniform(0.2, 1, (2, states, states, len(position)))
    if not forgets:
        transition = np.where(np.eye(states)[..., None], 1.0, 1e-6 * transition)
    weight = np.repeat(rng.random((2, len(lengths))), lengths, 1)

    def results(smoother, **options):
        (log_total, posterior, count_pairs), _ = smoother(emission, transition, position, False, **options)
        return log_total.sum(1), posterior, count_pairs(None), count_pairs(weight)

    alone, shared = (results(compiled.scaled_smoother, threads=threads) for threads in (1, 3))
    for one, other, expected in zip(alone, shared, results(plain.scaled_smoother), strict=True):
        np.testing.assert_array_equal(one, other)
        np.testing.assert_allclose(one, expected, rtol=1e-10)
    assert set(verdicts) == {forgets}
