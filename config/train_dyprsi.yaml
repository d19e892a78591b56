# DyPRSI at its paper's size, on ApolloCar3D (docs/meshes.md has the layout). It wants a GPU.
architecture:
  encoder: res2net50_26w_4s.in1k
  width: 256
  exits:
    - {name: fast, blocks: 3, focal_px: 1150, vertices: 488, keypoints: coordinates}
    - {name: balanced, blocks: 5, focal_px: 1150, vertices: 828, keypoints: coordinates}
    - {name: accurate, blocks: 7, focal_px: 1150, vertices: 1352, keypoints: heatmaps}
crop: [1024, 512]
zoom_range: [0.9, 1.1]
weights: {vehicles: 1.0, fast: 1.0, balanced: 1.0, accurate: 1.0}

phases:
  segmentation: {epochs: 10, batch: 2, lr: 1.0e-4, final_lr_share: 1.0}
  edges: {epochs: 30, batch: 2, lr: 1.0e-4, final_lr_share: 0.1}
  graph: {steps: 7000, batch: 4, lr: 2.0e-3}
  joint: {steps: 0, lr: 1.0e-5}
virtual_graphs: 60000

sources:
  - {name: apollocar3d, layout: apollocar3d, root: apollocar3d, share: 9, terms: "ApolloCar3D (Song et al.), research use"}
  # ApolloCar3D has no labels or depth, from which the ground is found.
  - {name: simulation, layout: simulation, frames: 200, terms: "Traffic3D's own simulator, Apache-2.0"}
