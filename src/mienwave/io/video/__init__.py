"""Video containers and frame decoding."""
