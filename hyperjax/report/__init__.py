"""Results as people read them: tables, plots, comparisons, and the page that holds them."""
