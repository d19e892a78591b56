# Gives a model from before 0.4.0 (--start-from) the obstacle class and the causes of bad health. It trains the label
# heads and the visibility head, and leaves the trunk, the objects and the depth as they are.
class_balance: 0.15
obstacle_share: 0.7
blinded_share: 0.3
remounted_share: 0.0
crop: [352, 256]
zoom_range: [0.68, 1.36]
weights: {labels: 1.2, overlap: 0.8, objects: 0.0, depth: 0.0, visibility: 1.0, fast: 1.0, accurate: 1.0}
teachers: {}
tuning: {human_score_power: 0.8, human_min_aspect: 0.48, label_penalty: 0.4, deviation_factor: 1.25, vehicle_head_weight: 0.25, max_push: [2.0, 1.6], peaks_only: true, free_margin: 3.0, obstacle_margin: 1.0}
phases:
  segmentation: {steps: 2800, batch: 8, lr: 5.0e-3, plain: true, frozen: [encoder, laterals, blocks, "exits.*.object_head", "exits.*.depth_head"]}
  edges: {lr: 1.0e-4}
  graph: {lr: 1.0e-4}
  joint: {lr: 1.0e-4}
sources:
  - {name: kitti-semantics, layout: kitti-semantics, root: kitti/semantics, zoom: 0.8, share: 22, teach: false, terms: "KITTI semantics (Abu Alhaija et al.), CC BY-NC-SA 3.0"}
  - {name: camvid, layout: camvid, root: camvid, zoom: 1.25, share: 26, teach: false, terms: "CamVid (Brostow, Shotton, Fauqueur, Cipolla), research use with citation"}
  - {name: bdd100k, layout: bdd100k, root: bdd100k, zoom: 0.55, share: 24, terms: &bdd "BDD100K (Yu et al., UC Regents), education, research and non-profit use"}
  - {name: bdd100k-more, layout: bdd100k, root: bdd100k_more, every: 45, zoom: 0.55, share: 22, terms: *bdd}
  - {name: simulation, layout: simulation, frames: 80, share: 6, terms: "Traffic3D's own simulator, Apache-2.0"}
