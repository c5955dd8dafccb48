"""Facts about an upstream release, read from its YAML and syntax trees. Nothing in the tree is imported or run."""
