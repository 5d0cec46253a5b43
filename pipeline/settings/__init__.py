"""An app's settings, from flags, variables and a TOML file.

It offers `load_settings`, the `Settings` that this gives, and their `Deployment` part, which changes no output.
"""

from .app import OUTPUTS, TABLES, Settings, load_settings
from .deployment import Deployment

__all__ = ["OUTPUTS", "TABLES", "Deployment", "Settings", "load_settings"]
