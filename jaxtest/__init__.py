"""How often does a hypothesis test or classifier on a finite alphabet err? Start with `evaluate`."""

import lazy_loader

# The names are listed in __init__.pyi, for type checkers too. Each is imported on first use, which keeps
# `jaxtest --help` quick and leaves plotting and sweep libraries unloaded.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
