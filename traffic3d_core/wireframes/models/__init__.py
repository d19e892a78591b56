"""The wireframe model: a scene encoder and a vertex denoiser."""
