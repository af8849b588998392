"""Reports on the tokens and money used, and warnings about monthly budgets."""
