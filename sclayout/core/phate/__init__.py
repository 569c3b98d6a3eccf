"""PHATE: kernel, landmarks, diffusion, potential distances."""
