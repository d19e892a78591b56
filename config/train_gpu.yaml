# A larger network on all the data, for a GPU with 40 GB. It has only been stepped. docs/training.md explains each key.
seed: 0
architecture:
  neck: residual
  exits:
    - {name: fast, blocks: 2, focal_px: 410, vertices: 488}
    - {name: balanced, blocks: 3, focal_px: 576, vertices: 828}
    - {name: accurate, blocks: 6, focal_px: 820, mirrored: true, vertices: 1352, keypoints: heatmaps}
encoder_lr_share: 0.5
weight_decay: 0.04
class_balance: 0.25
rare_share: 0.3
crop: [544, 288]
zoom_range: [0.66, 1.55]
virtual_graphs: 60000
weights: {labels: 1.2, overlap: 1.0, boundary: 0.2, relational: 0.1, objects: 0.6, depth: 2.0, vehicles: 0.15}
teachers: {steps: 2000, lessons: 2000, masker: facebook/sam-vit-base, masks: 800}

phases:
  segmentation: {steps: 24000, batch: 64, lr: 2.5e-3, final_lr_share: 0.2}
  edges: {steps: 7000, batch: 64, lr: 6.0e-4, plain: true}
  graph: {steps: 7000, batch: 4, lr: 2.0e-3}
  joint: {lr: 1.0e-4}

sources:
  - {name: kitti, layout: kitti, root: kitti/object, split: train_all, share: 17, terms: &kitti "KITTI (Geiger, Lenz, Stiller, Urtasun), CC BY-NC-SA 3.0"}
  - {name: kitti-crops, layout: kitti, root: kitti/object_crops, share: 1, terms: *kitti}
  - {name: kitti-tracking, layout: kitti-tracking, root: kitti/tracking, every: 2, share: 1.5, terms: *kitti}
  - {name: kitti-raw, layout: kitti-raw, root: kitti/raw/2011_09_26/2011_09_26_drive_0001_sync, every: 2, share: 1, terms: *kitti}
  - {name: kitti-unlabelled, layout: images, root: unlabelled/kitti, zoom: 0.8, scale_by_cars: false, share: 0.5, terms: *kitti}
  - {name: kitti-labels, layout: kitti, root: kitti/object, split: train_labels_only, share: 0, terms: *kitti}
  - name: kitti-semantics
    layout: kitti-semantics
    root: kitti/semantics
    zoom: 0.8
    scale_by_cars: false
    share: 7
    terms: KITTI semantics (Abu Alhaija et al.), CC BY-NC-SA 3.0
  - name: camvid
    layout: camvid
    root: camvid
    zoom: 1.25
    share: 9
    terms: CamVid (Brostow, Shotton, Fauqueur, Cipolla), research use with citation
  - {name: bdd100k, layout: bdd100k, root: bdd100k, zoom: 0.55, share: 2.5, terms: &bdd "BDD100K (Yu et al., UC Regents), education, research and non-profit use"}
  - {name: bdd100k-more, layout: bdd100k, root: bdd100k_more, zoom: 0.55, share: 49, terms: *bdd}
  - {name: bdd100k-unlabelled, layout: images, root: unlabelled/bdd100k, zoom: 0.73, share: 1, terms: *bdd}
  - {name: nuscenes, layout: images, root: unlabelled/nuscenes, zoom: 0.96, share: 2, terms: "nuScenes (Motional), non-commercial use"}
  - {name: driveai, layout: images, root: unlabelled/driveai, zoom: 0.77, share: 1.5, terms: "drive.ai sample, CC BY 4.0"}
  - {name: simulation, layout: simulation, frames: 1200, share: 7, terms: "Traffic3D's own simulator, Apache-2.0"}
