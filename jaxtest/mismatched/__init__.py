"""The mismatched divergence (thesis, section 2.2.2), fitted with optax, which is imported on first use."""

from jaxtest.mismatched.fit import Fit, fit_mismatched, mismatched
from jaxtest.mismatched.learning import learn_features
from jaxtest.mismatched.newton import newton
from jaxtest.mismatched.status import Status

__all__ = ["Fit", "Status", "fit_mismatched", "learn_features", "mismatched", "newton"]
