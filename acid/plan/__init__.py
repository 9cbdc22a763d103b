"""The logical plan: typed expressions, immutable nodes, and the verbs that build them."""
