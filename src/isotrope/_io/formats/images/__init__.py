"""Images: their pixels, their files, and the decoders, which load on first use."""
