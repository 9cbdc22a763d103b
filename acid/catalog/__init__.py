"""Where rows come from: HATS metadata, users' tables, and the names that find them."""
