# A short run that needs no data and no download, to try training. Its model is of no use on real frames.
pretrained: false
phases:
  segmentation: {steps: 60, lr: 2.0e-3, final_lr_share: 0.75}
  edges: {steps: 60, lr: 1.5e-3}
  graph: {steps: 200, batch: 4, lr: 2.0e-3}
  joint: {steps: 5, lr: 1.0e-4}
sources:
  - {name: simulation, layout: simulation, frames: 20, terms: "Traffic3D's own simulator, Apache-2.0"}
