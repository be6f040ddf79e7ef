"""Model files to and from networks: one reader and one writer for each format."""
