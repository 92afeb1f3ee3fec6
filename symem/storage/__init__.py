"""What lies on the disk apart from data: small files, the bundled specs and the cache."""
