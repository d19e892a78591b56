# From ImageNet weights to a first model, for train_further.yaml to start from. docs/training.md explains each key.
seed: 0
encoder_lr_share: 0.35
weight_decay: 0.02
class_balance: 0.25
rare_share: 0.3
kept_share: 0.4
zoom_range: [0.68, 1.36]
virtual_graphs: 60000
weights: {labels: 1.2, overlap: 1.2, boundary: 0.2, relational: 0.1, objects: 0.25, depth: 1.2, vehicles: 0.3}
teachers: {masker: facebook/sam-vit-base}

phases:
  segmentation: {steps: 13000, batch: 12, lr: 2.0e-3, final_lr_share: 0.05}
  edges:
    steps: 21000
    batch: 6
    batches: 2
    lr: 1.5e-3
    final_lr_share: 0.1
    frozen: &early [encoder.conv_stem, encoder.bn1, encoder.blocks.0, encoder.blocks.1, "encoder.*.dw_*.conv"]
    exits_in_turn: true
  graph: {steps: 7000, batch: 4, lr: 2.0e-3}
  joint: {steps: 3200, batch: 6, batches: 2, lr: 4.0e-4, frozen: *early, exits_in_turn: true, plain: true}

sources:
  - {name: kitti, layout: kitti, root: kitti/object, share: 25, terms: &kitti "KITTI (Geiger, Lenz, Stiller, Urtasun), CC BY-NC-SA 3.0"}
  - {name: kitti-crops, layout: kitti, root: kitti/object_crops, share: 3, terms: *kitti}
  - {name: kitti-tracking, layout: kitti-tracking, root: kitti/tracking, every: 6, share: 3, terms: *kitti}
  - {name: kitti-raw, layout: kitti-raw, root: kitti/raw/2011_09_26/2011_09_26_drive_0001_sync, every: 4, share: 2, terms: *kitti}
  - {name: kitti-unlabelled, layout: images, root: unlabelled/kitti, zoom: 0.8, share: 1, terms: *kitti}
  - {name: kitti-labels, layout: kitti, root: kitti/object, split: train_labels_only, share: 0, terms: *kitti}
  - name: kitti-semantics
    layout: kitti-semantics
    root: kitti/semantics
    zoom: 0.8
    share: 13
    terms: KITTI semantics (Abu Alhaija et al.), CC BY-NC-SA 3.0
  - name: camvid
    layout: camvid
    root: camvid
    zoom: 1.25
    share: 21
    terms: CamVid (Brostow, Shotton, Fauqueur, Cipolla), research use with citation
  - {name: bdd100k, layout: bdd100k, root: bdd100k, zoom: 0.59, share: 16, terms: &bdd "BDD100K (Yu et al., UC Regents), education, research and non-profit use"}
  - {name: bdd100k-unlabelled, layout: images, root: unlabelled/bdd100k, zoom: 0.77, share: 6, terms: *bdd}
  - {name: nuscenes, layout: images, root: unlabelled/nuscenes, every: 3, zoom: 0.96, share: 3, terms: "nuScenes (Motional), non-commercial use"}
  - {name: driveai, layout: images, root: unlabelled/driveai, every: 2, zoom: 0.77, share: 3, terms: "drive.ai sample, CC BY 4.0"}
  - {name: simulation, layout: simulation, frames: 120, share: 5, terms: "Traffic3D's own simulator, Apache-2.0"}
