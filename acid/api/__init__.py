"""What users hold: Connection, Catalog and Result."""
