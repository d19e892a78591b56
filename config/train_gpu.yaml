# Trains the shipped model further on a GPU with 80 GB, under a fine-tuned teacher. Give it --start-from.
# It has been run for only a few steps, on a CPU. docs/training.md explains each key.
seed: 1
architecture:
  heads: full
  exits:
    - {name: fast, blocks: 3, shared: true, focal_px: 410, vertices: 488}
    - {name: balanced, blocks: 3, focal_px: 640, vertices: 828}
    - {name: accurate, blocks: 3, shared: true, focal_px: 830, mirrored: true, vertices: 1352, keypoints: heatmaps}
optimiser: muon
encoder_lr_share: 0.6
weight_decay: 0.05
class_balance: 0.25
rare_share: 0.35
crop: [480, 256]
pasted_share: 0.25
remounted_share: 0.08
zoom_range: [0.63, 1.4]
virtual_graphs: 45000
weights: {labels: 1.2, overlap: 1.0, boundary: 0.2, relational: 0.1, objects: 0.75, depth: 1.0, taught_depth: 2.0, depth_gradients: 0.6, vehicles: 0.15}
teachers: {lessons: 1400, steps: 800, fine_tuning_steps: 3400, detector: null, masker: facebook/sam-vit-base, masks: 220}
tuning: {score_power: 0.91, human_score_power: 0.925, deviation_factor: 1.45, vehicle_head_weight: 0.25, depth_error: 0.05, free_margin: 5.0}

phases:
  segmentation: {steps: 20000, batch: 96, echoes: 2, lr: 1.8e-3, final_lr_share: 0.15}
  edges: {steps: 4000, batch: 64, echoes: 2, crop: [640, 320], lr: 3.0e-4, plain: true}
  graph: {steps: 4000, batch: 4, lr: 1.5e-3}
  joint: {lr: 1.0e-4}

sources:
  - {name: kitti, layout: kitti, root: kitti/object, split: train_all, share: 18, terms: &kitti "KITTI (Geiger, Lenz, Stiller, Urtasun), CC BY-NC-SA 3.0"}
  - {name: kitti-crops, layout: kitti, root: kitti/object_crops, share: 0.7, cut_out: false, terms: *kitti}
  - {name: kitti-tracking, layout: kitti-tracking, root: kitti/tracking, every: 2, share: 1.5, cut_out: false, terms: *kitti}
  - {name: kitti-raw, layout: kitti-raw, root: kitti/raw/2011_09_26/2011_09_26_drive_0001_sync, every: 2, share: 1, cut_out: false, terms: *kitti}
  - {name: kitti-unlabelled, layout: images, root: unlabelled/kitti, zoom: 0.89, scale_by_cars: false, share: 0.3, terms: *kitti}
  - {name: kitti-labels, layout: kitti, root: kitti/object, split: train_labels_only, share: 0, terms: *kitti}
  - name: kitti-semantics
    layout: kitti-semantics
    root: kitti/semantics
    zoom: 0.89
    scale_by_cars: false
    share: 5.5
    terms: KITTI semantics (Abu Alhaija et al.), CC BY-NC-SA 3.0
  - name: camvid
    layout: camvid
    root: camvid
    zoom: 1.39
    share: 7
    terms: CamVid (Brostow, Shotton, Fauqueur, Cipolla), research use with citation
  - {name: bdd100k, layout: bdd100k, root: bdd100k, zoom: 0.61, share: 2, cut_out: false, terms: &bdd "BDD100K (Yu et al., UC Regents), education, research and non-profit use"}
  - {name: bdd100k-more, layout: bdd100k, root: bdd100k_more, zoom: 0.61, share: 50, terms: *bdd}
  - {name: bdd100k-unlabelled, layout: images, root: unlabelled/bdd100k, zoom: 0.81, share: 0.5, terms: *bdd}
  - {name: nuscenes, layout: images, root: unlabelled/nuscenes, zoom: 1.07, share: 2.5, terms: "nuScenes (Motional), non-commercial use"}
  - {name: driveai, layout: images, root: unlabelled/driveai, zoom: 0.86, share: 1.5, terms: "drive.ai sample, CC BY 4.0"}
  - {name: simulation, layout: simulation, frames: 1500, share: 9.5, terms: "Traffic3D's own simulator, Apache-2.0"}
