"""One record per operator. Importing this package registers them all."""

import importlib
import pkgutil

for _folder in ("internal", "library"):
    for _module in pkgutil.iter_modules([f"{__path__[0]}/{_folder}"]):
        importlib.import_module(f"{__name__}.{_folder}.{_module.name}")
