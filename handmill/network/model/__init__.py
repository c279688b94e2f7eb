"""The architecture: an image encoder and a mesh decoder (Kulon et al., sections 4.1 to 4.3)."""
