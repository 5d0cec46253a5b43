"""Self-contained HTML reports, with charts, of an evaluation and of each paper's experiments."""
