"""SQL text and expression strings to plans. The only package that imports sqlglot."""
