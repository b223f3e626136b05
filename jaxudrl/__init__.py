"""Upside-Down RL and optimistic exploration on finite MDPs, for thousands of seeds at once.

The public names are listed in `__init__.pyi`. They load on first use, so that importing the
package, and `jaxudrl --help`, need not wait for JAX.
"""

import lazy_loader as _lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
