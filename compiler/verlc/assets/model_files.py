"""# forwarded"""

from verlc.assets.model_shape import shapes_from

__all__ = ["shapes_from"]
