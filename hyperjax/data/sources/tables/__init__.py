"""Label tables and taxonomies: CSV files and other text that comes with the images."""
