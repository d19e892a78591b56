# The recipe of the shipped weights. Give it --start-from, and run it again on its own result to train further.
# docs/training.md explains each key.
seed: 0
architecture:
  heads: full
  exits:
    - {name: fast, blocks: 3, shared: true, focal_px: 410, vertices: 488}
    - {name: balanced, blocks: 3, focal_px: 640, vertices: 828}
    - {name: accurate, blocks: 3, shared: true, focal_px: 830, mirrored: true, vertices: 1352, keypoints: heatmaps}
optimiser: muon
encoder_lr_share: 0.5
weight_decay: 0.03
class_balance: 0.25
rare_share: 0.4
crop: [352, 224]
remounted_share: 0.06
zoom_range: [0.63, 1.35]
virtual_graphs: 45000
weights: {labels: 1.2, overlap: 1.0, boundary: 0.2, relational: 0.1, objects: 0.6, depth: 2.0, vehicles: 0.15}
teachers: {self_training: true, masker: facebook/sam-vit-base, masks: 220, headings: 1200}
tuning: {score_power: 0.91, human_score_power: 0.925, deviation_factor: 1.45, vehicle_head_weight: 0.25, depth_error: 0.05, free_margin: 5.0}

phases:
  segmentation:
    steps: 2700
    batch: 16
    batches: 2
    lr: 1.2e-3
    final_lr_share: 0.25
    frozen: &early [encoder.conv_stem, encoder.bn1, encoder.blocks.0, "encoder.blocks.[23].0.dw_*.conv", "encoder.blocks.3.[123].dw_*.conv"]
  edges: {steps: 1300, batch: 8, batches: 2, crop: [576, 288], lr: 3.0e-4, frozen: *early, plain: true}
  graph: {steps: 4000, batch: 4, lr: 1.5e-3}
  joint: {lr: 1.0e-4}

sources:
  - {name: kitti, layout: kitti, root: kitti/object, split: train_all, share: 22, terms: &kitti "KITTI (Geiger, Lenz, Stiller, Urtasun), CC BY-NC-SA 3.0"}
  - {name: kitti-crops, layout: kitti, root: kitti/object_crops, share: 1, cut_out: false, terms: *kitti}
  - {name: kitti-tracking, layout: kitti-tracking, root: kitti/tracking, every: 4, share: 1.5, cut_out: false, terms: *kitti}
  - {name: kitti-raw, layout: kitti-raw, root: kitti/raw/2011_09_26/2011_09_26_drive_0001_sync, every: 2, share: 1.5, cut_out: false, terms: *kitti}
  - {name: kitti-labels, layout: kitti, root: kitti/object, split: train_labels_only, share: 0, terms: *kitti}
  - name: kitti-semantics
    layout: kitti-semantics
    root: kitti/semantics
    zoom: 0.89
    scale_by_cars: false
    share: 10
    terms: KITTI semantics (Abu Alhaija et al.), CC BY-NC-SA 3.0
  - name: camvid
    layout: camvid
    root: camvid
    zoom: 1.39
    share: 12
    terms: CamVid (Brostow, Shotton, Fauqueur, Cipolla), research use with citation
  - {name: bdd100k, layout: bdd100k, root: bdd100k, zoom: 0.61, share: 2, cut_out: false, terms: &bdd "BDD100K (Yu et al., UC Regents), education, research and non-profit use"}
  - {name: bdd100k-more, layout: bdd100k, root: bdd100k_more, zoom: 0.61, share: 38, terms: *bdd}
  - {name: nuscenes, layout: images, root: unlabelled/nuscenes, every: 2, zoom: 1.07, share: 1.5, terms: "nuScenes (Motional), non-commercial use"}
  - {name: driveai, layout: images, root: unlabelled/driveai, every: 2, zoom: 0.86, share: 1, terms: "drive.ai sample, CC BY 4.0"}
  - {name: simulation, layout: simulation, frames: 600, share: 8, terms: "Traffic3D's own simulator, Apache-2.0"}
