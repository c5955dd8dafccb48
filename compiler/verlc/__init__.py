"""A compiler for RL post-training configs."""

__version__ = "0.1.0"
__all__ = ["__version__"]
