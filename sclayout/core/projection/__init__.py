"""New points on a fixed map: placement, labels, batch correction, novelty."""
