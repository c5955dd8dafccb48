"""The language server. It needs the `lsp` extra, and `verlc lsp` starts it."""
