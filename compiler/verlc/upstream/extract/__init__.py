"""Facts about an upstream release, read from its YAML and syntax trees. Nothing in the tree is imported or run."""

from verlc.upstream.extract.facts import Extraction, digest, extract, write_facts

__all__ = ["Extraction", "digest", "extract", "write_facts"]
