"""Image files on disk: listing them, decoding them and caching their pixels."""
