"""The mismatched divergence (thesis, section 2.2.2), fitted with optax, which is imported on first use.

The fit maximises q(f) - log p0(exp f) over f = r · features. The fitted law is w ∝ p0 exp f.

`fit` checks the arguments and defines the gradient. `solver` gathers the trials that share p0 and the features,
has `basis` rewrite those features, and tries three fits, each on the trials that the one before left unfinished:

1. `float32`: a few Newton steps in float32, checked in float64. Only for large blocks.
2. `interior`: Newton's method on the moments from `exponential_family`, with `cholesky`. For a regular maximum.
3. `general`: slower, with `line_search`. For boundaries, infinite values and other optimisers.

They share the step in `newton`, the loops over many fits in `lanes`, and the tests of convergence in `status`.
`learning` chooses features by following the fit's gradient.
"""

from jaxtest.mismatched.fit import Fit, fit_mismatched, mismatched
from jaxtest.mismatched.learning import learn_features
from jaxtest.mismatched.newton import newton
from jaxtest.mismatched.status import Status

__all__ = ["Fit", "Status", "fit_mismatched", "learn_features", "mismatched", "newton"]
