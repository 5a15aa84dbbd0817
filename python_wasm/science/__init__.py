"""Where the scientific guest comes from: a third party's wheel, and our changes to its module."""

from .wheel import MODULE_SHA256, REQUIREMENT, WHEEL_SHA256, library, module

__all__ = ["MODULE_SHA256", "REQUIREMENT", "WHEEL_SHA256", "library", "module"]
